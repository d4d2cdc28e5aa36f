/* A whole job in one thread: the real pipeline and the real monitor on every rank, over simulated
 * wires, a simulated control network and a simulated clock. */
#pragma once

#include "lib/health/monitor.h"
#include "node.h"

#define TIMEOUT_NS SECOND
#define ARRIVAL_TIMEOUT_NS (3 * SECOND)

enum mishap {
    NO_MISHAP,
    /* These must pass unnoticed. */
    PAUSE,
    LATE,
    /* These need a verdict, if the job still depends on the rank. */
    ABORT,
    KILL,
    STOP,
    HANG,
    SKIP,
    DISAGREE,
    CUT,
    CUT_WITH_CONTROL,
    ISOLATE,
    MISHAPS
};

struct letter;

struct actor {
    struct node node;
    struct world *world;
    struct settings settings;
    struct monitor monitor;
    struct watch watch;
    uint64_t pulse;
    struct letter *inbox;
    struct letter **inbox_end;
    uint64_t next_letter_ns;

    enum mishap mishap;
    unsigned mishap_call;
    uint64_t turns_to_mishap;
    uint64_t struck_ns; /* 0 until then */
    uint64_t lasts_ns;
    bool recovered;

    bool ended;
    thorring_verdict verdict;
};

struct world {
    struct scenario scenario;
    uint64_t now_ns;
    uint64_t most_delay_ns;
    struct roster *roster;
    struct actor *actors;
};

static inline bool suffers(const struct actor *actor, enum mishap mishap)
{
    return actor->mishap == mishap && actor->struck_ns && !actor->recovered;
}

/* The control network. A letter with no heartbeat is the end of a connection. */
void post_send(void *actor, unsigned rank, const struct heartbeat *heartbeat, size_t bytes,
               bool urgent);
/* False if a heartbeat was refused. */
bool post_deliver(struct actor *actor);
void post_discard(struct actor *actor);
bool post_is_cut(const struct world *world, unsigned from, unsigned to);

/* Whether the run ended in right sums, or in verdicts that are true, shared and on time. */
thorring_status referee(const struct world *world, struct error *error);
