#include "app/jobs/probe/stream.h"

#include "base/thread.h"

#include <linux/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#define CONNECT_NS (1500 * MS)
/* Slow start and a shaper's burst are over by then. */
#define WARM_UP_NS (100 * MS)
#define MEASURE_NS (200 * MS)
#define PIECE_BYTES (256 * KIB)

enum { EPOCH = 1 };

struct source {
    int fd;
    uint64_t end_ns;
};

static void *discard(void *argument)
{
    struct pollfd readable = {*(int *)argument, POLLIN, 0};
    char *piece = malloc(PIECE_BYTES);
    free(argument);
    for (ssize_t count = 0; piece && count >= 0;) {
        count = socket_receive(readable.fd, piece, PIECE_BYTES);
        if (count == 0)
            poll_for(&readable, 1, SECOND);
    }
    free(piece);
    close(readable.fd);
    return NULL;
}

static void start_discarding(int fd)
{
    int *argument = malloc(sizeof fd);
    struct error ignored;
    pthread_t thread;
    if (argument)
        *argument = fd;
    if (argument && !thread_start(&thread, "thorring-sink", discard, argument, &ignored)) {
        pthread_detach(thread);
    } else {
        free(argument);
        close(fd);
    }
}

static void *admit(void *argument)
{
    struct sink *sink = argument;
    struct error ignored;
    while (!atomic_load(&sink->stopping) &&
           !listener_wait(&sink->listener, (struct waiting){0}, now_ns() + 50 * MS, &ignored))
        for (struct admission caller; listener_take(&sink->listener, PURPOSE_DATA, EPOCH, &caller);)
            start_discarding(caller.fd);
    return NULL;
}

thorring_status sink_open(struct sink *sink, const struct settings *settings,
                          const struct interfaces *ours, struct error *error)
{
    listener_init(&sink->listener, settings);
    if (!listener_listen(&sink->listener, INADDR_ANY, &sink->port, "", true))
        return FAIL_ERRNO(error, "cannot listen for the other hosts");
    for (unsigned i = 0; i < ours->count; i++)
        if (!address_is_loopback(ours->list[i].address))
            listener_listen(&sink->listener, INADDR_ANY, &sink->port, ours->list[i].name, true);
    TRY(thread_start(&sink->thread, "thorring-gate", admit, sink, error));
    sink->running = true;
    return THORRING_OK;
}

void sink_close(struct sink *sink)
{
    atomic_store(&sink->stopping, true);
    if (sink->running)
        pthread_join(sink->thread, NULL);
    listener_close(&sink->listener);
}

void stream_call(struct handshake *call, const struct settings *settings, const struct route *route,
                 unsigned peer)
{
    handshake_call(call, settings, route,
                   (struct claim){EPOCH, PURPOSE_DATA, (uint16_t)settings->rank, (uint16_t)peer});
}

void stream_await(struct handshake *calls, size_t count)
{
    static struct listener none;
    struct error ignored;
    uint64_t deadline_ns = now_ns() + CONNECT_NS;
    for (size_t i = 0; i < count; i++)
        while (handshake_pending(&calls[i]) && now_ns() < deadline_ns)
            listener_wait(&none, (struct waiting){calls, count}, deadline_ns, &ignored);
}

static void *fill(void *argument)
{
    static char piece[PIECE_BYTES];
    const struct source *source = argument;
    struct pollfd writable = {source->fd, POLLOUT, 0};
    for (ssize_t count = 0; count >= 0 && now_ns() < source->end_ns;) {
        count = socket_send(source->fd, piece, sizeof piece);
        if (count == 0)
            poll_until(&writable, 1, source->end_ns);
    }
    return NULL;
}

/* Its `rate_bps` holds the bits delivered so far. */
static struct traffic read_counters(const struct source *sources)
{
    struct traffic total = {0};
    for (unsigned i = 0; i < STREAMS_A_LINK; i++) {
        struct tcp_info tcp = {0};
        getsockopt(sources[i].fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){sizeof tcp});
        total.rate_bps += 8 * (double)tcp.tcpi_bytes_acked;
        total.segments += tcp.tcpi_segs_out;
        total.retransmits += tcp.tcpi_total_retrans;
    }
    return total;
}

struct traffic stream_measure(struct handshake *calls)
{
    struct source sources[STREAMS_A_LINK];
    pthread_t threads[STREAMS_A_LINK];
    bool started[STREAMS_A_LINK];
    struct error ignored;
    uint64_t end_ns = now_ns() + WARM_UP_NS + MEASURE_NS;
    for (unsigned i = 0; i < STREAMS_A_LINK; i++) {
        sources[i] = (struct source){handshake_commit(&calls[i], (struct commitment){0}), end_ns};
        socket_avoid_pacing(sources[i].fd);
        started[i] = !thread_start(&threads[i], "thorring-fill", fill, &sources[i], &ignored);
    }
    poll_for(NULL, 0, WARM_UP_NS);
    uint64_t start_ns = now_ns();
    struct traffic before = read_counters(sources);
    poll_until(NULL, 0, end_ns);
    struct traffic after = read_counters(sources);
    double seconds = to_seconds(now_ns() - start_ns);
    for (unsigned i = 0; i < STREAMS_A_LINK; i++) {
        if (started[i])
            pthread_join(threads[i], NULL);
        /* A reset, so that what is still queued does not slow the next measurement. */
        setsockopt(sources[i].fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
        close_fd(&sources[i].fd);
    }
    return (struct traffic){(after.rate_bps - before.rate_bps) / seconds,
                            after.segments - before.segments,
                            after.retransmits - before.retransmits};
}
