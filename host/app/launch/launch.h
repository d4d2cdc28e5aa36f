/* Starts a process for each rank, gives them a job, and collects what comes of it. */
#pragma once

#include "app/config/hosts.h"
#include "app/records/event.h"

struct round {
    thorring_engine engine;
    bool saves;
    const char *arguments[4]; /* that follow the user's, up to the first NULL */
    bool stays;               /* the processes then wait for another round */
    const bool *left_out;     /* by process, or NULL; the others are numbered from 0 */
    bool examines;            /* the ranks do the doctor's probe, and no benchmark */
    bool outlives_ranks;      /* once they have met, the job may go on without some */
    uint64_t failed_step;     /* the furthest in which an earlier attempt at training failed */
};

struct launcher;

/* The first round may put `hosts` in the order of their cables. */
thorring_status launcher_open(struct launcher **launcher, const struct options *options,
                              struct hosts *hosts, struct error *error);
/* Fills `outcome`, which must be all zeros; after an error it has the failure. An interrupt ends
 * the ranks, then this process. */
thorring_status launcher_run(struct launcher *launcher, const struct round *round,
                             struct outcome *outcome, struct error *error);
/* What a process has told in the last round's probe, or NULL. */
json_t *launcher_facts(const struct launcher *launcher, unsigned index);
/* No rank is left running when this returns. */
void launcher_close(struct launcher *launcher);

struct assignment {
    const struct options *options;
    const struct round *round;
    const struct place *place;
    unsigned rank;
    unsigned world;
    const char *rendezvous;
    const char *secret;
};

/* Writes a rank's job to its standard input. */
thorring_status assignment_send(int fd, const struct assignment *assignment, struct error *error);
