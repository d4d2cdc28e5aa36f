#include "lib/engine/pipeline/pipeline.h"

#include "lib/engine/pipeline/progress.h"

#include <stdlib.h>

/* A call of up to this size uses one socket, because more would only add system calls. */
#define NARROW_BYTES (16 * KIB)

bool pipeline_open(struct pipeline *pipeline, unsigned channels)
{
    const size_t flows = (size_t)2 * pipeline->world;
    pthread_mutex_init(&pipeline->lock, NULL);
    atomic_init(&pipeline->waiting_for, -1);
    pipeline->inflows = calloc(flows, sizeof *pipeline->inflows);
    pipeline->outflows = calloc(flows, sizeof *pipeline->outflows);
    pipeline->receivers = calloc(channels + 1, sizeof *pipeline->receivers);
    pipeline->senders = calloc(channels + 1, sizeof *pipeline->senders);
    pipeline->inbound = calloc(pipeline->slots.count, sizeof *pipeline->inbound);
    pipeline->outbound = calloc(pipeline->slots.count, sizeof *pipeline->outbound);
    return pipeline->inflows && pipeline->outflows && pipeline->receivers && pipeline->senders &&
           pipeline->inbound && pipeline->outbound;
}

void pipeline_close(struct pipeline *pipeline)
{
    free(pipeline->inflows);
    free(pipeline->outflows);
    free(pipeline->receivers);
    free(pipeline->senders);
    free(pipeline->inbound);
    free(pipeline->outbound);
    pthread_mutex_destroy(&pipeline->lock);
}

/* Returns whether this is the flow's first channel. */
static bool add_to_flow(struct flow *flow, unsigned peer, bool backward)
{
    flow->peer = peer;
    flow->backward = backward;
    return flow->channels++ == 0;
}

void pipeline_add_channel(struct pipeline *pipeline, struct channel *channel, unsigned peer,
                          bool dialed)
{
    struct outflow *out = outflow_to(pipeline, peer, !dialed);
    struct inflow *in = inflow_from(pipeline, peer, dialed);
    if (dialed || pipeline->two_way)
        pipeline->senders[pipeline->sender_count++] =
            (struct sender){channel, out, add_to_flow(&out->flow, peer, !dialed)};
    if (!dialed || pipeline->two_way)
        pipeline->receivers[pipeline->receiver_count++] =
            (struct receiver){channel, in, add_to_flow(&in->flow, peer, dialed)};
}

static void make_schedule(struct pipeline *pipeline)
{
    const struct transfer_job *job = &pipeline->job;
    struct schedule_shape shape = {pipeline->rank, pipeline->world, job->signature.count,
                                   pipeline->element_bytes, pipeline->max_segment_bytes};
    if (job->signature.kind == CALL_BROADCAST) {
        schedule_broadcast(&pipeline->schedule, &shape, job->signature.root);
    } else if (job->method.engine == THORRING_ENGINE_RING) {
        schedule_ring(&pipeline->schedule, &shape);
    } else {
        shape.max_segment_bytes = direct_segment_bytes(shape.max_segment_bytes, shape.world);
        schedule_direct(&pipeline->schedule, &shape, job->method.shares);
    }
}

/* Returns whether it begins the flow. */
static bool add_transfer(struct flow *flow, const struct transfer *transfer)
{
    if (transfer->first_segment == 0) {
        flow->transfers = transfer;
        flow->transfer_count = 0;
    }
    flow->transfer_count++;
    flow->segments = transfer->first_segment + transfer->segments;
    return transfer->first_segment == 0;
}

static void list_flows(struct pipeline *pipeline)
{
    const struct schedule *schedule = &pipeline->schedule;
    while (pipeline->in_count > 0)
        pipeline->in[--pipeline->in_count]->flow.segments = 0;
    while (pipeline->out_count > 0)
        pipeline->out[--pipeline->out_count]->flow.segments = 0;
    for (unsigned i = 0; i < schedule->receive.count; i++) {
        const struct transfer *transfer = &schedule->receive.transfers[i];
        struct inflow *in = inflow_from(pipeline, transfer->peer, transfer->backward);
        if (add_transfer(&in->flow, transfer))
            pipeline->in[pipeline->in_count++] = in;
        in->finished = in->transfers_done = 0;
        atomic_store_explicit(&in->admitted, 0, memory_order_relaxed);
    }
    for (unsigned i = 0; i < schedule->send.count; i++) {
        const struct transfer *transfer = &schedule->send.transfers[i];
        struct outflow *out = outflow_to(pipeline, transfer->peer, transfer->backward);
        if (add_transfer(&out->flow, transfer))
            pipeline->out[pipeline->out_count++] = out;
        *out = (struct outflow){out->flow};
    }
}

