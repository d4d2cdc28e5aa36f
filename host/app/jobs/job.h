/* What the ranks of a benchmark tell each other around the steps. Every function is collective. */
#pragma once

#include "app/records/failure.h"

enum { JOB_TEXT_BYTES = 2048 };

/* Where a rank's words go. Any may be NULL. */
struct job_log {
    void (*say)(const char *line);
    void (*show_progress)(const char *text);
    void (*report_injection)(double at_s);
    void (*tell_verdict)(struct failure *failure);
    void (*tell_start)(void); /* the ranks have met */
};

struct job {
    thorring_comm *comm;
    unsigned rank;
    unsigned world;
    struct job_log log;
    char hosts[THORRING_MAX_RANKS][72];
    bool all_know; /* the error being returned has been shared */
};

/* Turns a library call's status into an error. */
static inline thorring_status called(thorring_status status, struct error *error)
{
    return status == THORRING_OK ? status : FAIL(error, status, "%s", thorring_last_error());
}

thorring_status job_form(struct job *job, thorring_comm *comm, struct error *error);
thorring_status job_gather(struct job *job, const void *mine, void *all, uint64_t bytes,
                           struct error *error);
/* Takes this rank's outcome of some local work, and gives all ranks the first failure, if any. */
thorring_status job_agree(struct job *job, thorring_status mine, struct error *error);
/* Fails unless all ranks have the same `text`. The message starts with `subject`. */
thorring_status job_compare(struct job *job, const char *subject, const char *text,
                            struct error *error);
/* Says each distinct line of the ranks' texts once, with the ranks that it is true of. */
thorring_status job_announce(struct job *job, const char *prefix, const char *text,
                             struct error *error);
/* One instant on every rank's own clock, to within a round trip. */
thorring_status job_share_instant(struct job *job, uint64_t *instant_ns, struct error *error);
/* Not collective. */
void job_say(const struct job *job, const char *format, ...) PRINTF_LIKE(2);

/* A rank that has the commonest of `world` items, each `bytes` long. */
unsigned commonest(const void *items, size_t bytes, unsigned world);
