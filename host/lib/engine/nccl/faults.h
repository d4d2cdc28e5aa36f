/* Fault injection on NCCL. A fault is injected inside the collective, while a chunk is half sent.
 * That is where a real fault finds a running job, and the only place where ncclCommAbort can hang.
 */
#pragma once

#include "lib/engine/nccl/state.h"

/* Collective. Runs the whole call as nccl_issue() does, and injects the faults planted in it. */
thorring_status nccl_issue_with_faults(struct nccl *nccl, const struct call *call,
                                       struct error *error);
