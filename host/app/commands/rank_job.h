/* Runs one rank's part of a benchmark or a training job in this process. */
#pragma once

#include "app/jobs/benchmark.h"

/* Fills `outcome`, which must be all zeros; after an error it has the failure. */
thorring_status run_rank_job(struct benchmark_plan *plan, struct outcome *outcome,
                             struct error *error);
