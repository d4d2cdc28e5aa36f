/* A status with its explanation. */
#pragma once

#include "base/base.h"
#include "thorring.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ERROR_MESSAGE_BYTES = 1016 };

struct error {
    thorring_status status;
    char message[ERROR_MESSAGE_BYTES];
    thorring_failure kind; /* THORRING_FAILURE_NONE unless a rank or a link has failed */
    int rank;              /* with a kind: the culprit, the sending rank of a failed link, or -1 */
    int link_to;           /* with THORRING_FAILURE_LINK: the receiving rank of the failed link */
};

/* Fills in the error and evaluates to its status. The arguments may refer to the old message. */
#define FAIL(error, code, ...) (error_format(error, code, __VA_ARGS__), (thorring_status)(code))
void error_format(struct error *error, thorring_status status, const char *format, ...)
    PRINTF_LIKE(3);

/* Fails with the message "WHAT: " followed by the text of errno. */
#define FAIL_ERRNO(error, what) FAIL(error, THORRING_SYSTEM_ERROR, "%s: %m", what)
#define FAIL_MEMORY(error) FAIL(error, THORRING_NO_MEMORY, "out of memory")
/* Refuses bad input, in a function whose error is named `error`. */
#define INVALID(...) FAIL(error, THORRING_INVALID_ARGUMENT, __VA_ARGS__)

/* Records the kind of failure and its culprit in `error`, and returns the error's status. */
thorring_status blame(struct error *error, thorring_failure kind, int rank);
thorring_status blame_link(struct error *error, unsigned from, unsigned to);

/* Makes a verdict from this rank's own error, for a failure on which the ranks have not voted. */
void verdict_from_error(thorring_verdict *verdict, const struct error *error);

/* Adds to the text in a buffer, cutting it to fit. */
void text_append(char *text, size_t capacity, const char *format, ...) PRINTF_LIKE(3);

#ifdef __cplusplus
}
#endif
