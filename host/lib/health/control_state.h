/* The state that the control thread shares with the threads that run an exchange. */
#pragma once

#include "lib/common/failure.h"
#include "lib/health/monitor.h"
#include "lib/transport/mailbox.h"

#include <pthread.h>

/* The part of an outbox that heartbeats may fill. The last heartbeat has extra room reserved. */
#define HEARTBEAT_ROOM (8 * sizeof(struct heartbeat))

/* A rank sends its next piece only after it has every peer's previous piece, so it is at most two
 * pieces ahead. */
enum { PIECES_AHEAD = 2 };

struct peer {
    struct mailbox mailbox; /* its descriptor is -1 once the connection has ended */
    char *pieces;           /* PIECES_AHEAD messages, in rotation */
    uint32_t stored_bytes[PIECES_AHEAD];
    uint64_t pieces_received;
    size_t heartbeat_bytes; /* posted since the outbox was last empty */
};

struct control {
    const struct settings *settings;
    const struct roster *roster;
    struct failure *failure;
    size_t piece_bytes;
    atomic_uint_fast64_t moved_bytes;
    pthread_t thread;
    bool running;
    int wakeup;

    pthread_mutex_t lock; /* guards all that follows */
    pthread_cond_t news;  /* signalled on a piece, a verdict, or a chance to leave */
    bool stopping;
    observer *observe;
    void *engine;
    struct watch watch;
    bool awaits_pieces;
    uint64_t pulse;
    uint32_t samples;
    uint32_t busy_samples;
    struct monitor monitor;
    struct peer peers[THORRING_MAX_RANKS];
};

static inline size_t piece_capacity(const struct control *control)
{
    return sizeof(struct piece_header) + control->piece_bytes;
}
