/* The rendezvous is how ranks find each other. Every rank calls rank 0, which answers with the
 * roster, and then calls every other lower rank. That leaves one control connection for each
 * pair. */
#pragma once

#include "lib/bootstrap/listener.h"
#include "lib/bootstrap/roster.h"

struct rendezvous {
    const struct settings *settings;
    uint64_t deadline_ns;
    struct join_request self;
    char hosts[1024]; /* the rendezvous without its port */
    uint16_t port;
    bool on_loopback;
    struct listener listener;
    struct roster *roster;
    int fds[THORRING_MAX_RANKS]; /* the control connections; -1 for none */
};

bool rendezvous_is_on_loopback(const char *rendezvous);

/* Meets the other ranks and fills in the roster. The port in `self` need not be set. */
thorring_status rendezvous_hold(struct rendezvous *rendezvous, const struct settings *settings,
                                const struct join_request *self, struct roster *roster,
                                struct error *error);
/* Makes the remaining control connections. The listener stays open for the data connections. */
thorring_status rendezvous_mesh(struct rendezvous *rendezvous, struct error *error);
/* Closes the listener, and the connections that have not been taken from `fds`. */
void rendezvous_close(struct rendezvous *rendezvous);

/* The two sides of rendezvous_hold(). */
thorring_status rendezvous_host(struct rendezvous *rendezvous, struct error *error);
thorring_status rendezvous_join(struct rendezvous *rendezvous, struct error *error);
