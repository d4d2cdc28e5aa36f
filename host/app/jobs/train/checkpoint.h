/* Checkpoints across the hosts. Every function is collective. Each folder gets a whole copy, so any
 * one host can restore the job, at any world size, and a save needs no network. */
#pragma once

#include "app/jobs/job.h"
#include "app/jobs/train/store.h"

/* The last two that count, newest first; a step of 0 stands for none. */
struct history {
    struct manifest kept[2];
};

struct checkpoint_store {
    struct job *job;
    struct gradient *parameters;
    struct store folder;
    uint64_t identity; /* of the folder, once it is open */
    bool writes;       /* of the ranks that share a folder, only the first */
};

thorring_status checkpoint_prepare(struct checkpoint_store *store, struct error *error);
/* Loads the newest that verifies on any host, and saves it again where it is lacking. */
thorring_status checkpoint_restore(struct checkpoint_store *store, struct history *history,
                                   struct error *error);
/* If a host cannot write it, the job is told so in `error` with `job->all_know`, and the earlier
 * ones are untouched. */
thorring_status checkpoint_save(struct checkpoint_store *store, const struct position *position,
                                struct history *history, struct error *error);
