/* Changes which function a loaded library calls for one of its imports. Unlike LD_PRELOAD, this
 * affects that one library, and nothing else in the process. */
#pragma once

#include <stddef.h>

struct import {
    const char *name;
    void (*replacement)(void);
};

/* `address` is that of any function in the library. Names that it does not import are passed over,
 * as are entries that the system does not let us change. */
void imports_replace(const void *address, const struct import *imports, size_t count);
