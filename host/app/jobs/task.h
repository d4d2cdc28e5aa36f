/* One rank's part in a job: what it is to do, where its messages go, and how it ended. */
#pragma once

#include "app/config/job_options.h"
#include "app/jobs/job.h"

struct task {
    struct job_options options;
    unsigned first_rank; /* its rank when its process started, which decides its link rate */
    unsigned local_rank; /* decides its GPU */
    struct job_log log;
    bool stuck; /* a thread is still inside NCCL or the driver, so the process must use _exit() */
};

/* Chooses this rank's GPU, and completes the configuration of its communicator. */
void task_prepare(struct task *task);
/* Destroys `comm`, which is NULL if it could not be created. Returns false if that timed out. */
bool task_destroy_comm(struct task *task, thorring_comm *comm);
