/* Planted faults, on our own engines. */
#pragma once

#include "lib/engine/pipeline/worker_pool.h"

/* Collective. Runs the pipeline's current call up to this rank's planted fault, if it has one, and
 * injects that fault. */
thorring_status drill_run_to_fault(struct engine_context *context, struct pipeline *pipeline,
                                   struct worker_pool *pool, const struct planted_faults *planted,
                                   bool alone, struct error *error);
