/* How the program ends. */
#pragma once

#include "app/io/console.h"
#include "base/error.h"

enum { EXIT_OK, EXIT_WRONG, EXIT_USAGE, EXIT_FAILED, EXIT_UNAVAILABLE };

static inline int exit_status_of(thorring_status status)
{
    switch (status) {
    case THORRING_OK: return EXIT_OK;
    case THORRING_INVALID_ARGUMENT: return EXIT_USAGE;
    case THORRING_UNAVAILABLE:
    case THORRING_NO_MEMORY:
    case THORRING_SYSTEM_ERROR: return EXIT_UNAVAILABLE;
    default: return EXIT_FAILED;
    }
}

/* Says what went wrong, and gives the exit status. */
static inline int report_error(const struct error *error)
{
    console_say("thorring: %s", error->message);
    return exit_status_of(error->status);
}
