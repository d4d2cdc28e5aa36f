/* One rank's times over the timed steps, on a clock that all ranks share. */
#pragma once

#include "app/jobs/job.h"
#include "app/records/measurements.h"

#include <stdatomic.h>

struct clock {
    atomic_uint_fast64_t origin_ns; /* the shared instant; 0 before the first timed step */
    double age_s;                   /* of that, in steps' time */
    uint64_t entered_ns;            /* the step in hand */
    uint64_t largest_bytes;
    uint64_t steps;
    double *late_s; /* in each step, behind the median rank */
};

/* Collective. The instant is taken again when clocks may have drifted, or if `afresh`. */
thorring_status clock_begin_step(struct clock *clock, struct job *job, bool afresh,
                                 struct rank_measurements *record, struct error *error);
/* After each of the step's calls. The timeline is that of the largest. */
void clock_add_call(struct clock *clock, thorring_comm *comm, uint64_t bytes,
                    struct rank_measurements *record);
/* Collective. `*slowest_s` is the step's time. With no `record` the step is a warm-up. */
thorring_status clock_end_step(struct clock *clock, struct job *job, uint64_t elapsed_ns,
                               struct rank_measurements *record, double *slowest_s,
                               struct error *error);

double clock_seconds(struct clock *clock, uint64_t ns);
void clock_draw_timeline(struct clock *clock, const thorring_timing *timing,
                         struct fixed_timeline *timeline);
