/* A communicator's verdict. It sticks, and it wakes everything that waits. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

struct failure {
    atomic_bool raised;
    struct error error; /* this and the verdict are constant once raised */
    thorring_verdict verdict;
    char who[96]; /* this rank, as messages name it */
    int wakeup;   /* readable once raised */
};

thorring_status failure_open(struct failure *failure, struct error *error);
void failure_close(struct failure *failure);
/* The control thread calls it once, after filling in the error and the verdict. */
void failure_raise(struct failure *failure);

/* THORRING_OK, or the failure, which is copied to `error`. */
thorring_status failure_check(struct failure *failure, struct error *error);
/* The same, after waiting up to `timeout_ns` for one. */
thorring_status failure_wait(struct failure *failure, uint64_t timeout_ns, struct error *error);

/* The same, for a caller that has nothing else left to wait for. */
thorring_status failure_await(struct failure *failure, struct error *error);

static inline bool failure_raised(struct failure *failure)
{
    return atomic_load(&failure->raised);
}
