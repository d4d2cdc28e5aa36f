#include "app/config/shaping.h"

uint64_t shaping_rate_of(const struct options *options, unsigned rank)
{
    return options->ranks_named[rank] ? options->rank_rates_bps[rank] : options->link_rate_bps;
}

const char *shaping_name(enum shaping shaping)
{
    return shaping == SHAPING_NONE ? NULL : shaping == SHAPING_PACING ? "pacing" : "kernel";
}
