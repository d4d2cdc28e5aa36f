#include "lib/engine/pipeline/traffic.h"

#include <math.h>

void traffic_limit_backlog(const struct pipeline *pipeline, uint64_t bytes)
{
    for (unsigned i = 0; i < pipeline->sender_count; i++)
        socket_limit_backlog(pipeline->senders[i].channel->fd, bytes);
}

static uint32_t lanes_under(const struct link *link)
{
    uint32_t lanes = 0;
    for (unsigned i = 0; i < link->channel_count; i++)
        lanes |= UINT32_C(1) << link->channels[i].lane;
    return lanes;
}

/* Returns the rate at which to pace a flow. The sender enforces the limits of both ends. At each
 * end, a flow gets a part of the lanes' rate in proportion to its bytes. */
static double lane_rate_of(const struct engine_context *context, const struct flow *flow,
                           const struct method *method, enum cabling cabling)
{
    const unsigned world = context->settings.world;
    const unsigned ends[] = {context->settings.rank, flow->peer};
    const double shares[] = {share_of(method, world, ends[0]), share_of(method, world, ends[1])};
    double bps = INFINITY;
    for (size_t end = 0; end < LENGTH(ends); end++) {
        double cap_bps = (double)context->roster->members[ends[end]].link_rate_bps;
        double load =
            cabling == CABLING_MESH ? shares[0] + shares[1] : 1 + (world - 2) * shares[end];
        double part = method->engine == THORRING_ENGINE_RING ? 1 : shares[!flow->backward] / load;
        bps = cap_bps > 0 ? fmin(bps, cap_bps * part) : bps;
    }
    return bps;
}

thorring_status traffic_pace(const struct engine_context *context, const struct pipeline *pipeline,
                             const struct method *method, enum cabling cabling, struct error *error)
{
    for (unsigned i = 0; i < pipeline->sender_count; i++) {
        const struct flow *flow = &pipeline->senders[i].out->flow;
        if (flow->segments == 0 || (!context->settings.link_rate_bps &&
                                    !context->roster->members[flow->peer].link_rate_bps))
            continue;
        const struct link *link =
            &(flow->backward ? context->links.accepted : context->links.dialed)[flow->peer];
        double bps = lane_rate_of(context, flow, method, cabling) *
                     __builtin_popcount(lanes_under(link)) / flow->channels;
        if (!socket_pace(pipeline->senders[i].channel->fd, (uint64_t)bps))
            return FAIL(error, THORRING_UNAVAILABLE,
                        "the link rate cannot be enforced: pacing: %m");
    }
    return THORRING_OK;
}

void traffic_count_busy(const struct pipeline *pipeline, int64_t (*busy_us)[2], int sign)
{
    for (unsigned i = 0; i < pipeline->sender_count; i++) {
        const struct flow *flow = &pipeline->senders[i].out->flow;
        busy_us[flow->peer][flow->backward] +=
            sign * (int64_t)(socket_busy_us(pipeline->senders[i].channel->fd) / flow->channels);
    }
}

thorring_status traffic_find_cabling(struct engine_context *context, enum cabling *cabling,
                                     struct error *error)
{
    const unsigned world = context->settings.world;
    *cabling = CABLING_RING;
    if (context->links.topology == LINKS_RING)
        return THORRING_OK;
    uint32_t taken = 0;
    uint8_t shares_lanes = world < 3;
    for (unsigned peer = 0; peer < world; peer++) {
        uint32_t lanes =
            lanes_under(&context->links.dialed[peer]) | lanes_under(&context->links.accepted[peer]);
        shares_lanes |= (taken & lanes) != 0;
        taken |= lanes;
    }
    uint8_t all[THORRING_MAX_RANKS];
    TRY(control_exchange(context->control, &shares_lanes, 0, all, sizeof *all, error));
    *cabling = memchr(all, 1, world) ? CABLING_SWITCH : CABLING_MESH;
    return THORRING_OK;
}
