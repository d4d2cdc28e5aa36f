/* Decides where a segment's bytes are stored on their way through this rank, and what work the
 * device does on them.
 *
 * With compression, a segment that must be forwarded is "parked": it waits, still packed, in its
 * own range of the output buffer. A finished result is unpacked there once it has been sent. */
#pragma once

#include "lib/engine/pipeline/state.h"

/* Chooses the buffer that an admitted segment is read into, and the device's work afterwards. */
void route_inbound(struct pipeline *pipeline, const struct flow *flow, const struct frame *frame,
                   unsigned slot);
/* Chooses the buffer that a segment is sent from, and the device's work beforehand. */
void route_outbound(struct pipeline *pipeline, const struct transfer *transfer, unsigned slot);
/* Sets up the work that unpacks a parked result in place, after it has been sent. */
void route_restoration(struct pipeline *pipeline, const struct transfer *transfer, unsigned slot);
/* Whether the device found a malformed tile during the work with this ticket. */
bool route_found_malformed_tile(const struct pipeline *pipeline, unsigned ticket);
