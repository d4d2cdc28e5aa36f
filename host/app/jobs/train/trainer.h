/* One rank's part in training: steps.c takes steps, and trainer.c carries them over failures. */
#pragma once

#include "app/jobs/benchmark.h"
#include "app/jobs/fault_injection.h"
#include "app/jobs/train/checkpoint.h"
#include "app/records/training.h"

/* All that the survivors of a failure have to agree on. Ranks exchange these as they are laid out
 * here. */
struct training_state {
    uint64_t is_ready; /* the rank holds the parameters of `position` */
    struct position position;
    struct history history;
    uint64_t last_tried_step; /* of a save */
    uint64_t save_is_due;     /* by rank 0's clock */
    uint64_t save_ns;         /* what one costs, or 0 */
};

struct trainer {
    struct benchmark_plan *plan;
    const struct options *options;
    struct job job;
    struct fault_injection injection;
    struct clock clock;
    struct gradient parameters;
    struct gradient gradient;
    struct checkpoint_store store;
    uint8_t first_ranks[THORRING_MAX_RANKS];

    struct training_state state;
    bool holds_result; /* the gradient is the complete average for the next step */
    uint64_t resumed_step;
    uint64_t saved_at_ns;

    struct training_summary *summary; /* of this attempt */
    double unproven_s[2];             /* computing and communicating, in the step under way */
    uint64_t since_ns;                /* up to which time has been accounted for */
    uint64_t verdict_ns;              /* of a failure that no step has followed yet */
    uint64_t blameless_shrinks;       /* they drop nobody, so only a limit ends them */
    thorring_comm *retired;
};

/* Fills `outcome` with the summary of this attempt, and after an error with the failure too. */
thorring_status train_rank(struct benchmark_plan *plan, struct outcome *outcome,
                           struct error *error);

/* Both are collective. The first brings a new communicator's ranks to one state. */
thorring_status steps_settle(struct trainer *trainer, struct error *error);
thorring_status steps_take(struct trainer *trainer, struct error *error);
/* 0 where saves go by steps, or are not yet priced. */
uint64_t steps_save_interval_ns(const struct trainer *trainer);

/* The seconds since it was last called. */
static inline double trainer_lap(struct trainer *trainer)
{
    const uint64_t start_ns = trainer->since_ns;
    trainer->since_ns = now_ns();
    return to_seconds(trainer->since_ns - start_ns);
}
