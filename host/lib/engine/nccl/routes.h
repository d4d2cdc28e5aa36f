/* NCCL may connect any two hosts on any of its interfaces. It relies on the routing table, and
 * waits for ever if a route leads nowhere. So every such connection is tried before NCCL starts. */
#pragma once

#include "lib/engine/engine.h"

/* Which of one rank's interfaces can be reached. Bit i stands for its interface i. */
struct nccl_reach {
    uint32_t offered;
    uint32_t unreachable; /* at least one other host cannot reach these */
};

/* Collective. Fills in `reach` for every rank, and adds a note for each interface that this rank
 * must leave out. Fails with THORRING_UNAVAILABLE if a rank has no interface left, or if its list
 * `is_fixed` and has an unreachable one. */
thorring_status nccl_check_routes(struct engine_context *context, uint32_t offered, bool is_fixed,
                                  struct nccl_reach *reach, struct error *error);
