/* The NCCL engine's insides. Its communicator is non-blocking, and one thread at a time is inside
 * NCCL, so every wait can end in ncclCommAbort. */
#pragma once

#include "lib/engine/nccl/api.h"
#include "lib/engine/nccl/environment.h"
#include "lib/engine/nccl/meter.h"

struct nccl {
    struct engine engine;
    struct engine_context *context;
    struct nccl_api api;
    char variables[NCCL_VARIABLES_BYTES];
    struct nccl_comm *comm;
    struct buffer probe;
    uint64_t slice_bytes;  /* the most that one NCCL call is given */
    uint64_t proxy_thread; /* as the meter found it */
    bool all_use_sockets;  /* every rank sends on sockets that it has found */
    struct ending *ending; /* of a communicator whose abort has not returned yet */
    const struct planted_faults *pending_fault; /* strikes once NCCL's sends are held */
    struct metered_list to_right;               /* the sockets that it would cut */
    struct meter meter;
    atomic_bool connecting;
    atomic_uint_fast64_t pulse;
};

/* In calls.c. Waits until NCCL has finished the `call` that returned `result`. For a collective
 * that means that it is on the stream. */
thorring_status nccl_settle(struct nccl *nccl, int result, const char *call, struct error *error);
/* Runs the elements from `first` up to `end` of a call, and waits for them. */
thorring_status nccl_issue(struct nccl *nccl, const struct call *call, uint64_t first, uint64_t end,
                           struct error *error);
thorring_status nccl_run(struct engine *engine, const struct call *call, struct error *error);

/* In faults.c. */
thorring_status nccl_issue_with_faults(struct nccl *nccl, const struct call *call,
                                       struct error *error);
thorring_status nccl_inject_fault(struct nccl *nccl, struct error *error);

/* In ending.c. Ends the communicator, by ncclCommAbort unless it is `healthy`. False if NCCL or the
 * GPU has not stopped by the deadline; calling it again goes on waiting. */
bool nccl_end(struct nccl *nccl, bool healthy, uint64_t deadline_ns);
/* Leaves an abort that has not returned to itself. The GPU must then stay open. */
void nccl_abandon_ending(struct nccl *nccl);
