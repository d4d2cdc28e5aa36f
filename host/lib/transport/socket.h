/* IPv4 TCP sockets. All are non-blocking, and addresses are in network order. */
#pragma once

#include "base/address.h"
#include "base/error.h"

#include <net/if.h>
#include <netinet/in.h>

#define LOOPBACK_ADDRESS htonl(INADDR_LOOPBACK)

/* Where a connection goes, and optionally how it leaves this host. */
struct route {
    in_addr_t address;
    uint16_t port;
    in_addr_t source;
    char device[IF_NAMESIZE];
};

/* Each returns a descriptor, or -1 with errno set. A `*port` of 0 is replaced by the one taken.
 * Listeners on different devices can share a port if all are `shared`. */
int socket_listen(in_addr_t address, uint16_t *port, const char *device, bool shared);
/* Keeps a port from the system's choices, and not from socket_listen(). */
int socket_reserve(in_addr_t address, uint16_t *port);
int socket_accept(int listener);
/* The connection is still being made when this returns. */
int socket_connect(const struct route *route);

/* The bytes moved, 0 if none can be now, or a negated errno: -EPIPE at the end of the stream. */
ssize_t socket_send(int fd, const void *data, size_t bytes);
ssize_t socket_receive(int fd, void *data, size_t bytes);

/* 0 where there is none. */
in_addr_t socket_local_address(int fd);
in_addr_t socket_peer_address(int fd);
/* Returns "LOCAL:PORT -> PEER:PORT", or "not connected". */
struct socket_text {
    char text[64];
} socket_text(int fd);
/* The source address that the routing table picks for `address`. Nothing is sent. */
in_addr_t route_source(in_addr_t address);
/* Keeps a socket from taking more data while this much is waiting to leave. */
void socket_limit_backlog(int fd, uint64_t bytes);
/* Replaces BBR, whose timers cost a fifth of the rate where the CPU is the limit, and whose pauses
 * to probe one link would hold up the whole ring. Any other congestion control is kept. */
void socket_avoid_pacing(int fd);

/* A real and silent cut that needs no privilege. The receiving end refuses packets on their last
 * hop, which is harmless until the sending end sends nothing else. False with errno set. */
bool socket_allow_cut(int fd);
bool socket_cut(int fd);

/* Breaks an idle connection whose far host has been silent for about that long. */
bool socket_keep_alive(int fd, uint64_t timeout_ns);

/* Holds what a socket sends to a rate, in bits a second. False with errno set. */
bool socket_pace(int fd, uint64_t bps);
