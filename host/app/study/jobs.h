/* Decides which jobs each part of a study runs, and how long the part may take. */
#pragma once

#include "app/config/study_options.h"

struct study_job {
    char subject[64];  /* how a problem names this job */
    char command[512]; /* a command of this program and its flags, with spaces between them */
};

/* Jobs that run in turn, until one cannot finish. */
struct series {
    struct study_job jobs[16];
    size_t count;
};

struct job_list {
    struct series series[5];
    size_t count;
    double limit_s;
};

/* Uses the results of the earlier parts. Adds a problem to the part for what it must leave out. */
void list_jobs(struct study *study, const struct study_options *options, enum part_id id,
               struct job_list *list);
