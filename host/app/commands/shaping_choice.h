/* Chooses how a job's --link-rate is enforced. */
#pragma once

#include "app/config/options.h"

/* Sets `options->job.caps.shaping`, or fails with the reason why the caps cannot be enforced. */
thorring_status shaping_choose(struct options *options, unsigned world, struct error *error);
/* For a job whose engines pace themselves: why the kernel does not enforce its caps. */
const char *why_not_kernel_shaping(const struct options *options);
