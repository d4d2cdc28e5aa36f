/* One rank's part in running one engine: the steps, their checks, and the result that all share. */
#pragma once

#include "app/config/options.h"
#include "app/jobs/job.h"

#include <jansson.h>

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
/* `*result` is an entry of the report's "results", or after an error its "failure". A wrong result
 * is no error here. */
thorring_status benchmark_run(struct benchmark_plan *plan, json_t **result, struct error *error);
