/* The control plane's insides, shared by its thread and by the exchange that callers run. */
#pragma once

#include "lib/health/control.h"
#include "lib/transport/mailbox.h"

#include <pthread.h>

enum { MESSAGE_HEARTBEAT = 16, MESSAGE_SHARE };

/* How much of an outbox heartbeats may fill. A rank's last one has room of its own. */
#define HEARTBEAT_ROOM (8 * sizeof(struct heartbeat))

/* Before each piece of an exchange. */
struct share_header {
    uint64_t call;
    struct signature signature;
};

/* A rank sends its next piece only once it has everyone's last, so it is at most two ahead. */
enum { SHARES_AHEAD = 2 };

struct peer {
    struct mailbox mailbox; /* its descriptor is -1 once the connection has ended */
    char *shares;           /* SHARES_AHEAD messages, in rotation */
    uint32_t share_bytes[SHARES_AHEAD];
    uint64_t shares_received;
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
    pthread_cond_t news;  /* a piece has come, or the verdict, or a chance to leave */
    bool stopping;
    observer *observe;
    void *engine;
    struct watch watch;
    bool awaits_shares;
    uint64_t pulse;
    uint32_t looks;
    uint32_t busy_looks;
    struct monitor monitor;
    struct peer peers[THORRING_MAX_RANKS];
};

static inline size_t share_capacity(const struct control *control)
{
    return sizeof(struct share_header) + control->piece_bytes;
}

void *control_thread_main(void *control);
void control_send_heartbeat(void *control, unsigned rank, const struct heartbeat *heartbeat,
                            size_t bytes, bool urgent);
/* Stores a piece that has come from `rank`. False if that rank had no right to send it. */
bool control_store_share(struct control *control, unsigned rank);
