/* Watches every rank, and ends in the verdict that they share. It is a state machine that is handed
 * the time and a way to send, so a test can run a whole job from a seed.
 *
 * Evidence travels in heartbeats (monitor.c), every rank draws its finding from it (diagnosis.c),
 * and a majority fixes one finding as the verdict (ballot.c). */
#pragma once

#include "lib/bootstrap/roster.h"
#include "lib/health/heartbeat.h"

/* What an engine shows of itself. */
struct observation {
    uint64_t pulse; /* rises while it waits for the network, as a healthy one that is stuck does */
    int exchanges_done;
    int waiting_for;
    bool connecting;
    bool unplugged;
    bool losing;
};

struct watched_rank {
    struct heartbeat said;
    uint64_t said_ns;    /* when that came, by any route; 0 before the first */
    uint64_t direct_ns;  /* when its own connection last brought anything */
    uint64_t trouble_ns; /* when its trouble became known here */
    uint64_t activity;
};

struct monitor {
    const struct settings *settings;
    const struct roster *roster;
    /* May drop a heartbeat that is not `urgent`. */
    void (*send)(void *context, unsigned rank, const struct heartbeat *heartbeat, size_t bytes,
                 bool urgent);
    void *context;

    /* All other times are on this clock, which hardly runs while this process is frozen. */
    uint64_t now_ns;
    uint64_t real_ns;
    uint64_t started_ns;
    uint64_t thawed_ns;
    uint64_t next_beat_ns;
    uint64_t next_speech_ns;
    uint64_t changed_ns; /* when any rank last made progress */
    uint64_t call;       /* the earliest that some rank waits in, or 0 */
    uint64_t call_ns;
    uint64_t pulse;
    uint64_t pulse_ns;
    uint64_t suspected_ns; /* since when there has been a finding */
    uint64_t ballot_ns;    /* when the ballot last moved */

    bool has_news;   /* to judge */
    bool must_speak; /* before the next beat is due */
    bool some_leave; /* so the end of each call is news */
    uint64_t told_finished;
    struct watched_rank *ranks;
    struct heartbeat *own;
};

/* The caller sets the first four fields. False if there is no memory. */
bool monitor_open(struct monitor *monitor, uint64_t real_ns);
void monitor_close(struct monitor *monitor);

void monitor_enter(struct monitor *monitor, const struct signature *signature);
void monitor_leave(struct monitor *monitor);
/* Only the first counts. */
void monitor_report_trouble(struct monitor *monitor, const struct error *trouble);
/* No more calls will be made; monitor_may_go() then says when no rank needs this one any more. */
void monitor_begin_leaving(struct monitor *monitor);
bool monitor_may_go(const struct monitor *monitor);
void monitor_say_goodbye(struct monitor *monitor);

/* Each turn begins with the time, then has what came, and an observation if a beat is due. */
void monitor_set_time(struct monitor *monitor, uint64_t real_ns);
void monitor_hear(struct monitor *monitor, unsigned from);
/* False if the message makes no sense. */
bool monitor_receive(struct monitor *monitor, unsigned from, const void *data, size_t bytes);
void monitor_lose_connection(struct monitor *monitor, unsigned rank);
bool monitor_beat_is_due(const struct monitor *monitor);
void monitor_observe(struct monitor *monitor, const struct observation *observation,
                     uint64_t moved_bytes, const struct socket_evidence *sockets);
/* Ends the turn. True once there is a verdict. */
bool monitor_advance(struct monitor *monitor);
void monitor_verdict(const struct monitor *monitor, struct error *error, thorring_verdict *verdict);

/* The rest is for diagnosis.c and ballot.c. */
uint64_t monitor_beat_ns(const struct monitor *monitor);
uint64_t monitor_silence_ns(const struct monitor *monitor, unsigned rank);
/* Whether what a rank last said can be taken as still true. */
bool monitor_is_fresh(const struct monitor *monitor, unsigned rank);
/* Set-up has deadlines of its own that explain more, so ours comes after them. */
uint64_t monitor_patience_ns(const struct monitor *monitor, uint64_t call);

/* False while the evidence shows no failure. */
bool diagnose(const struct monitor *monitor, struct finding *finding);
/* `found` may be NULL. Sets HAS_VERDICT when it is over. */
void ballot_advance(struct monitor *monitor, const struct finding *found);

static inline const struct heartbeat *said_by(const struct monitor *monitor, unsigned rank)
{
    return &monitor->ranks[rank].said;
}

static inline bool is_gone(const struct monitor *monitor, unsigned rank)
{
    return said_by(monitor, rank)->flags & IS_GONE;
}

#define FOR_EACH_RANK(rank, monitor) \
    for (unsigned(rank) = 0; (rank) < (monitor)->settings->world; (rank)++)
