/* The threads that drive the pipeline over real sockets. The calling thread is one of them. */
#pragma once

#include "lib/engine/engine.h"
#include "lib/engine/pipeline/pipeline.h"

struct worker_pool;

thorring_status worker_pool_start(struct worker_pool **pool, struct engine_context *context,
                                  struct pipeline *pipeline, struct error *error);
/* Runs the call that the pipeline has begun; `alone` leaves the other threads asleep. When this
 * returns, none of them touches the call any more. */
thorring_status worker_pool_run(struct worker_pool *pool, bool alone, struct error *error);
/* Returns a counter that rises whenever every thread has waited for the network since its last
 * rise. */
uint64_t worker_pool_pulse(struct worker_pool *pool);
/* Accepts NULL. */
void worker_pool_stop(struct worker_pool *pool);
