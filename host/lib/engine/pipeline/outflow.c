#include "lib/engine/pipeline/outflow.h"

#include "base/trace.h"
#include "lib/common/invariant.h"
#include "lib/engine/pipeline/credit.h"
#include "lib/engine/pipeline/progress.h"
#include "lib/engine/pipeline/route.h"

bool outflow_has_sent(const struct pipeline *pipeline, const struct transfer *send,
                      uint64_t segment)
{
    const struct outflow *out = outflow_to(pipeline, send->peer, send->backward);
    const uint64_t number = send->first_segment + segment;
    const struct outbound_segment *held = &pipeline->outbound[slot_of(&out->flow, number)];
    return number < out->claimed && (held->number != number || held->state == SEGMENT_FREE);
}

static bool can_prepare(const struct pipeline *pipeline, const struct outflow *out)
{
    if (out->prepared >= min_u64(out->flow.end, pipeline->credits.held.limit) ||
        pipeline->outbound[slot_of(&out->flow, out->prepared)].state != SEGMENT_FREE)
        return false;
    const struct transfer *send = &out->flow.transfers[out->transfer];
    if (send->after == NO_TRANSFER)
        return true;
    const struct transfer *source = &pipeline->schedule.receive.transfers[send->after];
    return source->first_segment + (out->prepared - send->first_segment) <
           inflow_from(pipeline, source->peer, source->backward)->finished;
}

static thorring_status prepare(struct pipeline *pipeline, struct outflow *out, struct error *error)
{
    const struct transfer_job *job = &pipeline->job;
    const struct transfer *transfer = &out->flow.transfers[out->transfer];
    const unsigned slot = slot_of(&out->flow, out->prepared);
    const uint64_t within = out->prepared - transfer->first_segment;
    const struct range range = schedule_segment(&pipeline->schedule, transfer, within);
    struct outbound_segment *segment = &pipeline->outbound[slot];
    *segment = (struct outbound_segment){
        .state = SEGMENT_READY,
        .number = out->prepared++,
        .frame = {.epoch = pipeline->epoch,
                  .call = job->call,
                  .signature = job->signature,
                  .exchange = out->transfer,
                  .segment = within,
                  .raw_bytes = (uint32_t)(range.count * pipeline->element_bytes)}};
    out->transfer += within + 1 == transfer->segments;
    route_outbound(pipeline, transfer, slot);
    segment->packs_late = has_work(&segment->work) && job->adds_on_cpu;
    if (!has_work(&segment->work) || segment->packs_late)
        return THORRING_OK;
    bool finished;
    segment->state = SEGMENT_ON_DEVICE;
    out->flow.on_device++;
    timeline_begin_work(&pipeline->timeline, TICKET_OUTBOUND + slot, &segment->work);
    return device_answer(
        job->device->ops->submit(job->device, TICKET_OUTBOUND + slot, &segment->work, error),
        &finished);
}

static thorring_status release(struct pipeline *pipeline, struct outflow *out, unsigned slot,
                               struct error *error)
{
    struct outbound_segment *segment = &pipeline->outbound[slot];
    if (segment->work.packing.mine) {
        timeline_end_work(&pipeline->timeline, TICKET_OUTBOUND + slot, &segment->work);
        if (route_found_malformed_tile(pipeline, TICKET_OUTBOUND + slot))
            return FAIL(error, THORRING_PROTOCOL_ERROR,
                        "compressed data has arrived damaged; check the network's error counters, "
                        "or run without compression");
    }
    segment->state = SEGMENT_FREE;
    out->sent++;
    return THORRING_OK;
}

/* The device works in order, so the oldest slot comes first. */
static thorring_status collect(struct pipeline *pipeline, struct outflow *out, bool *changed,
                               unsigned *wants, struct error *error)
{
    struct device *device = pipeline->job.device;
    struct flow *flow = &out->flow;
    for (unsigned turn = 0; flow->on_device > 0 && turn < flow->depth; turn++) {
        const unsigned slot = slot_of(flow, out->prepared + turn);
        struct outbound_segment *segment = &pipeline->outbound[slot];
        if (segment->state != SEGMENT_ON_DEVICE && segment->state != SEGMENT_RESTORING)
            continue;
        bool finished;
        TRY(device_answer(device->ops->poll(device, TICKET_OUTBOUND + slot, error), &finished));
        if (!finished) {
            *wants |= WANT_DEVICE;
            break;
        }
        *changed = true;
        flow->on_device--;
        if (segment->state == SEGMENT_RESTORING) {
            TRY(release(pipeline, out, slot, error));
            continue;
        }
        segment->state = SEGMENT_READY;
        timeline_end_work(&pipeline->timeline, TICKET_OUTBOUND + slot, &segment->work);
    }
    return THORRING_OK;
}

static thorring_status check_invariants(const struct pipeline *pipeline, const struct outflow *out,
                                        struct error *error)
{
    const struct flow *flow = &out->flow;
    INVARIANT(flow->depth > 0 && flow->first_slot + flow->depth <= pipeline->slots.count, error);
    INVARIANT(out->sent <= out->claimed && out->claimed <= out->prepared, error);
    INVARIANT(out->prepared <= flow->segments && out->prepared - out->sent <= flow->depth, error);
    INVARIANT(flow->on_device <= out->prepared - out->sent, error);
    return THORRING_OK;
}

thorring_status outflow_advance(struct pipeline *pipeline, struct outflow *out, unsigned *wants,
                                struct error *error)
{
    bool changed = false;
    TRY(check_invariants(pipeline, out, error));
    for (; can_prepare(pipeline, out); changed = true)
        TRY(prepare(pipeline, out, error));
    TRY(collect(pipeline, out, &changed, wants, error));
    if (changed) {
        pipeline_changed(pipeline);
        *wants |= WANT_AGAIN;
    }
    return THORRING_OK;
}

