/* A communicator's verdict. Once raised it is permanent, and it wakes every waiting thread. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

struct failure {
    atomic_bool raised;
    struct error error; /* the error and the verdict never change once raised */
    thorring_verdict verdict;
    char who[96]; /* this rank, as messages name it */
    int wakeup;   /* readable once raised */
};

thorring_status failure_open(struct failure *failure, struct error *error);
void failure_close(struct failure *failure);
/* The control thread calls it once, after filling in the error and the verdict. */
void failure_raise(struct failure *failure);

/* Returns THORRING_OK, or the failure's status after copying the failure to `error`. */
thorring_status failure_check(struct failure *failure, struct error *error);
/* Like failure_check(), but first waits up to `timeout_ns` for a failure. */
thorring_status failure_wait(struct failure *failure, uint64_t timeout_ns, struct error *error);

/* Waits without a deadline until the failure is raised, and returns it. */
thorring_status failure_await(struct failure *failure, struct error *error);

static inline bool failure_raised(struct failure *failure)
{
    return atomic_load(&failure->raised);
}
