/* Issues an all-reduce or a broadcast to NCCL, and waits for it without blocking inside NCCL. */
#pragma once

#include "lib/engine/nccl/state.h"

/* Waits until the non-blocking NCCL function named `call`, which returned `result`, has completed.
 * For a collective, completed means queued on the stream. */
thorring_status nccl_settle(struct nccl *nccl, int result, const char *call, struct error *error);
/* Runs a call on the elements from `first` up to `end`, and waits for the GPU to finish them. */
thorring_status nccl_issue(struct nccl *nccl, const struct call *call, uint64_t first, uint64_t end,
                           struct error *error);
/* Injects `nccl->pending_fault` now, and then lets NCCL send again. */
thorring_status nccl_inject_fault(struct nccl *nccl, struct error *error);
