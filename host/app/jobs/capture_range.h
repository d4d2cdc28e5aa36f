/* The NVTX range that a profiler captures: the timed steps, for no longer than Nsight supports. */
#pragma once

#include "app/jobs/job.h"

#include <pthread.h>

struct window {
    const struct job *job;
    uint64_t range;
    bool is_timed;
    int wakeup;
    pthread_t timer;
};

thorring_status window_open(struct window *window, const struct job *job, struct error *error);
/* Accepts one that is not open. */
void window_close(struct window *window);
