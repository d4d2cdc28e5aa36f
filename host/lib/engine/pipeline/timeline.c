#include "lib/engine/pipeline/timeline.h"

#include "base/trace.h"

#include <string.h>

/* An exchange lasts from the end of the one before until its chunk is in, and its payload is that
 * chunk's number. A broadcast has one exchange and no phases. */
static void open_exchange(struct timeline *timeline)
{
    const unsigned world = timeline->world;
    const unsigned k = timeline->ended;
    trace_end(&timeline->exchange);
    if (k == timeline->exchanges || k == world - 1)
        trace_end(&timeline->phase);
    if (k == timeline->exchanges)
        return;
    if (timeline->exchanges > 1 && (k == 0 || k == world - 1))
        timeline->phase = trace_begin(k == 0 ? TRACE_REDUCE_SCATTER : TRACE_ALL_GATHER, k);
    timeline->exchange = trace_begin(TRACE_EXCHANGE, (timeline->rank + 2 * world - k - 1) % world);
}

void timeline_begin(struct timeline *timeline, unsigned rank, unsigned world, unsigned exchanges,
                    unsigned slots)
{
    timeline->slots = slots;
    timeline->rank = rank;
    timeline->world = world;
    timeline->exchanges = exchanges;
    timeline->ended = 0;
    timeline->copying = timeline->adding = (struct stopwatch){0};
    open_exchange(timeline);
}

void timeline_end_exchange(struct timeline *timeline)
{
    timeline->end_ns[timeline->ended++] = now_ns();
    open_exchange(timeline);
}

/* Packing and unpacking with no sum count as copying. */
static struct stopwatch *stopwatch_for(struct timeline *timeline, const struct work *work)
{
    return work->reduction.theirs ? &timeline->adding : &timeline->copying;
}

void timeline_begin_work(struct timeline *timeline, unsigned ticket, const struct work *work)
{
    const struct reduction *reduction = &work->reduction;
    struct stopwatch *stopwatch = stopwatch_for(timeline, work);
    if (stopwatch->running++ == 0)
        stopwatch->since_ns = now_ns();
    timeline->on_device[ticket] =
        reduction->count ? trace_begin(reduction->theirs ? TRACE_REDUCE : TRACE_CODEC,
                                       reduction->count * thorring_dtype_bytes(reduction->dtype))
                         : trace_begin(TRACE_COPY, work->copy_bytes);
}

void timeline_end_work(struct timeline *timeline, unsigned ticket, const struct work *work)
{
    struct stopwatch *stopwatch = stopwatch_for(timeline, work);
    if (--stopwatch->running == 0)
        stopwatch->total_ns += now_ns() - stopwatch->since_ns;
    trace_end(&timeline->on_device[ticket]);
}

void timeline_end(struct timeline *timeline, thorring_timing *timing)
{
    for (unsigned slot = 0; slot < timeline->slots; slot++) {
        for (unsigned ticket = slot; ticket < TICKET_WHOLE_CALL; ticket += MAX_SLOTS) {
            trace_end(&timeline->on_channel[ticket]);
            trace_end(&timeline->on_device[ticket]);
        }
    }
    trace_end(&timeline->exchange);
    trace_end(&timeline->phase);
    timing->copy_ns = timeline->copying.total_ns;
    timing->add_ns = timeline->adding.total_ns;
    timing->exchanges = (int)timeline->ended;
    memcpy(timing->exchange_end_ns, timeline->end_ns, timeline->ended * sizeof *timeline->end_ns);
}
