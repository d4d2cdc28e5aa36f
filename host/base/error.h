/* A status with its explanation. */
#pragma once

#include "base/base.h"
#include "thorring.h"

#ifdef __cplusplus
extern "C" {
#endif

struct error {
    thorring_status status;
    char message[1014];
    int16_t kind;     /* a thorring_failure, where the cause is the job's */
    int16_t rank;     /* with a kind: the culprit, or where the failed link starts, or -1 */
    uint16_t further; /* how far that link ends beyond its right-hand neighbour */
};

/* Fills in the error and evaluates to its status. The arguments may refer to the old message. */
#define FAIL(error, code, ...) (error_format(error, code, __VA_ARGS__), (thorring_status)(code))
void error_format(struct error *error, thorring_status status, const char *format, ...)
    PRINTF_LIKE(3);

/* "what: " and the text of errno. */
#define FAIL_ERRNO(error, what) FAIL(error, THORRING_SYSTEM_ERROR, "%s: %m", what)
#define FAIL_MEMORY(error) FAIL(error, THORRING_NO_MEMORY, "out of memory")

/* Gives a failed `error` a kind, and returns its status. */
thorring_status blame(struct error *error, thorring_failure kind, int rank);
thorring_status blame_link(struct error *error, unsigned from, unsigned to, unsigned world);

/* Makes an error that came from another rank safe to use. */
void error_sanitize(struct error *error, unsigned world);
/* All that an error says, where the ranks have not voted. */
void verdict_from_error(thorring_verdict *verdict, const struct error *error);

/* Adds to the text in a buffer, cutting it to fit. */
void text_append(char *text, size_t capacity, const char *format, ...) PRINTF_LIKE(3);

#ifdef __cplusplus
}
#endif
