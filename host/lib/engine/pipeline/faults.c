#include "lib/engine/pipeline/faults.h"

/* Ends with a barrier, so that no victim cuts a link before its receiver is ready. */
static thorring_status allow_cut(struct engine_context *context, const struct pipeline *pipeline,
                                 struct error *error)
{
    for (unsigned i = 0; i < pipeline->receiver_count; i++)
        if (!socket_allow_cut(pipeline->receivers[i].channel->fd))
            return FAIL_ERRNO(error, "cannot cut a link");
    return control_exchange(context->control, NULL, 0, NULL, 0, error);
}

/* Cuts the link to the nearest rank on the right to which this call sends. */
static thorring_status cut(struct engine_context *context, const struct pipeline *pipeline,
                           const struct planted_faults *planted, struct error *error)
{
    int fds[2 * MAX_CHANNELS];
    unsigned count = 0;
    for (unsigned turn = 1; turn < pipeline->world && count == 0; turn++) {
        const unsigned peer = (pipeline->rank + turn) % pipeline->world;
        for (unsigned i = 0; i < pipeline->sender_count; i++) {
            const struct flow *flow = &pipeline->senders[i].out->flow;
            if (flow->peer == peer && flow->segments > 0)
                fds[count++] = pipeline->senders[i].channel->fd;
        }
    }
    return engine_cut(context, planted, fds, count, error);
}

thorring_status drill_run_to_fault(struct engine_context *context, struct pipeline *pipeline,
                                   struct worker_pool *pool, const struct planted_faults *planted,
                                   bool alone, struct error *error)
{
    if (planted->any_cut)
        TRY(allow_cut(context, pipeline, error));
    if (!planted->is_victim)
        return THORRING_OK;
    pipeline_limit(pipeline, (unsigned)planted->fault.exchanges);
    TRY(worker_pool_run(pool, alone, error));
    TRY(planted->fault.kind == THORRING_FAULT_CUT ? cut(context, pipeline, planted, error)
                                                  : engine_inject_fault(context, planted, error));
    pipeline_limit(pipeline, NO_LIMIT);
    return THORRING_OK;
}
