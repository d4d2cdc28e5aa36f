/* Caps the rate of this host's real lanes with tc, for as long as the rank lives. The work is done
 * as root by scripts/shape_lanes.sh. */
#pragma once

#include "app/launch/script.h"

/* `same_on_all_ranks` says that every rank has this cap. script_stop() removes the cap. */
thorring_status shaper_start(struct script *shaper, const thorring_comm *comm, uint64_t bps,
                             bool same_on_all_ranks, struct error *error);
