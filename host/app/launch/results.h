/* Collects what the ranks report in a round, and makes one outcome of it. */
#pragma once

#include "app/records/event.h"

/* What one rank has sent. */
struct rank_report {
    bool reported; /* its job has ended */
    struct error error;
    struct outcome outcome; /* of a failed job; the failure may come before the job's end */
    json_t *facts;
    uint64_t injected_ns; /* when it said that it injected its fault, on our clock, or 0 */
};

struct results {
    thorring_engine engine;
    unsigned reported;
    int best;               /* the rank with the most useful account of a failure, or -1 */
    struct error own_error; /* the first error that the launcher itself saw */
    bool has_product;
    struct outcome product;       /* from the first rank that sent a result or a summary */
    struct maybe_real injected_s; /* when the first fault was injected, on the ranks' clock */
    double teardown_s; /* the longest time from an injection to its victim's exit, or 0 */
    struct rank_report ranks[THORRING_MAX_RANKS];
};

void results_begin(struct results *results, thorring_engine engine);
void results_close(struct results *results);

void results_take_injection(struct results *results, unsigned rank, double at_s);
/* The rank's process has ended, and so its connections have closed. */
void results_take_exit(struct results *results, unsigned rank);
void results_take_facts(struct results *results, unsigned rank, json_t *facts);
/* These two move what they keep out of their last argument. */
void results_take_verdict(struct results *results, unsigned rank, struct failure **failure);
void results_take_end(struct results *results, unsigned rank, struct job_end *end);

static inline bool results_has_failed(const struct results *results)
{
    return results->best >= 0 || results->own_error.status;
}

/* Whether the other ranks have found this rank unresponsive, so that it will not report. */
bool results_has_lost(const struct results *results, unsigned rank);
/* For a round that has failed: returns its error, and puts its failure in `outcome`. */
thorring_status results_explain_failure(struct results *results, struct outcome *outcome,
                                        struct error *error);
