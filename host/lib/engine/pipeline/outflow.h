/* The sending half of the pipeline. A flow's segments are prepared in schedule order, and each
 * segment goes to whichever of the flow's channels is free first. */
#pragma once

#include "lib/engine/pipeline/state.h"

/* Writes what it can on one sender. Call without the lock. */
thorring_status pipeline_send(struct pipeline *pipeline, unsigned index, unsigned *wants,
                              struct error *error);
/* Prepares a flow's next segments, and collects the device's finished work. Call with the lock
 * held. */
thorring_status outflow_advance(struct pipeline *pipeline, struct outflow *out, unsigned *wants,
                                struct error *error);
/* Whether segment number `segment` of the transfer `send` has left. Call with the lock held. */
bool outflow_has_sent(const struct pipeline *pipeline, const struct transfer *send,
                      uint64_t segment);
