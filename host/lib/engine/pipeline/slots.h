/* The fixed pools that segments pass through. Each call cuts them up for its own segment size. */
#pragma once

#include "lib/device/device.h"

/* The lengths of this many tiles (64 GiB) can be stored. A larger call is not compressed. */
#define MAX_PARKED_TILES (UINT64_C(1) << 24)

struct slots {
    uint64_t bytes;         /* of each pool */
    unsigned count;         /* the most slots that a pool is cut into */
    uint64_t parked_tiles;  /* 0 without compression */
    struct buffer inbound;  /* host memory that sockets fill */
    struct buffer outbound; /* host memory that the device fills for sockets */
    struct buffer lengths;  /* of packed tiles: in each pool, then in the output */
    char *on_gpu;           /* where inbound segments are staged, or written by the left rank */
    char *on_right_gpu;     /* the right-hand rank's `on_gpu`, on the peer path */
};

/* A slot has PACK_BYTES to spare, so that its segment can be aligned like the destination. */
static inline uint64_t slot_stride_bytes(uint64_t segment_bytes)
{
    return divide_up(segment_bytes + PACK_BYTES, 256) * 256;
}

/* With a flow to every peer, segments shrink so that each flow still has many in flight. */
static inline uint64_t direct_segment_bytes(uint64_t segment_bytes, unsigned world)
{
    const uint64_t step_bytes = 32 * KIB;
    uint64_t steps = segment_bytes / max_u64(world - 1, 1) / step_bytes;
    return min_u64(segment_bytes, max_u64(steps, 1) * step_bytes);
}

static inline struct slots slots_measure(uint64_t segment_bytes, unsigned world, bool two_way)
{
    const uint64_t flows = two_way ? 2 * (world - 1) : 0;
    return (struct slots){
        max_u64(32 * slot_stride_bytes(segment_bytes),
                2 * flows * slot_stride_bytes(direct_segment_bytes(segment_bytes, world))),
        (unsigned)min_u64(max_u64(128, 64 * flows), MAX_SLOTS)};
}

/* For one pool: a flag for each slot, and a length for each tile. */
static inline uint64_t slots_row_entries(const struct slots *slots)
{
    return slots->bytes / TILE_BYTES + slots->count;
}

static inline uint64_t slots_lengths_bytes(const struct slots *slots)
{
    return (2 * slots_row_entries(slots) + slots->parked_tiles) * sizeof(uint16_t);
}
