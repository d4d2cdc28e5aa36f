#include "lib/common/failure.h"

#include "base/thread.h"

thorring_status failure_open(struct failure *failure, struct error *error)
{
    atomic_init(&failure->raised, false);
    return wakeup_open(&failure->wakeup, error);
}

void failure_close(struct failure *failure)
{
    close_fd(&failure->wakeup);
}

void failure_raise(struct failure *failure)
{
    atomic_store(&failure->raised, true);
    wakeup_signal(failure->wakeup);
}

thorring_status failure_check(struct failure *failure, struct error *error)
{
    if (!failure_raised(failure))
        return THORRING_OK;
    *error = failure->error;
    return error->status;
}

thorring_status failure_wait(struct failure *failure, uint64_t timeout_ns, struct error *error)
{
    struct pollfd wakeup = {.fd = failure->wakeup, .events = POLLIN};
    poll_for(&wakeup, 1, timeout_ns);
    return failure_check(failure, error);
}

thorring_status failure_await(struct failure *failure, struct error *error)
{
    while (!failure_raised(failure))
        failure_wait(failure, NEVER, error);
    *error = failure->error;
    return error->status;
}