/* Divides the slots among the flows, and returns how many are in use. Both ends of a peer copy
 * compute the same depth. */
static unsigned share_out_slots(struct pipeline *pipeline)
{
    const uint64_t segment_bytes = pipeline->schedule.segment_elems * pipeline->element_bytes;
    const unsigned flows = (unsigned)max_u64(max_u64(pipeline->in_count, pipeline->out_count), 1);
    pipeline->stride_bytes = slot_stride_bytes(segment_bytes);
    pipeline->row_entries = 1 + segment_bytes / TILE_BYTES;
    const uint64_t slots = pipeline->is_narrow ? 2 * flows : pipeline->slots.count;
    const unsigned depth =
        (unsigned)min_u64(pipeline->slots.bytes / pipeline->stride_bytes, slots) / flows;
    for (unsigned i = 0; i < pipeline->in_count; i++) {
        pipeline->in[i]->flow.first_slot = i * depth;
        pipeline->in[i]->flow.depth = depth;
    }
    for (unsigned i = 0; i < pipeline->out_count; i++) {
        pipeline->out[i]->flow.first_slot = i * depth;
        pipeline->out[i]->flow.depth = depth;
    }
    for (pipeline->free_slot_count = 0; pipeline->free_slot_count < depth;
         pipeline->free_slot_count++)
        pipeline->free_slots[pipeline->free_slot_count] =
            (uint16_t)(depth - 1 - pipeline->free_slot_count);
    return flows * depth;
}

void pipeline_begin(struct pipeline *pipeline, const struct transfer_job *job)
{
    pipeline->job = *job;
    pipeline->element_bytes = thorring_dtype_bytes(job->signature.dtype);
    pipeline->is_narrow = job->signature.count * pipeline->element_bytes <=
                          min_u64(NARROW_BYTES, pipeline->max_segment_bytes);
    make_schedule(pipeline);
    list_flows(pipeline);
    unsigned slots = share_out_slots(pipeline);
    pipeline->credits.granted = (struct credit){.call = job->call,
                                                .use_slots = job->output.host == NULL,
                                                .skew = (uintptr_t)job->output.device % PACK_BYTES};
    pipeline->credits.held =
        (struct credit){.limit = pipeline->slots.on_right_gpu ? 0 : UINT64_MAX};
    atomic_store(&pipeline->exchanges_done, 0);
    timeline_begin(&pipeline->timeline, pipeline->rank, pipeline->world,
                   pipeline->schedule.joins ? 0 : pipeline->schedule.receive.count, slots);
    pipeline_limit(pipeline, NO_LIMIT);
}

static void limit_flow(const struct pipeline *pipeline, struct flow *flow, unsigned exchanges)
{
    const unsigned all = 2 * (pipeline->world - 1);
    flow->end = pipeline->schedule.joins && exchanges < all ? flow->segments * exchanges / all
                                                            : segments_before(flow, exchanges);
}

void pipeline_limit(struct pipeline *pipeline, unsigned exchanges)
{
    for (unsigned i = 0; i < pipeline->in_count; i++)
        limit_flow(pipeline, &pipeline->in[i]->flow, exchanges);
    for (unsigned i = 0; i < pipeline->out_count; i++)
        limit_flow(pipeline, &pipeline->out[i]->flow, exchanges);
    pipeline_changed(pipeline);
}

static thorring_status advance(struct pipeline *pipeline, unsigned *wants, struct error *error)
{
    for (unsigned i = 0; i < pipeline->in_count; i++)
        TRY(inflow_advance(pipeline, pipeline->in[i], wants, error));
    for (unsigned i = 0; i < pipeline->out_count; i++)
        TRY(outflow_advance(pipeline, pipeline->out[i], wants, error));
    return THORRING_OK;
}

thorring_status pipeline_advance(struct pipeline *pipeline, unsigned *wants, struct error *error)
{
    pthread_mutex_lock(&pipeline->lock);
    thorring_status status = advance(pipeline, wants, error);
    pthread_mutex_unlock(&pipeline->lock);
    return status;
}
