/* Traffic for measuring a link, on connections that have passed the job's handshake. */
#pragma once

#include "lib/bootstrap/listener.h"

#include <pthread.h>
#include <stdatomic.h>

/* As many as the ring puts on a lane, each with a thread at both ends. */
enum { STREAMS_A_LINK = 2 };

/* Takes connections on every interface, and discards what comes. Zero it first. */
struct sink {
    struct listener listener;
    uint16_t port;
    pthread_t thread;
    bool running;
    atomic_bool stopping;
};

struct traffic {
    double rate_bps;
    uint64_t segments;
    uint64_t retransmits;
};

thorring_status sink_open(struct sink *sink, const struct settings *settings,
                          const struct interfaces *ours, struct error *error);
void sink_close(struct sink *sink);

void stream_call(struct handshake *call, const struct settings *settings, const struct route *route,
                 unsigned peer);
/* Waits for the calls to finish, long enough for one lost SYN. */
void stream_await(struct handshake *calls, size_t count);
/* Fills STREAMS_A_LINK finished calls for a third of a second, and closes them. */
struct traffic stream_measure(struct handshake *calls);
