/* thorring's own engines (ring, direct, star and auto): the pipeline, its slots and its threads. */
#pragma once

#include "lib/engine/engine.h"

/* Collective. Sets `*engine` as soon as there is something to close, even if it then fails. */
thorring_status native_open(struct engine_context *context, struct engine **engine,
                            struct error *error);
