/* The arithmetic of a cluster. A plan is kept as JSON, and the tables are drawn from that. */
#pragma once

#include "base/error.h"

#include <jansson.h>

enum { MAX_HOST_COUNTS = 64 };

struct plan_options {
    uint64_t bytes;
    uint64_t hosts[MAX_HOST_COUNTS];
    size_t host_counts;
    uint64_t lanes;
    uint64_t rate_bps; /* of one lane, as is the next */
    uint64_t slow_bps;
    uint64_t checkpoint_ms; /* this and the next are both 0, or neither is */
    uint64_t mtbf_ms;
    uint64_t restart_ms;
    const char *from;
    const char *json;
};

/* Exits on bad usage. */
void plan_parse_options(int argc, char **argv, struct plan_options *options);
/* With no fits yet. */
json_t *plan_new(const struct plan_options *options);
/* Adds one for each engine and cap in `report`, with its predictions. */
thorring_status plan_add_fits(json_t *plan, const struct plan_options *options,
                              const json_t *report, struct error *error);
void plan_print(const json_t *plan, FILE *stream);
