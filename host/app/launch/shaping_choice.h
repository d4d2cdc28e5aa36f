/* Chooses how a job's --link-rate is enforced. The choice depends on whether this machine can make
 * a private network, which is why it is made here and not in config/. */
#pragma once

#include "app/config/shaping.h"

/* Sets `options->shaping`, or fails with the reason that the caps cannot be enforced. */
thorring_status shaping_choose(struct options *options, unsigned world, struct error *error);
