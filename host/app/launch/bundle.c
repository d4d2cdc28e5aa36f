#include "app/launch/bundle.h"

#include "base/thread.h"
#include "lib/engine/nccl/api.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sodium.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* These belong to the host's own C library, compiler runtime or driver. */
static const char *const HOSTS_OWN[] = {"ld-",      "linux-",     "libc.",     "libm.",
                                        "libdl.",   "librt.",     "libgcc_s.", "libstdc++.",
                                        "libcuda.", "libnvidia-", "libnvrm",   "libpthread."};

struct gathering {
    struct bundle *bundle;
    const char *nccl_path;
    struct error *error;
};

static thorring_status wrap(struct parcel *parcel, const char *path, struct error *error)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    void *data = fd < 0 || fstat(fd, &status) < 0
                     ? MAP_FAILED
                     : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        error_format(error, THORRING_SYSTEM_ERROR, "cannot read %s: %m", path);
    close_fd(&fd);
    if (data == MAP_FAILED)
        return THORRING_SYSTEM_ERROR;
    uint8_t hash[crypto_hash_sha256_BYTES];
    parcel->data = data;
    parcel->bytes = (uint64_t)status.st_size;
    crypto_hash_sha256(hash, data, parcel->bytes);
    sodium_bin2hex(parcel->sha256, sizeof parcel->sha256, hash, sizeof hash);
    return THORRING_OK;
}

const char *build_name(void)
{
    static char name[48];
    struct parcel program;
    struct error ignored;
    if (!*name && wrap(&program, "/proc/self/exe", &ignored) == THORRING_OK) {
        snprintf(name, sizeof name, "%s-%.16s", thorring_version(), program.sha256);
        munmap((void *)program.data, program.bytes);
    }
    return name;
}

static int add_library(struct dl_phdr_info *library, size_t size, void *argument)
{
    (void)size;
    struct gathering *gathering = argument;
    struct bundle *bundle = gathering->bundle;
    const char *name = basename(library->dlpi_name);
    for (size_t i = 0; i < LENGTH(HOSTS_OWN); i++)
        if (!*name || strstr(name, HOSTS_OWN[i]) == name)
            return 0;
    if (bundle->count == MAX_PARCELS)
        return FAIL(gathering->error, THORRING_UNAVAILABLE, "the limit is %d libraries",
                    MAX_PARCELS);
    struct parcel *parcel = &bundle->parcels[bundle->count++];
    snprintf(parcel->name, sizeof parcel->name, "lib/%s",
             strcmp(library->dlpi_name, gathering->nccl_path) == 0 ? NCCL_LIBRARY : name);
    return wrap(parcel, library->dlpi_name, gathering->error);
}

thorring_status bundle_gather(struct bundle *bundle, struct error *error)
{
    struct nccl_api api;
    Dl_info nccl = {.dli_fname = ""};
    if (nccl_load(&api, &bundle->no_nccl) == THORRING_OK)
        dladdr((void *)api.get_version, &nccl);
    bundle->parcels[bundle->count++] = (struct parcel){"thorring"};
    TRY(wrap(&bundle->parcels[0], "/proc/self/exe", error));
    return dl_iterate_phdr(add_library, &(struct gathering){bundle, nccl.dli_fname, error});
}
