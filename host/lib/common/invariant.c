#include "lib/common/invariant.h"

#include <stdlib.h>
#include <string.h>

thorring_status invariant_broken(struct error *error, const char *file, int line,
                                 const char *condition)
{
    error_format(error, THORRING_INTERNAL_ERROR,
                 "internal error at %s:%d: expected %s. This is a bug in thorring " THORRING_VERSION
                 "; report it with the output of a run with THORRING_LOG=debug",
                 basename(file), line, condition);
#ifdef THORRING_FATAL_INVARIANTS
    fprintf(stderr, "%s\n", error->message);
    abort();
#else
    return THORRING_INTERNAL_ERROR;
#endif
}
