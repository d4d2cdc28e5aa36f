#include "lib/device/pages.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE_BYTES (2 * MIB)

uint64_t pages_round_up(uint64_t bytes)
{
    return max_u64(divide_up(bytes, HUGE_PAGE_BYTES), 1) * HUGE_PAGE_BYTES;
}

thorring_status pages_map(uint64_t bytes, void **memory, struct error *error)
{
    uint64_t length = pages_round_up(bytes);
    char *mapped = mmap(NULL, length + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return FAIL(error, THORRING_NO_MEMORY, "cannot map %" PRIu64 " bytes: %m", bytes);
    uint64_t before = -(uintptr_t)mapped % HUGE_PAGE_BYTES;
    if (before > 0)
        munmap(mapped, before);
    munmap(mapped + before + length, HUGE_PAGE_BYTES - before);
    *memory = mapped + before;
    madvise(*memory, length, MADV_HUGEPAGE); /* only a hint: small pages work too */
    return THORRING_OK;
}

void pages_touch(void *memory, uint64_t bytes)
{
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    for (uint64_t offset = 0; offset < bytes; offset += page_bytes)
        ((volatile char *)memory)[offset] = 0;
}

void pages_unmap(void *memory, uint64_t bytes)
{
    if (memory)
        munmap(memory, pages_round_up(bytes));
}
