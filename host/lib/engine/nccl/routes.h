/* NCCL may connect any two hosts on any of its interfaces, leaves the way to the routing table, and
 * waits for ever on one that leads nowhere. So every such connection is tried first. */
#pragma once

#include "lib/engine/engine.h"

/* Of one rank. Bit i stands for its interface i. */
struct nccl_reach {
    uint32_t offered;
    uint32_t unreachable; /* from at least one other host */
};

/* Collective. Fills in `reach` for every rank, and notes what this one has to leave out. It fails
 * with THORRING_UNAVAILABLE if a rank has no interface left, or loses one of a list that
 * `is_fixed`. */
thorring_status nccl_check_routes(struct engine_context *context, uint32_t offered, bool is_fixed,
                                  struct nccl_reach *reach, struct error *error);
