#include "lib/engine/pipeline/route.h"

/* Returns a slot's offset in its pool, shifted to have the same alignment as `address`. */
static uint64_t slot_offset(const struct pipeline *pipeline, uint64_t slot, uintptr_t address)
{
    return slot * pipeline->stride_bytes + address % PACK_BYTES;
}

static char *seen_by_device(const struct pipeline *pipeline, struct buffer pool)
{
    return pipeline->job.adds_on_cpu ? pool.host : pool.device;
}

/* These two return indices into the table of lengths. A slot's row starts with its `malformed`
 * flag. */
static uint64_t row_of(const struct pipeline *pipeline, unsigned ticket)
{
    return ticket < TICKET_OUTBOUND ? (ticket - TICKET_INBOUND) * pipeline->row_entries
                                    : slots_row_entries(&pipeline->slots) +
                                          (ticket - TICKET_OUTBOUND) * pipeline->row_entries;
}

static uint64_t parked_at(const struct pipeline *pipeline, uint64_t offset)
{
    return 2 * slots_row_entries(&pipeline->slots) + divide_up(offset, TILE_BYTES);
}

static uint16_t *on_host(const struct pipeline *pipeline, uint64_t place)
{
    return (uint16_t *)pipeline->slots.lengths.host + place;
}

static uint16_t *on_device(const struct pipeline *pipeline, uint64_t place)
{
    return (uint16_t *)seen_by_device(pipeline, pipeline->slots.lengths) + place;
}

bool route_found_malformed_tile(const struct pipeline *pipeline, unsigned ticket)
{
    return *on_host(pipeline, row_of(pipeline, ticket)) != 0;
}

static struct packing packing_for(const struct pipeline *pipeline, const struct payload *payload,
                                  unsigned ticket)
{
    *on_host(pipeline, row_of(pipeline, ticket)) = 0;
    return (struct packing){.malformed = on_device(pipeline, row_of(pipeline, ticket)),
                            .head_bytes = payload->head_bytes,
                            .tiles = payload->tiles};
}

static void unpack_in_place(const struct pipeline *pipeline, const struct payload *payload,
                            uint64_t offset, unsigned ticket, struct work *work)
{
    char *place = pipeline->job.output.device + offset;
    work->reduction =
        (struct reduction){place, place, NULL, payload->bytes / pipeline->element_bytes,
                           pipeline->job.signature.dtype};
    work->packing = packing_for(pipeline, payload, ticket);
    work->packing.mine = on_device(pipeline, parked_at(pipeline, offset));
}

/* Chooses where an inbound payload is stored, and returns the device's address for it. */
static char *land(struct pipeline *pipeline, const struct frame *frame, unsigned slot, bool adds,
                  uint64_t offset)
{
    const struct transfer_job *job = &pipeline->job;
    struct inbound_segment *segment = &pipeline->inbound[slot];
    char *destination = job->output.device + offset;
    if (!adds && job->output.host) {
        segment->payload.data = job->output.host + offset;
        return destination;
    }
    char *staged = job->output.host ? NULL
                                    : pipeline->slots.on_gpu +
                                          slot_offset(pipeline, slot, (uintptr_t)destination);
    if (frame->encoding == ENCODING_PEER_SLOT) {
        segment->payload.bytes = 0;
        segment->work = (struct work){destination, staged, adds ? 0 : frame->raw_bytes};
        return staged;
    }
    if (!pipeline->schedule.joins)
        segment->host_slot = pipeline->free_slots[--pipeline->free_slot_count];
    uint64_t at =
        slot_offset(pipeline, segment->host_slot < 0 ? slot : (unsigned)segment->host_slot,
                    (uintptr_t)destination);
    segment->payload.data = pipeline->slots.inbound.host + at;
    if (job->output.host)
        return seen_by_device(pipeline, pipeline->slots.inbound) + at;
    segment->work =
        (struct work){adds ? staged : destination, segment->payload.data, frame->raw_bytes};
    return staged;
}

/* The inputs of a joined sum have the same place in each flow's slots. */
static void plan_sum(struct pipeline *pipeline, const struct flow *flow,
                     const struct transfer *transfer, unsigned slot, const char *arrived,
                     uint64_t offset)
{
    const struct transfer_job *job = &pipeline->job;
    struct inbound_segment *segment = &pipeline->inbound[slot];
    struct reduction *sum = segment->joins ? &segment->sum : &segment->work.reduction;
    struct packing *packing = segment->joins ? &segment->sum_packing : &segment->work.packing;
    *sum = (struct reduction){.out = job->output.device + offset,
                              .mine = job->input.device + offset,
                              .theirs = arrived - flow->first_slot * pipeline->stride_bytes,
                              .count = segment->sum.count,
                              .dtype = job->signature.dtype,
                              .op = job->signature.op,
                              .hop = transfer->hop,
                              .more = segment->joins ? pipeline->world - 2 : 0,
                              .after = segment->joins ? pipeline->world - 1 - pipeline->rank : 0,
                              .stride_bytes = flow->depth * pipeline->stride_bytes};
    if (segment->payload.tiles == 0)
        return;
    const unsigned ticket = TICKET_INBOUND + slot;
    segment->payload.lengths = on_host(pipeline, row_of(pipeline, ticket) + 1);
    *packing = packing_for(pipeline, &segment->payload, ticket);
    packing->theirs = on_device(pipeline, row_of(pipeline, ticket - flow->first_slot) + 1);
    packing->stride = flow->depth * pipeline->row_entries;
    packing->out = on_device(pipeline, parked_at(pipeline, offset));
}

