#include "lib/engine/pipeline/progress.h"

#include <errno.h>

static void count_whole_chunks(struct pipeline *pipeline, struct inflow *in)
{
    while (in->transfers_done < in->flow.transfer_count &&
           segments_before(&in->flow, in->transfers_done + 1) <= in->finished) {
        in->transfers_done++;
        atomic_fetch_add(&pipeline->exchanges_done, 1);
        if (!pipeline->schedule.joins)
            timeline_end_exchange(&pipeline->timeline);
    }
}

void pipeline_changed(struct pipeline *pipeline)
{
    int awaited = -1;
    int unfinished = -1;
    for (unsigned i = pipeline->out_count; i-- > 0;)
        if (pipeline->out[i]->sent < pipeline->out[i]->flow.end)
            unfinished = (int)pipeline->out[i]->flow.peer;
    for (unsigned i = pipeline->in_count; i-- > 0;) {
        struct inflow *in = pipeline->in[i];
        count_whole_chunks(pipeline, in);
        atomic_store_explicit(&in->is_awaited, in->finished < in->flow.segments,
                              memory_order_relaxed);
        if (in->finished >= in->flow.end)
            continue;
        unfinished = (int)in->flow.peer;
        if (pipeline->inbound[slot_of(&in->flow, in->finished)].state != SEGMENT_ARRIVED)
            awaited = unfinished;
    }
    atomic_store_explicit(&pipeline->waiting_for, awaited < 0 ? unfinished : awaited,
                          memory_order_relaxed);
    atomic_store(&pipeline->done, unfinished < 0);
    atomic_fetch_add(&pipeline->generation, 1);
}

thorring_status device_answer(thorring_status status, bool *finished)
{
    *finished = status == THORRING_OK;
    return status == THORRING_IN_PROGRESS ? THORRING_OK : status;
}

thorring_status pipeline_submit(struct pipeline *pipeline, unsigned ticket, const struct work *work,
                                bool *finished, struct error *error)
{
    struct device *device = pipeline->job.device;
    timeline_begin_work(&pipeline->timeline, ticket, work);
    pthread_mutex_unlock(&pipeline->lock);
    thorring_status status = device->ops->submit(device, ticket, work, error);
    pthread_mutex_lock(&pipeline->lock);
    return device_answer(status, finished);
}

thorring_status link_broke(const struct pipeline *pipeline, unsigned from, unsigned to,
                           ssize_t result, struct error *error)
{
    const bool sends = from == pipeline->rank;
    errno = (int)-result;
    error_format(error, THORRING_PEER_LOST, "the link %s rank %u broke: %m", sends ? "to" : "from",
                 sends ? to : from);
    return blame_link(error, from, to);
}
