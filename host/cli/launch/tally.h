/* What the launcher has heard of a round, and the one outcome that it makes of that. */
#pragma once

#include "core/error.h"

#include <jansson.h>

struct account {
    bool reported;
    struct error error;
    json_t *failure; /* its verdict, which may come before its report */
    json_t *facts;
    uint64_t struck_ns; /* when it said that its fault struck, on our clock, or 0 */
};

struct tally {
    thorring_engine engine;
    unsigned reported;
    int best;             /* the rank whose failure is told, or -1 */
    struct error trouble; /* the first that the launcher itself saw */
    json_t *result;
    bool struck;
    double struck_s;   /* when the first fault did */
    double teardown_s; /* the longest from a strike to the end of its victim, or 0 */
    struct account accounts[THORRING_MAX_RANKS];
};

void tally_begin(struct tally *tally, thorring_engine engine);
void tally_close(struct tally *tally);

void tally_take_strike(struct tally *tally, unsigned rank, double at_s);
/* The rank's process has ended, and so its connections have closed. */
void tally_take_end(struct tally *tally, unsigned rank);
void tally_take_facts(struct tally *tally, unsigned rank, json_t *facts);
void tally_take_verdict(struct tally *tally, unsigned rank, json_t *failure);
thorring_status tally_take_outcome(struct tally *tally, unsigned rank, json_t *outcome);

static inline bool tally_has_failed(const struct tally *tally)
{
    return tally->best >= 0 || tally->trouble.status;
}

/* Whether the others have found that this rank will not report. */
bool tally_has_lost(const struct tally *tally, unsigned rank);
/* `*report` is the result, or after an error the failure. */
thorring_status tally_conclude(struct tally *tally, json_t **report, struct error *error);
