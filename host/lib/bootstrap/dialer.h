/* Reaches a rank at any of several addresses. Each is tried in turn, without waiting long for the
 * one before, and again after it fails; the first to finish its handshake is kept. */
#pragma once

#include "lib/bootstrap/handshake.h"
#include "lib/transport/interfaces.h"

enum { DIALER_ADDRESSES = 8 };

struct dialer {
    const struct settings *settings;
    struct claim claim;
    uint16_t port;
    unsigned count;
    in_addr_t addresses[DIALER_ADDRESSES];
    struct handshake *calls; /* DIALER_ADDRESSES of them, for listener_wait() to advance */
    const char *troubles[DIALER_ADDRESSES]; /* of the try before the one under way */
    unsigned next;
    uint64_t next_ns; /* when to call dialer_advance() at the latest */
    unsigned rounds;
};

/* Takes the likeliest of a host's addresses: those on our subnets first, and none that is also our
 * own unless all are. */
void dialer_aim(struct dialer *dialer, const in_addr_t *addresses, unsigned count,
                const struct interfaces *ours);
/* Leaves `*fd` at -1 until it is connected. Fails if the far end refuses us for good. */
thorring_status dialer_advance(struct dialer *dialer, int *fd, struct error *error);
/* Appends what happened at each address. */
void dialer_explain(const struct dialer *dialer, struct error *error);
void dialer_drop(struct dialer *dialer);
