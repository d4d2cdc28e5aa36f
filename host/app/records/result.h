/* One engine's measurements. */
#pragma once

#include "app/tensors/gradient.h"
#include "base/error.h"
#include "base/job.h"
#include "base/sort.h"

#include <jansson.h>

struct lane_record {
    char name[16];
    uint64_t speed_bps;
    uint64_t chosen;
    uint64_t sent_bytes;
};

/* When a rank entered a call and ended each exchange, from the instant that the ranks share. */
struct timeline_record {
    uint32_t count;
    float at_s[2 * THORRING_MAX_RANKS - 1];
};

/* Ranks exchange these as they are laid out here. Traffic is that of the last step. */
struct rank_record {
    char host[72];
    char gpu[68];
    char nccl_variables[640];
    uint32_t device;
    uint32_t path;
    uint32_t lane_count;
    uint64_t hash;
    uint64_t peak_rss_bytes;
    uint64_t sent_chunks;
    uint64_t link_rate_bps;
    uint64_t utc_ns; /* at the shared instant */
    double share;    /* of the elements, in the last step */
    double late_s;   /* in the median step */
    /* These are sums over the timed steps. */
    double in_calls_s, waiting_s, copy_s, add_s;
    uint64_t link_looks, link_busy_looks;
    struct timeline_record timeline;
    int32_t before[EXAMPLE_VALUES];
    int32_t after[EXAMPLE_VALUES];
    struct lane_record lanes[THORRING_MAX_LANES + 1];
};

/* How the last step's largest call was run. */
struct method_record {
    thorring_engine engine;
    bool compressed;
    const char *reason;
};

struct result {
    thorring_engine engine;
    thorring_compress compress;
    struct method_record method;
    int nccl_version;
    const char *nccl_topology;
    const char *dtype;
    thorring_op op;
    uint64_t bytes;
    bool example;
    uint64_t link_rate_bps;
    const char *shaping;
    uint64_t wrong; /* in the worst step */
    uint64_t steps;
    double *step_s;
    unsigned world;
    struct rank_record ranks[THORRING_MAX_RANKS];
};

json_t *timeline_to_json(const struct timeline_record *timeline);
/* NULL for 0. */
json_t *nccl_version_to_json(int version);
/* Sorts `step_s`. */
json_t *result_to_json(struct result *result);
/* A string of at most `bytes`. If it is not UTF-8, as a path may not be, '?' stands for each byte
 * outside ASCII. */
json_t *json_text(const char *text, size_t bytes);
