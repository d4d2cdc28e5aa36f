#include "lib/engine/pipeline/inflow.h"

#include "base/trace.h"
#include "lib/common/invariant.h"
#include "lib/engine/pipeline/credit.h"
#include "lib/engine/pipeline/outflow.h"
#include "lib/engine/pipeline/progress.h"
#include "lib/engine/pipeline/route.h"

#include <errno.h>

static thorring_status bad_frame(const struct flow *flow, const char *fault, struct error *error)
{
    return FAIL(error, THORRING_PROTOCOL_ERROR, "rank %u sent a frame %s" SAME_BUILD_ADVICE,
                flow->peer, fault);
}

/* Nothing in a frame is used until it has matched our own schedule. */
static thorring_status check_frame(const struct pipeline *pipeline, const struct flow *flow,
                                   const struct frame *frame, struct error *error)
{
    const struct transfer_job *job = &pipeline->job;
    if (frame->epoch != pipeline->epoch)
        return bad_frame(flow, "of another job", error);
    if (frame->call != job->call)
        return FAIL(error, THORRING_MISMATCH,
                    "rank %u sent data for an earlier call that had none; every rank must make the "
                    "same calls in the same order",
                    flow->peer);
    if (!signature_equal(&frame->signature, &job->signature))
        return signature_mismatch(&job->signature, flow->peer, &frame->signature, error);
    if (frame->exchange >= flow->transfer_count ||
        frame->segment >= flow->transfers[frame->exchange].segments)
        return bad_frame(flow, "that is not in the schedule", error);
    struct range range =
        schedule_segment(&pipeline->schedule, &flow->transfers[frame->exchange], frame->segment);
    struct payload payload = payload_at(range.first * pipeline->element_bytes,
                                        range.count * pipeline->element_bytes, job->method.packs);
    bool in_slot = frame->encoding == ENCODING_PEER_SLOT;
    if (in_slot ? !pipeline->credits.is_granting || job->output.host || job->method.packs
                : frame->encoding != (payload.tiles ? ENCODING_PACKED : ENCODING_RAW))
        return bad_frame(flow, "in an unexpected encoding", error);
    if (frame->raw_bytes != payload.bytes ||
        (!payload.tiles && frame->wire_bytes != (in_slot ? 0 : payload.bytes)))
        return bad_frame(flow, "of the wrong length", error);
    return THORRING_OK;
}

/* Leaves `receiver->segment` NULL if the frame has to wait. */
static thorring_status admit(struct pipeline *pipeline, struct receiver *receiver,
                             struct error *error)
{
    const struct frame *frame = &receiver->frame;
    struct inflow *in = receiver->in;
    if (frame->call > pipeline->job.call)
        return THORRING_OK;
    TRY(check_frame(pipeline, &in->flow, frame, error));
    const struct transfer *transfer = &in->flow.transfers[frame->exchange];
    uint64_t number = transfer->first_segment + frame->segment;
    if (number >= min_u64(in->finished + in->flow.depth, in->flow.end))
        return THORRING_OK;
    unsigned slot = slot_of(&in->flow, number);
    if (number < in->finished || pipeline->inbound[slot].state != SEGMENT_FREE)
        return bad_frame(&in->flow, "twice", error);
    /* This segment was computed from one that we sent, so the send is over. We wait only for the
     * sending thread to record that. */
    if (transfer->after != NO_TRANSFER &&
        !outflow_has_sent(pipeline, &pipeline->schedule.send.transfers[transfer->after],
                          frame->segment))
        return THORRING_OK;
    INVARIANT(pipeline->free_slot_count > 0, error);
    route_inbound(pipeline, &in->flow, frame, slot);
    atomic_fetch_add_explicit(&in->admitted, 1, memory_order_relaxed);
    pipeline->timeline.on_channel[TICKET_INBOUND + slot] =
        trace_begin(TRACE_RECEIVE, frame->raw_bytes);
    receiver->segment = &pipeline->inbound[slot];
    receiver->payload_bytes = 0;
    return THORRING_OK;
}

static void finish(struct pipeline *pipeline, struct inflow *in, unsigned slot)
{
    pipeline->inbound[slot].state = SEGMENT_READY;
    if (pipeline->inbound[slot].host_slot >= 0)
        pipeline->free_slots[pipeline->free_slot_count++] =
            (uint16_t)pipeline->inbound[slot].host_slot;
    while (pipeline->inbound[slot_of(&in->flow, in->finished)].state == SEGMENT_READY)
        pipeline->inbound[slot_of(&in->flow, in->finished++)].state = SEGMENT_FREE;
}

