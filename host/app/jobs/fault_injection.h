/* One rank's side of a failure: the faults that it plants, and its account of the verdict. */
#pragma once

#include "app/config/options.h"
#include "app/jobs/clock.h"

#include <pthread.h>
#include <stdatomic.h>

struct fault_injection {
    const struct options *options;
    struct job *job;
    const thorring_config *config;
    struct faults faults;
    enum fault_kind own_kind;
    atomic_uint_fast64_t step; /* 0 outside the timed steps */
    struct clock *clock;
    int over_wakeup;
    bool is_guarded;
    pthread_t guard;
    atomic_bool has_verdict; /* on the communicator in use */
    pthread_mutex_t lock;    /* guards all that follows */
    uint64_t verdict_ns;     /* of one that this rank has yet to act on, or 0 */
    uint64_t settled_ns;     /* verdicts before this are on communicators that were given up */
    char message[1024];
};

/* Makes `config` tell `injection` of a verdict. It takes `config->context`. */
thorring_status fault_injection_open(struct fault_injection *injection, thorring_config *config,
                                     struct error *error);
/* Call when the communicator is gone. */
void fault_injection_close(struct fault_injection *injection);

/* Collective. A fault that any rank was given counts for all. */
thorring_status fault_injection_share_faults(struct fault_injection *injection,
                                             struct error *error);
/* Plants the faults of a timed step, and says whether there are any. */
thorring_status fault_injection_begin_step(struct fault_injection *injection, uint64_t step,
                                           bool *planted, struct error *error);
thorring_status fault_injection_plant(struct fault_injection *injection, const struct fault *fault,
                                      struct error *error);
/* The report's "failure", as this rank knows it. An error that the ranks have not yet shared
 * becomes an abort, unless there is a verdict already. `comm` may be NULL. */
struct failure *fault_injection_conclude(struct fault_injection *injection, thorring_comm *comm,
                                         struct error *error);
/* Between these two the rank makes a new communicator, which has deadlines of its own. */
void fault_injection_recover(struct fault_injection *injection);
void fault_injection_resume(struct fault_injection *injection);
