/* Chooses how each call is run, and learns from the large ones. Every rank's tuner is given the
 * same readings, so all choose alike without a further word. */
#pragma once

#include "lib/engine/pipeline/pipeline.h"

enum { SIZE_CLASSES = 8 };

enum cabling {
    CABLING_RING,   /* only neighbours are well connected */
    CABLING_SWITCH, /* a rank's peers share its lanes */
    CABLING_MESH    /* each peer has lanes of its own */
};

/* Compression against none, for calls of one type and much the same size. */
struct contest {
    uint64_t calls;
    double ns_per_byte[2]; /* without and with; 0 until it is known */
};

struct tuner {
    const struct settings *settings;
    enum cabling cabling;
    bool has_left_ring;
    bool is_uneven;
    uint16_t shares[THORRING_MAX_RANKS];
    uint64_t watched_ns; /* in the calls that the next judgement of the links will cover */
    struct contest contests[THORRING_I32 + 1][SIZE_CLASSES];
};

static inline size_t reading_bytes(unsigned world)
{
    return (1 + (size_t)world) * sizeof(uint32_t);
}

/* `*reason` is a constant, or NULL where the engine was not left to the tuner. */
struct method tuner_choose(const struct tuner *tuner, const struct signature *call,
                           const char **reason);
bool tuner_is_curious(const struct tuner *tuner, const struct signature *call);
/* `readings` has each rank's in turn. True if the busy times start afresh. */
bool tuner_learn(struct tuner *tuner, const struct signature *call, const struct method *method,
                 const uint32_t *readings);

/* A rank's share of the elements, from 0 to 1. */
double share_of(const struct method *method, unsigned world, unsigned rank);