static bool has_all_inputs(const struct pipeline *pipeline, unsigned row)
{
    for (unsigned i = 0; i + 1 < pipeline->world; i++)
        if (pipeline->inbound[pipeline->in[i]->flow.first_slot + row].state != SEGMENT_ARRIVED)
            return false;
    return true;
}

/* Call with the lock held, once the device has finished a segment's work. If the segment is the
 * last input of a joined sum, that sum becomes its next work and `*goes_on` is set. */
static thorring_status conclude(struct pipeline *pipeline, struct inflow *in, unsigned slot,
                                bool *goes_on, struct error *error)
{
    struct inbound_segment *segment = &pipeline->inbound[slot];
    const unsigned row = slot - in->flow.first_slot;
    *goes_on = false;
    if (has_work(&segment->work))
        timeline_end_work(&pipeline->timeline, TICKET_INBOUND + slot, &segment->work);
    if (segment->work.packing.tiles > 0 &&
        route_found_malformed_tile(pipeline, TICKET_INBOUND + slot))
        return FAIL(error, THORRING_PROTOCOL_ERROR,
                    "compressed data has arrived damaged; check the network's error counters, or "
                    "run without compression");
    if (segment->joins && segment->work.reduction.count == 0) {
        segment->state = SEGMENT_ARRIVED;
        if (!has_all_inputs(pipeline, row)) {
            pipeline_changed(pipeline);
            return THORRING_OK;
        }
        segment->work = (struct work){.reduction = segment->sum, .packing = segment->sum_packing};
        if ((*goes_on = segment->sum.count > 0))
            return THORRING_OK;
    }
    if (segment->joins)
        for (unsigned i = 0; i + 1 < pipeline->world; i++)
            finish(pipeline, pipeline->in[i], pipeline->in[i]->flow.first_slot + row);
    else
        finish(pipeline, in, slot);
    pipeline_changed(pipeline);
    return THORRING_OK;
}

/* Call with the lock held. It is released while the CPU device works. */
static thorring_status hand_to_device(struct pipeline *pipeline, struct inflow *in, unsigned slot,
                                      struct error *error)
{
    struct inbound_segment *segment = &pipeline->inbound[slot];
    INVARIANT(segment->state != SEGMENT_FREE && segment->state != SEGMENT_READY, error);
    for (bool goes_on = true; goes_on;) {
        bool finished = true;
        segment->state = SEGMENT_ON_CHANNEL;
        if (has_work(&segment->work))
            TRY(pipeline_submit(pipeline, TICKET_INBOUND + slot, &segment->work, &finished, error));
        if (!finished) {
            segment->state = SEGMENT_ON_DEVICE;
            in->flow.on_device++;
            break;
        }
        TRY(conclude(pipeline, in, slot, &goes_on, error));
    }
    return THORRING_OK;
}

static thorring_status check_invariants(const struct pipeline *pipeline, const struct inflow *in,
                                        struct error *error)
{
    const struct flow *flow = &in->flow;
    const uint64_t admitted = atomic_load_explicit(&in->admitted, memory_order_relaxed);
    INVARIANT(flow->depth > 0 && flow->first_slot + flow->depth <= pipeline->slots.count, error);
    INVARIANT(in->finished <= admitted && admitted <= flow->segments, error);
    INVARIANT(admitted - in->finished <= flow->depth, error);
    INVARIANT(flow->on_device <= admitted - in->finished, error);
    return THORRING_OK;
}

thorring_status inflow_advance(struct pipeline *pipeline, struct inflow *in, unsigned *wants,
                               struct error *error)
{
    struct device *device = pipeline->job.device;
    struct flow *flow = &in->flow;
    TRY(check_invariants(pipeline, in, error));
    for (uint64_t number = in->finished, end = number + flow->depth;
         flow->on_device > 0 && number < end; number++) {
        const unsigned slot = slot_of(flow, number);
        if (pipeline->inbound[slot].state != SEGMENT_ON_DEVICE)
            continue;
        bool finished;
        bool goes_on;
        TRY(device_answer(device->ops->poll(device, TICKET_INBOUND + slot, error), &finished));
        *wants |= finished ? WANT_AGAIN : WANT_DEVICE;
        if (!finished)
            return THORRING_OK;
        flow->on_device--;
        TRY(conclude(pipeline, in, slot, &goes_on, error));
        if (goes_on)
            TRY(hand_to_device(pipeline, in, slot, error));
    }
    /* A rank that is done may close one socket while its last segments are still in another. */
    if ((pipeline->is_narrow ? in->first_is_closed : in->closed_channels == flow->channels) &&
        atomic_load_explicit(&in->admitted, memory_order_relaxed) < flow->segments)
        return link_broke(pipeline, flow->peer, pipeline->rank, -EPIPE, error);
    return THORRING_OK;
}

