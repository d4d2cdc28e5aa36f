/* The summary of a training job, or of one attempt at it. An attempt ends at a restart. */
#pragma once

#include "app/records/failure.h"

/* How the time was spent. STARTING is whatever no attempt accounts for. */
enum activity { COMPUTING, COMMUNICATING, SAVING, DETECTING, REPEATING, STARTING, ACTIVITIES };

struct training_time {
    double seconds[ACTIVITIES];
    double total_s;
    double lost; /* the fraction spent on neither computing nor communicating */
};

struct trained_rank {
    unsigned rank;
    unsigned first_rank; /* its rank before any shrink */
    char host[HOST_NAME_BYTES];
    char params_hash[17];
};

/* Known only once the job has reached its last step. */
struct trained_model {
    thorring_engine engine;
    thorring_device device;
    char dtype[8];
    uint64_t bytes;
    uint64_t steps;
    uint64_t resumed_step;
    struct maybe_real first_loss;
    LIST(struct trained_rank) ranks;
};

struct training_summary {
    char params_hash[17]; /* empty unless the job has reached its last step */
    struct maybe_real loss;
    uint64_t restarts;
    uint64_t shrinks;
    uint64_t checkpoints;
    struct training_time time;
    LIST(struct failure) failures; /* those that the job recovered from */
    double checkpoint_interval_s;
    struct trained_model model;
};

extern const struct field TRAINING_FIELDS[];

/* Adds an attempt to the whole job's summary, taking over the attempt's lists. */
void training_add_attempt(struct training_summary *whole, struct training_summary *attempt);
/* Whether every rank ended with the same parameters. */
bool training_ranks_agree(const struct training_summary *summary);
void training_set_total_time(struct training_time *time, double total_s);
