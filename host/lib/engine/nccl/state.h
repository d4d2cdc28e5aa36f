/* The NCCL engine's state. The communicator is non-blocking, and only one thread at a time is
 * inside NCCL, so any wait can be ended with ncclCommAbort. */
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
    struct ending *ending; /* set while a destroy or an abort has not returned */
    const struct planted_faults *pending_fault; /* injected once NCCL's sends are held */
    struct metered_list to_right;               /* the sockets that a cut would break */
    struct meter meter;
    atomic_bool connecting;
    atomic_uint_fast64_t pulse;
};