/* Call this function and the next two with the lock held. */
static thorring_status claim(struct pipeline *pipeline, struct sender *sender, unsigned *wants,
                             struct error *error)
{
    struct outflow *out = sender->out;
    const unsigned slot = slot_of(&out->flow, out->claimed);
    struct outbound_segment *next = &pipeline->outbound[slot];
    if (out->claimed == out->prepared || next->state != SEGMENT_READY) {
        *wants |= out->claimed < out->flow.segments ? WANT_CHANGE : 0;
        return THORRING_OK;
    }
    next->state = SEGMENT_ON_CHANNEL;
    out->claimed++;
    if (next->packs_late) {
        bool finished;
        TRY(pipeline_submit(pipeline, TICKET_OUTBOUND + slot, &next->work, &finished, error));
        timeline_end_work(&pipeline->timeline, TICKET_OUTBOUND + slot, &next->work);
    }
    next->frame.wire_bytes = (uint32_t)payload_wire_bytes(&next->payload);
    pipeline->timeline.on_channel[TICKET_OUTBOUND + slot] =
        trace_begin(TRACE_SEND, next->frame.raw_bytes);
    sender->segment = next;
    sender->sent_bytes = 0;
    return THORRING_OK;
}

/* An owner sends its result to every rank from the same place. */
static bool is_last_reader(const struct pipeline *pipeline, const struct transfer *send,
                           uint64_t segment)
{
    const struct plan *plan = &pipeline->schedule.send;
    for (unsigned i = 0; i < plan->count && pipeline->schedule.joins; i++)
        if (&plan->transfers[i] != send && plan->transfers[i].is_result &&
            !outflow_has_sent(pipeline, &plan->transfers[i], segment))
            return false;
    return true;
}

static thorring_status retire(struct pipeline *pipeline, struct sender *sender, struct error *error)
{
    struct outflow *out = sender->out;
    struct outbound_segment *segment = sender->segment;
    const struct frame *frame = &segment->frame;
    const struct transfer *transfer = &out->flow.transfers[frame->exchange];
    const unsigned slot = (unsigned)(segment - pipeline->outbound);
    const bool by_peer = frame->encoding == ENCODING_PEER_SLOT;
    INVARIANT(segment->state == SEGMENT_ON_CHANNEL, error);
    atomic_fetch_add(&pipeline->sent_bytes[by_peer ? PEER_LANE : sender->channel->lane],
                     by_peer ? frame->raw_bytes : frame->wire_bytes);
    atomic_fetch_add(&pipeline->sent_chunks, frame->segment + 1 == transfer->segments);
    trace_end(&pipeline->timeline.on_channel[TICKET_OUTBOUND + slot]);
    sender->segment = NULL;

    bool finished = true;
    if (segment->payload.tiles > 0 && transfer->is_result &&
        is_last_reader(pipeline, transfer, frame->segment)) {
        route_restoration(pipeline, transfer, slot);
        TRY(pipeline_submit(pipeline, TICKET_OUTBOUND + slot, &segment->work, &finished, error));
    }
    if (finished) {
        TRY(release(pipeline, out, slot, error));
    } else {
        segment->state = SEGMENT_RESTORING;
        out->flow.on_device++;
    }
    pipeline_changed(pipeline);
    return THORRING_OK;
}

/* `*whole` says whether the segment has now left. */
static thorring_status transmit(struct pipeline *pipeline, struct sender *sender, bool *whole,
                                struct error *error)
{
    struct frame *frame = &sender->segment->frame;
    size_t frame_sent = min_u64(sender->sent_bytes, sizeof *frame);
    struct iovec parts[1 + MAX_PARTS];
    parts[0] = (struct iovec){(char *)frame + frame_sent, sizeof *frame - frame_sent};
    size_t count =
        1 + payload_parts(&sender->segment->payload, sender->sent_bytes - frame_sent, parts + 1);
    ssize_t sent = sender->channel->ops->send(sender->channel, parts, count);
    if (sent < 0)
        return link_broke(pipeline, pipeline->rank, sender->out->flow.peer, sent, error);
    sender->sent_bytes += (size_t)sent;
    atomic_fetch_add_explicit(pipeline->moved_bytes, (uint64_t)sent, memory_order_relaxed);
    INVARIANT(sender->sent_bytes <= sizeof *frame + frame->wire_bytes, error);
    *whole = sender->sent_bytes == sizeof *frame + frame->wire_bytes;
    return THORRING_OK;
}

thorring_status pipeline_send(struct pipeline *pipeline, unsigned index, unsigned *wants,
                              struct error *error)
{
    struct sender *sender = &pipeline->senders[index];
    thorring_status status = THORRING_OK;
    if (sender->is_first && pipeline->slots.on_right_gpu)
        TRY(credit_take(pipeline, sender, wants, error));
    if (!sender->segment) {
        pthread_mutex_lock(&pipeline->lock);
        status = claim(pipeline, sender, wants, error);
        pthread_mutex_unlock(&pipeline->lock);
    }
    if (!sender->segment)
        return status;
    bool whole = false;
    TRY(transmit(pipeline, sender, &whole, error));
    *wants |= whole ? WANT_AGAIN : WANT_WRITE;
    if (whole) {
        pthread_mutex_lock(&pipeline->lock);
        status = retire(pipeline, sender, error);
        pthread_mutex_unlock(&pipeline->lock);
    }
    return status;
}
