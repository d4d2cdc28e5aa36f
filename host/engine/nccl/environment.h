/* Points NCCL at our lanes, and tunes it. It takes its settings from the environment alone, once a
 * process. */
#pragma once

#include "engine/engine.h"

/* What thorring_info shows of the settings. */
struct nccl_environment {
    char variables[640];
    char topology[256];
};

/* Collective. Leaves alone what the user has set, and lists the lanes that NCCL's traffic takes. */
thorring_status nccl_prepare_environment(struct engine_context *context,
                                         struct nccl_environment *shown, struct error *error);
/* Call once NCCL has started, and so has copied its configuration files into the environment. */
thorring_status nccl_check_environment(struct error *error);
