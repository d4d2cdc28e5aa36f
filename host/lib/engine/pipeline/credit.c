#include "lib/engine/pipeline/credit.h"

#include "lib/engine/pipeline/progress.h"

thorring_status credit_grant(struct pipeline *pipeline, struct receiver *receiver, unsigned *wants,
                             struct error *error)
{
    struct credits *credits = &pipeline->credits;
    const struct flow *flow = &receiver->in->flow;
    if (credits->unsent_bytes == 0) {
        pthread_mutex_lock(&pipeline->lock);
        uint64_t limit = min_u64(receiver->in->finished + flow->depth, flow->segments);
        pthread_mutex_unlock(&pipeline->lock);
        if (limit == credits->granted.limit) {
            *wants |= limit < flow->segments ? WANT_CHANGE : 0;
            return THORRING_OK;
        }
        credits->granted.limit = limit;
        credits->unsent_bytes = sizeof credits->granted;
    }
    struct iovec rest = {(char *)(&credits->granted + 1) - credits->unsent_bytes,
                         credits->unsent_bytes};
    ssize_t sent = receiver->channel->ops->send(receiver->channel, &rest, 1);
    if (sent < 0)
        return link_broke(pipeline, flow->peer, pipeline->rank, sent, error);
    credits->unsent_bytes -= (size_t)sent;
    *wants |= sent > 0 ? WANT_AGAIN : WANT_WRITE;
    return THORRING_OK;
}

/* Reading stops at the call's last credit, which leaves the next call's in the socket. */
thorring_status credit_take(struct pipeline *pipeline, struct sender *sender, unsigned *wants,
                            struct error *error)
{
    struct credits *credits = &pipeline->credits;
    const struct flow *flow = &sender->out->flow;
    if (credits->held.limit >= flow->segments)
        return THORRING_OK;
    struct iovec rest = {(char *)&credits->arriving + credits->arriving_bytes,
                         sizeof credits->arriving - credits->arriving_bytes};
    ssize_t received = sender->channel->ops->receive(sender->channel, &rest, 1);
    if (received < 0)
        return link_broke(pipeline, pipeline->rank, flow->peer, received, error);
    credits->arriving_bytes += (size_t)received;
    *wants |= received > 0 ? WANT_AGAIN : WANT_READ;
    if (credits->arriving_bytes < sizeof credits->arriving)
        return THORRING_OK;
    credits->arriving_bytes = 0;
    if (credits->arriving.call != pipeline->job.call)
        return FAIL(error, THORRING_MISMATCH,
                    "rank %u expects data for another call; every rank must make the same calls in "
                    "the same order",
                    flow->peer);
    pthread_mutex_lock(&pipeline->lock);
    credits->held = credits->arriving;
    pthread_mutex_unlock(&pipeline->lock);
    return THORRING_OK;
}
