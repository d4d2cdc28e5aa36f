/* Chooses the interfaces that NCCL is given. NCCL listens on them, and its senders follow the
 * routing table. So it gets only the interfaces by which the ring enters this host. Traffic for any
 * other interface would take whichever cable has the route. */
#pragma once

#include "lib/engine/engine.h"

struct nccl_lanes {
    char list[MAX_INTERFACES * IF_NAMESIZE + 1]; /* for NCCL_SOCKET_IFNAME */
    unsigned most_on_a_host;
};

/* Chooses the interfaces for NCCL, and stores them in `chosen` and as the context's lanes. Every
 * rank must call it. Lanes that some host cannot reach are left out. If NCCL_SOCKET_IFNAME is set
 * already, pass it as `fixed_list`: the call then fails with THORRING_UNAVAILABLE if one of those
 * lanes is unreachable. */
thorring_status nccl_choose_lanes(struct engine_context *context, const char *fixed_list,
                                  struct nccl_lanes *chosen, struct error *error);
