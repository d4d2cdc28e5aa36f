/* All that a rank tells the others about itself. Each heartbeat replaces the one before, so any of
 * them may be lost, repeated or passed on by a third rank. */
#pragma once

#include "lib/common/signature.h"
#include "lib/transport/watch.h"

enum { NO_RANK = -1, RECENT_CALLS = 4 };

struct rank_set {
    uint64_t words[THORRING_MAX_RANKS / 64];
};

static inline bool set_has(const struct rank_set *set, unsigned rank)
{
    return set->words[rank / 64] >> rank % 64 & 1;
}

static inline void set_add(struct rank_set *set, unsigned rank)
{
    set->words[rank / 64] |= UINT64_C(1) << rank % 64;
}

unsigned set_count(const struct rank_set *set);

/* Calls are numbered from 1, which is the communicator's own set-up. */
struct progress {
    uint64_t entered;
    uint64_t finished;
    uint64_t moved_bytes;
    uint64_t shares_sent; /* of exchanges on the control connections */
    uint64_t shares_taken;
    uint64_t payload_call;  /* the last that an engine ran */
    int32_t exchanges_done; /* in that call; -1 for NCCL */
    int32_t waiting_for;
    struct signature recent[RECENT_CALLS]; /* call n is at n % RECENT_CALLS */
};

static inline bool in_call(const struct progress *progress)
{
    return progress->entered > progress->finished;
}

/* A candidate for the verdict. Its kind is in `error`, whose rank is the start of a link. */
struct finding {
    uint64_t call;
    struct rank_set culprits;
    int64_t link_to;
    struct error error;
};

enum {
    IS_STALLED = 1,     /* in a call, it has neither moved bytes nor waited for them */
    IS_CONNECTING = 2,  /* inside NCCL's set-up, which has a deadline of its own */
    IS_LEAVING = 4,     /* it will make no more calls */
    IS_GONE = 8,        /* this heartbeat is its last */
    HAS_VERDICT = 16,   /* `finding` is what it reports */
    HAS_MAJORITY = 32,  /* and that is agreed */
    HAS_LOOKED = 64,    /* the job has stood still for long enough that all its evidence is in */
    IS_UNPLUGGED = 128, /* it waits in vain for data, and one of its lanes has lost its carrier */
    IS_LOSING = 256,    /* on NCCL, some of what it sends is lost on the way */
};

/* It travels as it is laid out here, without the zeros at its end. */
struct heartbeat {
    uint64_t number;
    uint32_t rank;
    uint32_t flags;
    struct progress progress;
    struct rank_set hears;  /* lately, on its own connections */
    struct rank_set closed; /* with no goodbye */
    uint64_t promised;      /* ballots */
    uint64_t accepted;
    struct socket_evidence sockets;
    struct error trouble;   /* what went wrong on this rank */
    struct finding finding; /* the one accepted */
};

size_t heartbeat_bytes(const struct heartbeat *heartbeat);
/* False unless every rank and count in it is safe to use. */
bool heartbeat_decode(const void *data, size_t bytes, unsigned world, struct heartbeat *heartbeat);
