#include "wire.h"

#include "base/base.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static size_t allowance(struct wire_end *end, size_t most)
{
    return random_below(end->seed, 4) ? most : random_below(end->seed, most + 1);
}

static void deliver(struct wire_end *end)
{
    if (end->cuts > 0)
        return;
    end->received_bytes += end->waiting_bytes - end->arrived_bytes;
    end->arrived_bytes = end->waiting_bytes;
}

static bool sees_the_end(const struct wire_end *end)
{
    return end->other->closed && end->cuts == 0;
}

static ssize_t wire_send(struct channel *channel, struct iovec *parts, size_t count)
{
    struct wire_end *end = (struct wire_end *)channel;
    struct wire_end *other = end->other;
    if (sees_the_end(end))
        return -EPIPE;
    size_t room = allowance(end, other->capacity - other->waiting_bytes);
    size_t sent = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes = min_u64(parts[i].iov_len, room - sent);
        if (bytes > 0)
            memcpy(other->waiting + other->waiting_bytes + sent, parts[i].iov_base, bytes);
        sent += bytes;
    }
    other->waiting_bytes += sent;
    deliver(other);
    return (ssize_t)sent;
}

static ssize_t wire_receive(struct channel *channel, struct iovec *parts, size_t count)
{
    struct wire_end *end = (struct wire_end *)channel;
    if (end->waiting_bytes == 0 && sees_the_end(end))
        return -EPIPE;
    size_t bytes = 0;
    for (size_t i = 0, most = allowance(end, end->arrived_bytes); i < count; i++) {
        size_t length = min_u64(parts[i].iov_len, most - bytes);
        memcpy(parts[i].iov_base, end->waiting + bytes, length);
        bytes += length;
    }
    end->waiting_bytes -= bytes;
    end->arrived_bytes -= bytes;
    memmove(end->waiting, end->waiting + bytes, end->waiting_bytes);
    return (ssize_t)bytes;
}

void wire_open(struct wire *wire, uint16_t port, size_t scale, uint64_t *seed)
{
    static const struct channel_ops ops = {.send = wire_send, .receive = wire_receive};
    size_t capacity = scale * WIRE_BYTES >> random_below(seed, 6);
    wire->sender = (struct wire_end){{&ops},   &wire->receiver,     seed,
                                     capacity, .received_bytes = 1, .port = port};
    wire->receiver = (struct wire_end){{&ops}, &wire->sender, seed, capacity, .received_bytes = 1};
    wire->sender.waiting = malloc(capacity);
    wire->receiver.waiting = malloc(capacity);
}

void wire_close(struct wire *wire)
{
    free(wire->sender.waiting);
    free(wire->receiver.waiting);
}

void wire_cut(struct wire_end *end, int change)
{
    end->cuts = end->other->cuts += change;
    deliver(end);
    deliver(end->other);
}

void wire_watch(struct wire_end *end, bool is_idle, struct watch *watch)
{
    const struct wire_end *other = end->other;
    struct socket_sample sample = {.local_port = end->port,
                                   .peer_port = other->port,
                                   .undelivered = other->waiting_bytes > other->arrived_bytes ||
                                                  other->waiting_bytes == other->capacity,
                                   .unread = end->arrived_bytes > 0,
                                   .is_idle = is_idle,
                                   .acked_bytes = other->received_bytes,
                                   .received_bytes = end->received_bytes};
    watch_add(watch, &end->history, &sample);
}

bool wire_readable(const struct wire_end *end)
{
    return end->arrived_bytes > 0 || sees_the_end(end);
}

bool wire_writable(const struct wire_end *end)
{
    return end->other->waiting_bytes < end->other->capacity || sees_the_end(end);
}
