/* How --link-rate is enforced on a job's lanes. All engines of a job are capped in the same way. */
#pragma once

#include "app/config/options.h"

/* The size of the token bucket for tc's tbf: one millisecond of traffic, but at least 256 KiB. A
 * smaller bucket cannot pass the kernel's 64 KiB packets at the full rate. */
static inline uint64_t shaping_burst_bytes(uint64_t bps)
{
    return max_u64(256 * KIB, bps / 8 / 1000);
}

/* Returns a rank's cap on each lane in bits per second, or 0 for no cap. */
uint64_t shaping_rate_of(const struct options *options, unsigned rank);
/* Returns the value of the report's "shaping" key, or NULL if there is no cap. */
const char *shaping_name(enum shaping shaping);
