/* How a job's lanes are held to --link-rate. All its engines are held in the same way. */
#pragma once

#include "app/config/options.h"

/* tbf's bucket. A smaller one cannot hold the kernel's 64 KiB packets at full rate. */
static inline uint64_t shaping_burst_bytes(uint64_t bps)
{
    return max_u64(256 * KIB, bps / 8 / 1000);
}

/* A rank's cap on each lane, or 0. */
uint64_t shaping_rate_of(const struct options *options, unsigned rank);
/* Settles `options->shaping`, or says why the rates cannot be enforced. */
thorring_status shaping_choose(struct options *options, unsigned world, struct error *error);
/* As the report has it, or NULL. */
const char *shaping_name(enum shaping shaping);
