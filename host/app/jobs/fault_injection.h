/* Injects a rank's faults, describes a failure as this rank saw it, and ends a rank that is stuck.
 */
#pragma once

#include "app/config/job_options.h"
#include "app/jobs/clock.h"

#include <pthread.h>
#include <stdatomic.h>

struct fault_injection {
    const struct job_options *options;
    struct job *job;
    const thorring_config *config;
    struct faults faults;
    enum fault_kind own_kind;
    atomic_uint_fast64_t step; /* 0 outside the timed steps */
    struct clock *clock;
    int closed_wakeup;
    bool has_watchdog;
    pthread_t watchdog;
    atomic_bool has_verdict;   /* on the communicator in use */
    pthread_mutex_t lock;      /* guards all that follows */
    uint64_t verdict_ns;       /* when a verdict came that this rank has not acted on yet, or 0 */
    uint64_t ignored_until_ns; /* earlier verdicts concern communicators that were replaced */
    char message[1024];
};

/* Starts the watchdog, and sets `config->on_verdict` and `config->context`. */
thorring_status fault_injection_open(struct fault_injection *injection, thorring_config *config,
                                     struct error *error);
/* Call this after the communicator is destroyed. */
void fault_injection_close(struct fault_injection *injection);

/* Collective. A fault that any rank was given counts for all. */
thorring_status fault_injection_share_faults(struct fault_injection *injection,
                                             struct error *error);
/* Plants the faults of a timed step, and says whether there are any. */
thorring_status fault_injection_begin_step(struct fault_injection *injection, uint64_t step,
                                           bool *planted, struct error *error);
thorring_status fault_injection_plant(struct fault_injection *injection, const struct fault *fault,
                                      struct error *error);
/* Returns the failure as this rank knows it. If the other ranks do not know of `error`, aborts
 * `comm` so that they learn of it. `comm` may be NULL. */
struct failure *fault_injection_describe_failure(struct fault_injection *injection,
                                                 thorring_comm *comm, struct error *error);
/* Pause the watchdog while a new communicator is created, since that has deadlines of its own. */
void fault_injection_pause(struct fault_injection *injection);
void fault_injection_resume(struct fault_injection *injection);
