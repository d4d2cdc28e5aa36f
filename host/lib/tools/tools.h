/* What the files that implement thorring_tools.h share. */
#pragma once

#include "lib/common/last_error.h"
#include "thorring_tools.h"

static inline thorring_status refuse_argument(const char *message)
{
    struct error error;
    error_format(&error, THORRING_INVALID_ARGUMENT, "%s", message);
    return error_publish(&error, NULL);
}