/* Reads into `parts`, and adds the number of bytes read to `*have`. */
static thorring_status fill(struct pipeline *pipeline, struct receiver *receiver,
                            struct iovec *parts, size_t count, size_t *have, struct error *error)
{
    struct inflow *in = receiver->in;
    ssize_t received = receiver->channel->ops->receive(receiver->channel, parts, count);
    if (received == -EPIPE && receiver->frame_bytes == 0) {
        receiver->closed = true;
        pthread_mutex_lock(&pipeline->lock);
        in->closed_channels++;
        in->first_is_closed |= receiver->is_first;
        pthread_mutex_unlock(&pipeline->lock);
        return THORRING_OK;
    }
    if (received < 0)
        return link_broke(pipeline, in->flow.peer, pipeline->rank, received, error);
    *have += (size_t)received;
    atomic_fetch_add_explicit(pipeline->moved_bytes, (uint64_t)received, memory_order_relaxed);
    return THORRING_OK;
}

/* A short read has emptied the socket, so no second one is tried. */
static thorring_status take_frame(struct pipeline *pipeline, struct receiver *receiver,
                                  unsigned *wants, struct error *error)
{
    struct iovec rest = {(char *)&receiver->frame + receiver->frame_bytes,
                         sizeof receiver->frame - receiver->frame_bytes};
    if (rest.iov_len > 0)
        TRY(fill(pipeline, receiver, &rest, 1, &receiver->frame_bytes, error));
    if (receiver->frame_bytes < sizeof receiver->frame) {
        *wants |= receiver->closed ? WANT_AGAIN : WANT_READ;
        return THORRING_OK;
    }
    pthread_mutex_lock(&pipeline->lock);
    thorring_status status = admit(pipeline, receiver, error);
    pthread_mutex_unlock(&pipeline->lock);
    *wants |= receiver->segment ? 0 : WANT_CHANGE;
    return status;
}

/* The tiles' lengths say where the rest goes, so they are read and checked first. */
static thorring_status take_payload(struct pipeline *pipeline, struct receiver *receiver,
                                    bool *whole, struct error *error)
{
    const struct payload *payload = &receiver->segment->payload;
    const size_t table_bytes = payload_table_bytes(payload);
    size_t *have = &receiver->payload_bytes;
    struct iovec parts[MAX_PARTS];
    *whole = false;
    if (*have < table_bytes) {
        parts[0] = (struct iovec){(char *)payload->lengths + *have, table_bytes - *have};
        TRY(fill(pipeline, receiver, parts, 1, have, error));
        if (*have < table_bytes)
            return THORRING_OK;
        if (payload_wire_bytes(payload) != receiver->frame.wire_bytes)
            return bad_frame(&receiver->in->flow, "whose tiles have the wrong lengths", error);
    }
    if (*have < receiver->frame.wire_bytes)
        TRY(fill(pipeline, receiver, parts, payload_parts(payload, *have, parts), have, error));
    *whole = *have == receiver->frame.wire_bytes;
    return THORRING_OK;
}

thorring_status pipeline_receive(struct pipeline *pipeline, unsigned index, unsigned *wants,
                                 struct error *error)
{
    struct receiver *receiver = &pipeline->receivers[index];
    struct inflow *in = receiver->in;
    if (receiver->is_first && pipeline->credits.is_granting)
        TRY(credit_grant(pipeline, receiver, wants, error));
    if (!receiver->segment && !receiver->closed &&
        atomic_load_explicit(&in->admitted, memory_order_relaxed) < in->flow.segments)
        TRY(take_frame(pipeline, receiver, wants, error));
    if (!receiver->segment)
        return THORRING_OK;

    bool whole;
    TRY(take_payload(pipeline, receiver, &whole, error));
    *wants |= whole ? WANT_AGAIN : WANT_READ;
    if (!whole)
        return THORRING_OK;
    const unsigned slot = (unsigned)(receiver->segment - pipeline->inbound);
    receiver->segment = NULL;
    receiver->frame_bytes = 0;
    pthread_mutex_lock(&pipeline->lock);
    trace_end(&pipeline->timeline.on_channel[TICKET_INBOUND + slot]);
    thorring_status status = hand_to_device(pipeline, in, slot, error);
    pthread_mutex_unlock(&pipeline->lock);
    return status;
}
