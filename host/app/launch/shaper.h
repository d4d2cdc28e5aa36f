/* Shapes this host's real lanes with tc, for as long as the rank lives. */
#pragma once

#include "app/launch/script.h"

/* `all_alike` says that every rank has this cap. Stop it with script_stop(). */
thorring_status shaper_start(struct script *shaper, const thorring_comm *comm, uint64_t bps,
                             bool all_alike, struct error *error);
