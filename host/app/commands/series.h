/* What run, sweep and train share: jobs in turn, into one report. */
#pragma once

#include "app/launch/launch.h"
#include "app/render/target.h"

struct series {
    struct options options;
    struct hosts hosts;
    unsigned world;
    struct report_target target;
    json_t *report;
    json_t *failure;
    const char *arguments[2]; /* that tell the ranks what has changed in `options` */
    thorring_status (*on_result)(struct series *series, const json_t *result, struct error *error);
    bool wrong;
    bool stuck;           /* a thread of this process is left inside NCCL or the driver */
    struct error no_nccl; /* why NCCL cannot run, once that is known */
    struct error missed;  /* an engine that was named could not run */
};

thorring_status series_open(struct series *series, struct error *error);
/* One job: as one of its ranks, or as its launcher. After an error `*result` is the failure. */
thorring_status series_run_round(struct series *series, const struct round *round, json_t **result,
                                 struct error *error);
/* Each engine at one size and link rate. One that is unavailable does not keep the others from
 * running. */
thorring_status series_run_engines(struct series *series, struct error *error);
/* Prints and saves the report of a series that came to `status`, and gives the exit status. */
int series_close(struct series *series, thorring_status status, struct error *error,
                 void (*print)(const json_t *report, FILE *stream));
