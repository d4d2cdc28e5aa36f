/* What a communicator keeps so that its survivors can find each other, and hands on when they do.
 */
#pragma once

#include "lib/bootstrap/rendezvous.h"

struct membership {
    bool is_open;
    bool on_loopback;
    unsigned first_rank; /* in the communicator that thorring_comm_create() made, as is the next */
    unsigned first_world;
    uint8_t key[KEY_BYTES];
    int beacon;      /* listens and never answers: a connection to it breaks when this rank ends */
    int reservation; /* holds the port at which this rank would receive the survivors */
    uint16_t beacon_port;
    uint16_t reserved_port;
    in_addr_t addresses[THORRING_MAX_RANKS]; /* at which this communicator's ranks were reached */
};

/* `parent` is NULL for a new job. Fills in the member's part. */
thorring_status membership_open(struct membership *membership, const struct membership *parent,
                                const struct settings *settings, struct member *member,
                                struct error *error);
/* Puts the beacon out, so that no survivor waits for this rank. */
void membership_withdraw(const struct membership *membership);
void membership_close(struct membership *membership);
