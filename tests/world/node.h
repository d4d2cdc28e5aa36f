/* One simulated rank: the real pipeline, over wires and a device that works late. */
#pragma once

#include "lib/engine/pipeline/pipeline.h"
#include "wire.h"

enum { MOST_WIRES = 4, MOST_CALLS = 3 };

/* What all ranks of a run share. */
struct scenario {
    uint64_t seed;
    unsigned world;
    uint64_t segment_bytes;
    bool two_way; /* every rank has a link to every other */
    bool packs;   /* some calls may, so everything is large enough to hold tiles */
    unsigned calls;
    struct signature signatures[MOST_CALLS];
    struct method methods[MOST_CALLS];
    uint16_t shares[MOST_CALLS][THORRING_MAX_RANKS];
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
    struct wire *wires; /* that it has dialed */
    unsigned wire_count;
    struct wire_end **ends; /* all that it holds */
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

/* With `extra_count` above 0 it disagrees with the others. */
void node_begin_call(struct node *node, uint64_t extra_count);
/* Gives the channels and the device a turn. `*busy` is set unless all of them sleep. */
thorring_status node_step(struct node *node, bool *busy, struct error *error);
/* Ends a call that the pipeline has finished. False if its result is wrong. */
bool node_end_call(struct node *node);
