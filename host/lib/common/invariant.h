/* Checks of conditions that only a bug in this library can break. Input from a caller or from
 * another rank is validated separately, with a message of its own. */
#pragma once

#include "base/error.h"

/* If `condition` is false, fills in `error` and returns THORRING_INTERNAL_ERROR from the enclosing
 * function. A build with THORRING_TESTS aborts instead, so that no test can overlook the bug. */
#define INVARIANT(condition, error)                                         \
    do {                                                                    \
        if (__builtin_expect(!(condition), 0))                              \
            return invariant_broken(error, __FILE__, __LINE__, #condition); \
    } while (0)

thorring_status invariant_broken(struct error *error, const char *file, int line,
                                 const char *condition) __attribute__((cold));
