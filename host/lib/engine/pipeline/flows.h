/* What the pipeline's parts need of each other. */
#pragma once

#include "lib/engine/pipeline/pipeline.h"

/* These need the lock. */
thorring_status inflow_advance(struct pipeline *pipeline, struct inflow *in, unsigned *wants,
                               struct error *error);
thorring_status outflow_advance(struct pipeline *pipeline, struct outflow *out, unsigned *wants,
                                struct error *error);
/* `segment` counts within the send. */
bool outflow_has_sent(const struct pipeline *pipeline, const struct transfer *send,
                      uint64_t segment);
/* Gives the lock up meanwhile, since the CPU does the work at once. */
thorring_status pipeline_submit(struct pipeline *pipeline, unsigned ticket, const struct work *work,
                                bool *finished, struct error *error);
/* Tells waiting channels to look again, and notices the end of the call. */
void pipeline_changed(struct pipeline *pipeline);

/* Decides where an admitted segment's payload lands, and what the device does with it from there.
 */
void route_inbound(struct pipeline *pipeline, const struct flow *flow, const struct frame *frame,
                   unsigned slot);
/* Decides where a segment is sent from, and what the device does first. */
void route_outbound(struct pipeline *pipeline, const struct transfer *transfer, unsigned slot);
/* The work that unpacks a sent result where it lies. */
void route_restoration(struct pipeline *pipeline, const struct transfer *transfer, unsigned slot);
/* Whether the device has found a slot's tiles to be malformed. */
bool route_met_nonsense(const struct pipeline *pipeline, unsigned ticket);

/* Neither needs the lock. */
thorring_status credit_grant(struct pipeline *pipeline, struct receiver *receiver, unsigned *wants,
                             struct error *error);
thorring_status credit_take(struct pipeline *pipeline, struct sender *sender, unsigned *wants,
                            struct error *error);

/* Turns a device's answer into THORRING_OK with `*finished`, or an error. */
thorring_status device_answer(thorring_status status, bool *finished);
/* `result` is a channel's negated errno. */
thorring_status link_broke(const struct pipeline *pipeline, unsigned from, unsigned to,
                           ssize_t result, struct error *error);

static inline unsigned slot_of(const struct flow *flow, uint64_t number)
{
    return flow->first_slot + (unsigned)(number % flow->depth);
}

static inline bool has_work(const struct work *work)
{
    return work->copy_bytes > 0 || work->reduction.count > 0;
}