void route_inbound(struct pipeline *pipeline, const struct flow *flow, const struct frame *frame,
                   unsigned slot)
{
    const struct transfer *transfer = &flow->transfers[frame->exchange];
    const struct range range = schedule_segment(&pipeline->schedule, transfer, frame->segment);
    const uint64_t offset = range.first * pipeline->element_bytes;
    struct inbound_segment *segment = &pipeline->inbound[slot];
    *segment = (struct inbound_segment){
        .state = SEGMENT_ON_CHANNEL,
        .host_slot = -1,
        .joins = pipeline->schedule.joins && transfer->hop > 0,
        .payload = payload_at(offset, frame->raw_bytes, pipeline->job.method.packs),
        .sum.count = range.count};
    if (range.count == 0)
        return;
    const char *arrived = land(pipeline, frame, slot, transfer->hop > 0, offset);
    if (transfer->hop > 0) {
        plan_sum(pipeline, flow, transfer, slot, arrived, offset);
    } else if (segment->payload.tiles > 0) {
        segment->payload.lengths = on_host(pipeline, parked_at(pipeline, offset));
        if (!transfer->passes_on)
            unpack_in_place(pipeline, &segment->payload, offset, TICKET_INBOUND + slot,
                            &segment->work);
    }
}

static uint64_t offset_of(const struct pipeline *pipeline, const struct transfer *transfer,
                          const struct frame *frame)
{
    return schedule_segment(&pipeline->schedule, transfer, frame->segment).first *
           pipeline->element_bytes;
}

/* Host memory is sent from where it is. Device memory is first copied, to the receiver's GPU or to
 * a pinned slot. An input is packed into a slot, since it may have to stay as it is. */
void route_outbound(struct pipeline *pipeline, const struct transfer *transfer, unsigned slot)
{
    const struct transfer_job *job = &pipeline->job;
    const struct credit *credit = &pipeline->credits.held;
    struct outbound_segment *segment = &pipeline->outbound[slot];
    struct payload *payload = &segment->payload;
    const uint64_t offset = offset_of(pipeline, transfer, &segment->frame);
    const bool is_input = transfer->after == NO_TRANSFER;
    const struct buffer *source = is_input ? &job->input : &job->output;
    *payload = payload_at(offset, segment->frame.raw_bytes, job->method.packs);
    if (payload->bytes == 0)
        return;
    const uint64_t at = slot_offset(pipeline, slot, (uintptr_t)source->device + offset);
    if (payload->tiles > 0) {
        const uint64_t row = row_of(pipeline, TICKET_OUTBOUND + slot);
        payload->lengths = on_host(pipeline, is_input ? row + 1 : parked_at(pipeline, offset));
        segment->frame.encoding = ENCODING_PACKED;
    }
    if (payload->tiles > 0 && is_input) {
        payload->data = pipeline->slots.outbound.host + at;
        segment->work.reduction = (struct reduction){
            seen_by_device(pipeline, pipeline->slots.outbound) + at, source->device + offset, NULL,
            payload->bytes / pipeline->element_bytes, job->signature.dtype};
        segment->work.packing = packing_for(pipeline, payload, TICKET_OUTBOUND + slot);
        segment->work.packing.out = segment->work.packing.malformed + 1;
    } else if (source->host) {
        payload->data = source->host + offset;
    } else if (credit->use_slots) {
        segment->work = (struct work){pipeline->slots.on_right_gpu +
                                          slot_offset(pipeline, slot, credit->skew + offset),
                                      source->device + offset, payload->bytes, .to_peer = true};
        segment->frame.encoding = ENCODING_PEER_SLOT;
        payload->bytes = 0;
    } else {
        payload->data = pipeline->slots.outbound.host + at;
        segment->work = (struct work){payload->data, source->device + offset, payload->bytes};
    }
}

void route_restoration(struct pipeline *pipeline, const struct transfer *transfer, unsigned slot)
{
    struct outbound_segment *segment = &pipeline->outbound[slot];
    segment->work = (struct work){0};
    unpack_in_place(pipeline, &segment->payload, offset_of(pipeline, transfer, &segment->frame),
                    TICKET_OUTBOUND + slot, &segment->work);
}
