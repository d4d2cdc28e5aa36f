/* The options of thorring plan. */
#pragma once

#include "app/config/flags.h"

struct plan_options {
    uint64_t bytes;
    struct number_list hosts;
    uint64_t lanes;
    uint64_t rate_bps;      /* of each lane */
    uint64_t slow_bps;      /* of each lane of the slow link */
    uint64_t checkpoint_ms; /* 0 exactly when mtbf_ms is 0 */
    uint64_t mtbf_ms;
    uint64_t restart_ms;
    const char *from;
    const char *json;
};
