/* The kernel's settings and counters for a call's sockets: backlog, pacing and busy time. */
#pragma once

#include "lib/engine/engine.h"
#include "lib/engine/pipeline/tuner.h"

/* A socket that hoarded segments would leave the other lanes idle at the end of a call. */
void traffic_limit_backlog(const struct pipeline *pipeline, uint64_t bytes);
/* Holds every lane to the ranks' link rates, if they have any. */
thorring_status traffic_pace(const struct engine_context *context, const struct pipeline *pipeline,
                             const struct method *method, enum cabling cabling,
                             struct error *error);
/* Adds, for the two flows to each peer, `sign` times their busy time so far. */
void traffic_count_busy(const struct pipeline *pipeline, int64_t (*busy_us)[2], int sign);
/* Collective. */
thorring_status traffic_find_cabling(struct engine_context *context, enum cabling *cabling,
                                     struct error *error);
