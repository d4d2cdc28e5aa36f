/* Planted faults, on our own engines. */
#pragma once

#include "lib/engine/pipeline/worker_pool.h"

/* Collective. Runs the call that the pipeline has begun as far as this rank's fault, if it has one,
 * and lets that strike. */
thorring_status drill_run_to_fault(struct engine_context *context, struct pipeline *pipeline,
                                   struct worker_pool *pool, const struct planted_faults *planted,
                                   bool alone, struct error *error);
