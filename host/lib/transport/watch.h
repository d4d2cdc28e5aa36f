/* What the kernel's counters say about data sockets that have stopped. Ranks compare this: bytes
 * that wait at a sender while its receiver's buffer stays empty have been dropped on the way. */
#pragma once

#include "lib/transport/wire.h"

/* NCCL's RAS sockets never fall silent, but move less than this between two samples. */
#define CHATTER_BYTES KIB

struct socket_sample {
    uint16_t local_port;
    uint16_t peer_port;
    bool undelivered;
    bool unread;
    bool queueing;      /* more than a few packets wait, and not for the receiver */
    bool peer_has_room; /* so a lack of acknowledgements means lost packets */
    bool is_idle;       /* nothing is expected on it, as only its engine can say */
    uint64_t sent_bytes;
    uint64_t acked_bytes;
    uint64_t received_bytes;
};

struct socket_history {
    uint64_t acked_bytes;
    uint64_t received_bytes;
    uint64_t blocked_ns; /* since when each has been so */
    uint64_t starved_ns;
    uint64_t unread_ns;
};

struct watch {
    uint64_t timeout_ns;
    uint64_t now_ns;
    uint64_t intake_ns; /* when data last came */
    bool is_busy;       /* some socket is queueing */
    bool is_losing;     /* what some socket sends has gone unanswered for half a timeout */
    struct socket_evidence evidence;
};

/* A flow is one direction of a connection. Both ends give it the same name. */
static inline uint32_t flow_out(const struct socket_sample *sample)
{
    return (uint32_t)sample->local_port << 16 | sample->peer_port;
}

static inline uint32_t flow_in(const struct socket_sample *sample)
{
    return (uint32_t)sample->peer_port << 16 | sample->local_port;
}

bool flows_include(const uint32_t *flows, unsigned count, uint32_t flow);

/* False for anything but a TCP connection. */
bool socket_take_sample(int fd, struct socket_sample *sample);
/* For how long it has had data under way that its receiver had room for. */
uint64_t socket_busy_us(int fd);

/* A round is one begin, one add for each socket, and one end. An add returns the bytes moved since
 * the round before. */
void watch_begin(struct watch *watch, uint64_t now_ns);
uint64_t watch_add(struct watch *watch, struct socket_history *history,
                   const struct socket_sample *sample);
void watch_end(struct watch *watch);
