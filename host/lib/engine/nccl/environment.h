/* Points NCCL at our lanes, and tunes it. It takes its settings from the environment alone, once a
 * process. */
#pragma once

#include "lib/engine/engine.h"

enum { NCCL_VARIABLES_BYTES = 640 };

/* Collective. Leaves alone what the user has set, and lists the lanes that NCCL's traffic takes.
 * The context's `info` then shows the settings, for which it keeps `variables`. */
thorring_status nccl_prepare_environment(struct engine_context *context,
                                         char variables[static NCCL_VARIABLES_BYTES],
                                         struct error *error);
/* Call once NCCL has started, and so has copied its configuration files into the environment. */
thorring_status nccl_check_environment(struct error *error);
