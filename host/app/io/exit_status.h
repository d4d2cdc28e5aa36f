/* The program's exit statuses. */
#pragma once

#include "app/io/console.h"
#include "base/error.h"

enum {
    EXIT_OK,
    EXIT_WRONG,      /* a wrong result or a failed check */
    EXIT_USAGE,      /* bad usage or bad input */
    EXIT_FAILED,     /* a rank or link failed, or the ranks disagree */
    EXIT_UNAVAILABLE /* a GPU, NCCL, memory or a privilege is missing */
};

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

/* Prints the error, and returns the exit status for it. */
static inline int report_error(const struct error *error)
{
    console_say("thorring: %s", error->message);
    return exit_status_of(error->status);
}
