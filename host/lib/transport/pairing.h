/* Which of our interfaces should be tried against which address of a peer. */
#pragma once

#include "lib/transport/interfaces.h"

struct pairing {
    const struct interface *ours;
    struct route route;  /* the port is not set */
    uint32_t speed_mbps; /* the speed of the slower end */
};

/* Each returns how many pairings it wrote: at most one for each of our interfaces. */
unsigned pair_on_loopback(const struct interfaces *ours, struct pairing pairings[MAX_INTERFACES]);
/* `source_for` is route_source() or a test's replacement. With NULL, only subnets are compared. */
unsigned pair_across_hosts(const struct interfaces *ours, const struct interfaces *theirs,
                           in_addr_t (*source_for)(in_addr_t),
                           struct pairing pairings[MAX_INTERFACES]);
