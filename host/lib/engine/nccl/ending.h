/* Ends an NCCL communicator within a deadline. ncclCommDestroy and ncclCommAbort always block, so
 * they run on a separate thread. */
#pragma once

#include "lib/engine/nccl/state.h"

/* Destroys the communicator if it is `healthy`, and otherwise aborts it. Returns false if NCCL or
 * the GPU has not stopped by the deadline; call it again to go on waiting. */
bool nccl_end(struct nccl *nccl, bool healthy, uint64_t deadline_ns);
/* Detaches the thread of an abort that has not returned. The GPU must then stay open. */
void nccl_abandon_ending(struct nccl *nccl);
