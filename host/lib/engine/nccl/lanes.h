/* Chooses the interfaces that NCCL is given. NCCL listens on them, and its senders follow the
 * routing table. So it gets only the interfaces by which the ring enters this host. Traffic for any
 * other interface would take whichever cable has the route. */
#pragma once

#include "lib/engine/engine.h"

struct nccl_lanes {
    char list[MAX_INTERFACES * IF_NAMESIZE + 1]; /* for NCCL_SOCKET_IFNAME */
    unsigned most_on_a_host;
};

/* Collective. It leaves out lanes that some host cannot reach, and replaces the context's lanes
 * with those that NCCL's traffic should take. `fixed_list` is NCCL_SOCKET_IFNAME if that is set
 * already, and then an unreachable lane is THORRING_UNAVAILABLE. */
thorring_status nccl_choose_lanes(struct engine_context *context, const char *fixed_list,
                                  struct nccl_lanes *chosen, struct error *error);
