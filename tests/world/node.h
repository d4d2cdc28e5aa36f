/* One simulated rank: the real pipeline, over simulated connections and a device that finishes its
 * work after random delays. */
#pragma once

#include "lib/engine/pipeline/pipeline.h"
#include "wire.h"

enum { MAX_WIRES = 4, MAX_CALLS = 3 };

/* What all ranks of a run share. */
struct scenario {
    uint64_t seed;
    unsigned world;
    uint64_t segment_bytes;
    bool two_way; /* every rank has a link to every other */
    bool packs;   /* some calls may be compressed, so sizes are large enough to hold tiles */
    unsigned calls;
    struct signature signatures[MAX_CALLS];
    struct method methods[MAX_CALLS];
    uint16_t shares[MAX_CALLS][THORRING_MAX_RANKS];
};

struct late_work {
    bool pending;
    struct work work;
};

struct late_device {
    struct device device;
    uint64_t *seed;
    struct late_work *works[2]; /* inbound and outbound, by slot */
};

/* As a thread would, a sender or a receiver sleeps until what it asked for has happened. */
struct sleeper {
    unsigned wants;
    uint64_t generation;
};

struct node {
    struct scenario *scenario;
    unsigned rank;
    struct pipeline pipeline;
    struct late_device device;
    struct wire *wires; /* the connections that this rank has dialed */
    unsigned wire_count;
    struct wire_end **ends; /* this rank's ends of all its connections */
    unsigned end_count;
    struct sleeper *sleepers[2];
    atomic_uint_fast64_t moved_bytes;

    unsigned calls_done;
    bool in_call;
    char *input, *output;
};

void node_open(struct node *node, struct scenario *scenario, unsigned rank);
void node_connect(struct node *node, struct node *peer);
void node_close(struct node *node);
void node_watch(struct node *node, struct watch *watch);

/* An `extra_count` above 0 makes this rank's call differ from the others'. */
void node_begin_call(struct node *node, uint64_t extra_count);
/* Gives the channels and the device a turn. `*busy` is set unless all of them sleep. */
thorring_status node_step(struct node *node, bool *busy, struct error *error);
/* Ends a call that the pipeline has finished. Returns false if its result is wrong. */
bool node_end_call(struct node *node);
