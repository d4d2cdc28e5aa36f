/* One rank's part in running one engine: the steps, their checks, and the result that all share. */
#pragma once

#include "app/config/options.h"
#include "app/jobs/job.h"
#include "app/records/event.h"
#include "app/records/measurements.h"

struct benchmark_plan {
    const struct options *options;
    thorring_config config;
    bool saves; /* this engine's result goes to --output */
    struct job_log log;
    int place;            /* its rank when the job began, which decides its GPU and its link rate */
    bool stuck;           /* set if NCCL or the GPU did not stop */
    uint64_t failed_step; /* the furthest in which an earlier attempt at training failed */
};

/* Takes this rank's GPU, and completes its configuration. */
void benchmark_take_place(struct benchmark_plan *plan);
/* Fills `outcome` with a result that analyse_measurements() must complete from `measured`, or after
 * an error with the failure. A wrong result is no error here. */
thorring_status benchmark_run(struct benchmark_plan *plan, struct outcome *outcome,
                              struct measurements *measured, struct error *error);
