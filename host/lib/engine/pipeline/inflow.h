/* The receiving half of the pipeline.
 *
 * Each flow has a window of `depth` segments, which starts at its oldest unfinished segment. A
 * frame beyond the window waits, and its payload stays in the socket. This cannot deadlock: each
 * flow has its own slots, and a socket carries the segments of one flow in rising order, so the
 * oldest segment is never behind a frame that waits. */
#pragma once

#include "lib/engine/pipeline/state.h"

/* Reads what it can on one receiver. Call without the lock. */
thorring_status pipeline_receive(struct pipeline *pipeline, unsigned index, unsigned *wants,
                                 struct error *error);
/* Collects the device's finished work on a flow. Call with the lock held. */
thorring_status inflow_advance(struct pipeline *pipeline, struct inflow *in, unsigned *wants,
                               struct error *error);
