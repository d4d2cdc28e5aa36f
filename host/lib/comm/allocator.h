/* thorring_alloc() and thorring_free(): memory of the kind that suits a communicator's path. */
#pragma once

#include "lib/comm/state.h"

/* Whether thorring_alloc() uses up the host's memory, rather than a discrete GPU's. */
bool allocator_draws_on_host(const struct engine_context *context);
/* Waits, up to the abort timeout, until neither the engine nor the GPU can be using any memory.
 * Fails with THORRING_BUFFERS_IN_USE. */
thorring_status comm_await_idle(thorring_comm *comm, struct error *error);
/* Frees every allocation. With `release` false it leaks them, because the GPU may still use them.
 */
void allocator_close(thorring_comm *comm, bool release);
