/* Points NCCL at our lanes, and tunes it. NCCL takes these settings only from the environment, and
 * reads them once per process. */
#pragma once

#include "lib/engine/engine.h"

enum { NCCL_VARIABLES_BYTES = 640 };

/* Collective. Sets the variables that the user has not set, and records the lanes that NCCL will
 * use. The settings are written to `variables`, to which the context's `info` then points. */
thorring_status nccl_prepare_environment(struct engine_context *context,
                                         char variables[static NCCL_VARIABLES_BYTES],
                                         struct error *error);
/* Call once NCCL has started, and so has copied its configuration files into the environment. */
thorring_status nccl_check_environment(struct error *error);
