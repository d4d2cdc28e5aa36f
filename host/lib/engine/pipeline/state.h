/* The pipeline's data: flows, their segments, and the channels that carry them. */
#pragma once

#include "lib/common/settings.h"
#include "lib/engine/pipeline/payload.h"
#include "lib/engine/pipeline/slots.h"
#include "lib/engine/pipeline/timeline.h"
#include "lib/schedule/schedule.h"
#include "lib/transport/channel.h"
#include "lib/transport/signature.h"

#include <pthread.h>
#include <stdatomic.h>

/* The index in `sent_bytes` that counts the bytes sent by peer copy. */
enum { PEER_LANE = THORRING_MAX_LANES };
enum { NO_LIMIT = MAX_TRANSFERS };

/* What a step needs before it can do more. */
enum {
    WANT_AGAIN = 1,   /* nothing: it moved something */
    WANT_READ = 2,    /* its channel readable */
    WANT_WRITE = 4,   /* its channel writable */
    WANT_CHANGE = 8,  /* a change in `generation` */
    WANT_DEVICE = 16, /* time to pass, since a device can only be polled */
};

/* How a call is run. Every rank makes the same choice. */
struct method {
    thorring_engine engine; /* ring, direct or star; a broadcast follows the ring */
    const uint16_t *shares; /* for direct and star: each rank's, or NULL if they are equal */
    bool packs;
};

/* A call as the pipeline sees it. */
struct transfer_job {
    uint64_t call;
    struct signature signature;
    struct buffer input;
    struct buffer output; /* the same kind of memory as the input */
    struct device *device;
    bool adds_on_cpu; /* so the device sees the slots at their host address */
    struct method method;
};

enum segment_state {
    SEGMENT_FREE,
    SEGMENT_ON_CHANNEL, /* one channel's thread owns it */
    SEGMENT_ON_DEVICE,
    SEGMENT_ARRIVED,   /* inbound: it waits for the other inputs of its sum */
    SEGMENT_RESTORING, /* outbound: it has left, and the device unpacks it where it lies */
    SEGMENT_READY      /* inbound: finished; outbound: waiting for a channel */
};

/* All that moves one way between this rank and a peer, on the connections that one of them made. */
struct flow {
    unsigned peer;
    bool backward;
    unsigned channels;

    /* The members below describe the current call. Segment n of this flow is in slot
     * `first_slot + n % depth`. */
    const struct transfer *transfers;
    unsigned transfer_count;
    uint64_t segments;
    uint64_t end; /* only segments below this number may be worked on */
    unsigned first_slot;
    unsigned depth;
    unsigned on_device;
};

struct inbound_segment {
    enum segment_state state;
    int host_slot; /* one from the stack, or -1 */
    bool joins;
    struct payload payload;
    struct work work;
    struct reduction sum; /* for a joined sum: the reduction to run once all inputs are in */
    struct packing sum_packing;
};

struct inflow {
    struct flow flow;
    unsigned closed_channels;
    bool first_is_closed;
    atomic_uint_fast64_t admitted;
    uint64_t finished; /* every segment below this is in the output */
    unsigned transfers_done;
    atomic_bool is_awaited;
};

struct receiver {
    struct channel *channel;
    struct inflow *in;
    bool is_first;      /* of its flow */
    struct frame frame; /* may belong to a later call, and then waits here for it */
    size_t frame_bytes;
    struct inbound_segment *segment; /* set once the frame is admitted */
    size_t payload_bytes;
    bool closed;
};

struct outbound_segment {
    enum segment_state state;
    uint64_t number;
    struct frame frame;
    struct payload payload;
    struct work work;
    bool packs_late; /* the CPU has yet to do the work, on the thread that sends it */
};

struct outflow {
    struct flow flow;
    unsigned transfer; /* of the next segment to prepare */
    uint64_t prepared; /* segments put in their slots */
    uint64_t claimed;  /* segments given to a channel */
    uint64_t sent;     /* segments that are finished, in any order */
};

struct sender {
    struct channel *channel;
    struct outflow *out;
    bool is_first;
    struct outbound_segment *segment;
    size_t sent_bytes;
};

/* The peer path, which only the ring has. */
struct credits {
    bool is_granting; /* the left rank writes into our slots */
    struct credit granted;
    size_t unsent_bytes;
    struct credit held;
    struct credit arriving;
    size_t arriving_bytes;
};

struct pipeline {
    /* Set before pipeline_open(). */
    unsigned rank;
    unsigned world;
    uint64_t epoch;
    uint64_t max_segment_bytes;
    struct slots slots;
    atomic_uint_fast64_t *moved_bytes; /* the sign of life that the watchdog reads */
    bool two_way;                      /* results may come back the way that inputs went */

    struct inflow *inflows; /* two for each peer; so are the outflows */
    struct outflow *outflows;
    struct receiver *receivers;
    struct sender *senders;
    unsigned receiver_count;
    unsigned sender_count;

    /* Set by pipeline_begin(), while no thread drives. */
    struct transfer_job job;
    struct schedule schedule;
    uint64_t element_bytes;
    uint64_t stride_bytes;
    uint64_t row_entries;
    bool is_narrow; /* each flow keeps to its first channel */
    unsigned in_count;
    unsigned out_count;
    struct inflow *in[MAX_TRANSFERS]; /* those that the call uses */
    struct outflow *out[MAX_TRANSFERS];

    /* Guards the segments and the flows' counters. Channel I/O and CPU arithmetic run outside. */
    pthread_mutex_t lock;
    struct inbound_segment *inbound; /* indexed by slot; so is `outbound` */
    struct outbound_segment *outbound;
    uint16_t free_slots[MAX_SLOTS]; /* a stack, so that the slot in use stays in cache */
    unsigned free_slot_count;
    struct credits credits;
    struct timeline timeline;

    atomic_uint_fast64_t generation;
    atomic_bool done;
    atomic_int exchanges_done; /* whole chunks received */
    atomic_int waiting_for;
    atomic_uint_fast64_t sent_bytes[THORRING_MAX_LANES + 1];
    atomic_uint_fast64_t sent_chunks;
};

static inline struct inflow *inflow_from(const struct pipeline *pipeline, unsigned peer,
                                         bool backward)
{
    return &pipeline->inflows[2 * peer + backward];
}

static inline struct outflow *outflow_to(const struct pipeline *pipeline, unsigned peer,
                                         bool backward)
{
    return &pipeline->outflows[2 * peer + backward];
}

/* Whether a sender or a receiver has a part in the call. */
static inline bool pipeline_uses(const struct pipeline *pipeline, const struct flow *flow,
                                 bool is_first)
{
    return flow->segments > 0 && (is_first || !pipeline->is_narrow);
}

static inline unsigned slot_of(const struct flow *flow, uint64_t number)
{
    return flow->first_slot + (unsigned)(number % flow->depth);
}

static inline bool has_work(const struct work *work)
{
    return work->copy_bytes > 0 || work->reduction.count > 0;
}

static inline uint64_t segments_before(const struct flow *flow, unsigned transfer)
{
    return transfer < flow->transfer_count ? flow->transfers[transfer].first_segment
                                           : flow->segments;
}
