/* A library calls its imports through the global offset table, and its relocations say which entry
 * of that table belongs to which name. */
#include "lib/engine/nccl/imports.h"

#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __aarch64__
enum { RELOCATES_CALL = R_AARCH64_JUMP_SLOT, RELOCATES_ADDRESS = R_AARCH64_GLOB_DAT };
#else
enum { RELOCATES_CALL = R_X86_64_JUMP_SLOT, RELOCATES_ADDRESS = R_X86_64_GLOB_DAT };
#endif

struct library {
    uintptr_t inside; /* an address inside the library, by which it is found */
    uintptr_t base;
    const Elf64_Dyn *dynamic;
    uintptr_t read_only_start, read_only_end; /* what the loader protects after relocating it */
};

static void *pointer_to(uintptr_t address)
{
    return (void *)address; // NOLINT(performance-no-int-to-ptr): ELF gives addresses as integers
}

static int find_library(struct dl_phdr_info *loaded, size_t size, void *argument)
{
    (void)size;
    struct library *library = argument;
    bool found = false;
    *library = (struct library){library->inside, loaded->dlpi_addr};
    for (unsigned i = 0; i < loaded->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &loaded->dlpi_phdr[i];
        const uintptr_t start = library->base + segment->p_vaddr;
        found |= segment->p_type == PT_LOAD && library->inside - start < segment->p_memsz;
        if (segment->p_type == PT_DYNAMIC)
            library->dynamic = pointer_to(start);
        if (segment->p_type == PT_GNU_RELRO) {
            library->read_only_start = start;
            library->read_only_end = start + segment->p_memsz;
        }
    }
    return found;
}

/* The loader has already added the library's base to the values that are addresses. */
static uintptr_t dynamic_value(const struct library *library, Elf64_Sxword tag)
{
    const Elf64_Dyn *entry = library->dynamic;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static void write_entry(const struct library *library, uintptr_t entry, void (*function)(void))
{
    const uintptr_t page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    const uintptr_t page = entry - entry % page_bytes;
    const bool is_protected =
        entry >= library->read_only_start && page + page_bytes <= library->read_only_end;
    if (is_protected && mprotect(pointer_to(page), page_bytes, PROT_READ | PROT_WRITE) != 0)
        return;
    __atomic_store_n((uintptr_t *)pointer_to(entry), (uintptr_t)function, __ATOMIC_SEQ_CST);
    if (is_protected)
        mprotect(pointer_to(page), page_bytes, PROT_READ);
}

static void replace_in_table(const struct library *library, Elf64_Sxword table_tag,
                             Elf64_Sxword size_tag, const struct import *imports, size_t count)
{
    const Elf64_Rela *table = pointer_to(dynamic_value(library, table_tag));
    const Elf64_Sym *symbols = pointer_to(dynamic_value(library, DT_SYMTAB));
    const char *names = pointer_to(dynamic_value(library, DT_STRTAB));
    const size_t length = table && symbols ? dynamic_value(library, size_tag) / sizeof *table : 0;
    for (size_t i = 0; i < length; i++) {
        const uint64_t type = ELF64_R_TYPE(table[i].r_info);
        if (type != RELOCATES_CALL && type != RELOCATES_ADDRESS)
            continue;
        const char *name = names + symbols[ELF64_R_SYM(table[i].r_info)].st_name;
        for (size_t k = 0; k < count; k++)
            if (strcmp(name, imports[k].name) == 0)
                write_entry(library, library->base + table[i].r_offset, imports[k].replacement);
    }
}

void imports_replace(const void *address, const struct import *imports, size_t count)
{
    struct library library = {(uintptr_t)address};
    if (!dl_iterate_phdr(find_library, &library) || !library.dynamic)
        return;
    replace_in_table(&library, DT_JMPREL, DT_PLTRELSZ, imports, count);
    replace_in_table(&library, DT_RELA, DT_RELASZ, imports, count);
}
