/* What the monitor knows about every rank. monitor.c updates it; diagnosis.c, ballot.c and
 * verdict_text.c draw their conclusions from it. */
#pragma once

#include "lib/bootstrap/roster.h"
#include "lib/health/heartbeat.h"

struct watched_rank {
    struct heartbeat said;
    uint64_t said_ns;        /* when that came, by any route; 0 before the first */
    uint64_t direct_ns;      /* when its own connection last brought anything */
    uint64_t local_error_ns; /* when its trouble became known here */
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

uint64_t monitor_beat_ns(const struct monitor *monitor);
uint64_t monitor_silence_ns(const struct monitor *monitor, unsigned rank);
/* Whether what a rank last said can be taken as still true. */
bool monitor_is_fresh(const struct monitor *monitor, unsigned rank);
/* Set-up has deadlines of its own that explain more, so ours comes after them. */
uint64_t monitor_patience_ns(const struct monitor *monitor, uint64_t call);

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
