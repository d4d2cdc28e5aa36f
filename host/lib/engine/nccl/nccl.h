/* The NCCL engines. They start NCCL, run calls on it, and abort it after a failure. */
#pragma once

#include "lib/engine/engine.h"

/* Collective. Sets `*engine` as soon as there is something to close, even if it then fails. */
thorring_status nccl_open(struct engine_context *context, struct engine **engine,
                          struct error *error);
