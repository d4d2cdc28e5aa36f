/* Chooses how each call is run, and learns from the large calls. Every rank's tuner gets the same
 * readings, so all make the same choice without communicating further. */
#pragma once

#include "lib/engine/pipeline/pipeline.h"

enum { SIZE_CLASSES = 8 };

enum cabling {
    CABLING_RING,   /* only neighbours are well connected */
    CABLING_SWITCH, /* a rank's peers share its lanes */
    CABLING_MESH    /* each peer has lanes of its own */
};

/* The times with and without compression, for calls of one type and a similar size. */
struct compression_times {
    uint64_t calls;
    double ns_per_byte[2]; /* without and with; 0 until it is known */
};

struct tuner {
    const struct settings *settings;
    enum cabling cabling;
    bool has_left_ring;
    bool is_uneven;
    uint16_t shares[THORRING_MAX_RANKS];
    uint64_t watched_ns; /* the total time of the calls since the links were last judged */
    struct compression_times compression[THORRING_I32 + 1][SIZE_CLASSES];
};

static inline size_t reading_bytes(unsigned world)
{
    return (1 + (size_t)world) * sizeof(uint32_t);
}

/* Sets `*reason` to a constant string, or to NULL if the tuner did not choose the engine. */
struct method tuner_choose(const struct tuner *tuner, const struct signature *call,
                           const char **reason);
bool tuner_wants_readings(const struct tuner *tuner, const struct signature *call);
/* `readings` holds each rank's struct tuner_reading. Returns true if the busy times must be
 * reset. */
bool tuner_learn(struct tuner *tuner, const struct signature *call, const struct method *method,
                 const uint32_t *readings);

/* A rank's share of the elements, from 0 to 1. */
double share_of(const struct method *method, unsigned world, unsigned rank);
