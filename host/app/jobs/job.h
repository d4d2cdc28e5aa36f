/* What the ranks of a job tell each other between steps. The job_ functions are collective. */
#pragma once

#include "app/records/failure.h"

enum { JOB_TEXT_BYTES = 2048 };

/* Where a rank's messages and events go. Any of these may be NULL. */
struct job_log {
    void (*say)(const char *line);
    void (*show_progress)(const char *text);
    void (*report_injection)(double at_s);
    void (*report_verdict)(struct failure *failure);
    void (*report_start)(void); /* the ranks have connected */
};

struct job {
    thorring_comm *comm;
    unsigned rank;
    unsigned world;
    struct job_log log;
    char hosts[THORRING_MAX_RANKS][72];
    bool error_is_shared; /* all ranks are returning the same error, so no abort is needed */
};

/* Turns a library call's status into an error. */
static inline thorring_status library_call(thorring_status status, struct error *error)
{
    return status == THORRING_OK ? status : FAIL(error, status, "%s", thorring_last_error());
}

thorring_status job_begin(struct job *job, thorring_comm *comm, struct error *error);
thorring_status job_gather(struct job *job, const void *mine, void *all, uint64_t bytes,
                           struct error *error);
/* Takes this rank's outcome of some local work, and gives all ranks the first failure, if any. */
thorring_status job_share_status(struct job *job, thorring_status mine, struct error *error);
/* Fails unless all ranks have the same `text`. The message starts with `subject`. */
thorring_status job_compare(struct job *job, const char *subject, const char *text,
                            struct error *error);
/* Prints each distinct line of the ranks' texts once, with the ranks that sent it. */
thorring_status job_announce(struct job *job, const char *prefix, const char *text,
                             struct error *error);
/* Gives each rank the same instant on its own clock, to within a round trip. */
thorring_status job_share_instant(struct job *job, uint64_t *instant_ns, struct error *error);
/* Prints a line, if this rank prints. It is not collective. */
void job_say(const struct job *job, const char *format, ...) PRINTF_LIKE(2);

/* Returns a rank that has the most common of `world` items, each `bytes` long. */
unsigned most_common(const void *items, size_t bytes, unsigned world);
