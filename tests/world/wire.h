/* A simulated TCP connection: two small buffers, with short reads and writes. */
#pragma once

#include "lib/transport/channel.h"
#include "lib/transport/watch.h"
#include "unit/random.h"

#include <stdbool.h>

enum { WIRE_BYTES = 1024 };

struct wire_end {
    struct channel channel;
    struct wire_end *other;
    uint64_t *seed;
    size_t capacity;
    size_t waiting_bytes;
    char *waiting;        /* what this end can read */
    size_t arrived_bytes; /* how many of the waiting bytes have arrived; a cut holds up the rest */
    uint64_t received_bytes;
    uint16_t port; /* 0 at the end that was dialed */
    unsigned peer;
    bool closed;
    unsigned cuts;
    struct socket_history history;
};

struct wire {
    struct wire_end sender, receiver;
};

void wire_open(struct wire *wire, uint16_t port, size_t scale, uint64_t *seed);
void wire_close(struct wire *wire);
/* `change` is 1 to cut the connection, and -1 to undo that cut. */
void wire_cut(struct wire_end *end, int change);
void wire_watch(struct wire_end *end, bool is_idle, struct watch *watch);

/* Both answer as poll() would. */
bool wire_readable(const struct wire_end *end);
bool wire_writable(const struct wire_end *end);
