/* A reliable byte stream that never blocks: a TCP socket, or a test's simulation of one. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

struct channel;
/* Both return the number of bytes moved, 0 if they would block, or a negated errno. The end of the
 * stream is -EPIPE. */
struct channel_ops {
    ssize_t (*send)(struct channel *channel, struct iovec *parts, size_t count);
    ssize_t (*receive)(struct channel *channel, struct iovec *parts, size_t count);
};

struct channel {
    const struct channel_ops *ops;
    int fd;
    unsigned lane; /* an index into this rank's lanes */
};

extern const struct channel_ops tcp_channel_ops;
