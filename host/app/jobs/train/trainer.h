/* One rank's part in training. steps.c takes the steps, and trainer.c recovers from failures. */
#pragma once

#include "app/jobs/fault_injection.h"
#include "app/jobs/task.h"
#include "app/jobs/train/checkpoint.h"
#include "app/records/event.h"

/* The state on which the survivors of a failure must agree. Ranks exchange it as raw bytes. */
struct training_state {
    uint64_t is_ready; /* the rank holds the parameters of `position` */
    struct position position;
    struct history history;
    uint64_t last_tried_step; /* the last step after which a save was tried */
    uint64_t save_is_due;     /* by rank 0's clock */
    uint64_t save_ns;         /* the average time of a save, or 0 before the first */
};

struct trainer {
    struct task *task;
    const struct job_options *options;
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
    double pending_s[2]; /* computing and communicating in a step that is not yet complete */
    uint64_t since_ns;   /* the time up to this instant is already in the summary */
    uint64_t verdict_ns; /* when the last failure was known, until training resumes; else 0 */
    uint64_t shrinks_without_culprit; /* these remove no rank, so they need a limit */
    thorring_comm *retired;           /* the communicator from before the last shrink, or NULL */
};

/* Fills `outcome` with the summary of this attempt, and after an error with the failure too. */
thorring_status train_rank(struct task *task, struct outcome *outcome, struct error *error);

/* Both are collective. steps_synchronize() brings the ranks of a new communicator to one state. */
thorring_status steps_synchronize(struct trainer *trainer, struct error *error);
thorring_status steps_take(struct trainer *trainer, struct error *error);
/* Returns 0 if saves are counted in steps, or if the time of a save is not known yet. */
uint64_t steps_save_interval_ns(const struct trainer *trainer);

/* Returns the seconds since its last call. */
static inline double trainer_lap(struct trainer *trainer)
{
    const uint64_t start_ns = trainer->since_ns;
    trainer->since_ns = now_ns();
    return to_seconds(trainer->since_ns - start_ns);
}
