/* What the launcher has heard of a round, and the one outcome that it makes of that. */
#pragma once

#include "base/error.h"

#include <jansson.h>

struct account {
    bool reported;
    struct error error;
    json_t *failure; /* its verdict, which may come before its report */
    json_t *facts;
    uint64_t struck_ns; /* when it said that its fault struck, on our clock, or 0 */
};

struct results {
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

void results_begin(struct results *results, thorring_engine engine);
void results_close(struct results *results);

void results_take_injection(struct results *results, unsigned rank, double at_s);
/* The rank's process has ended, and so its connections have closed. */
void results_take_end(struct results *results, unsigned rank);
void results_take_facts(struct results *results, unsigned rank, json_t *facts);
void results_take_verdict(struct results *results, unsigned rank, json_t *failure);
thorring_status results_take_outcome(struct results *results, unsigned rank, json_t *outcome);

static inline bool results_has_failed(const struct results *results)
{
    return results->best >= 0 || results->trouble.status;
}

/* Whether the others have found that this rank will not report. */
bool results_has_lost(const struct results *results, unsigned rank);
/* `*report` is the result, or after an error the failure. */
thorring_status results_conclude(struct results *results, json_t **report, struct error *error);
