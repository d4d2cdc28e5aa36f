#include "lib/engine/nccl/ending.h"

#include "base/thread.h"
#include "lib/common/log.h"

#include <stdlib.h>

/* An abort that nothing holds up takes 0.5 to 1.1 s, most of it in NCCL's own polling. */
#define PLAIN_ABORT_NS (1200 * MS)

/* How often the waiting thread checks whether the abort has taken too long. */
#define ABORT_CHECK_NS (10 * MS)

struct ending {
    pthread_t thread;
    bool has_forced;
    struct nccl_api api;
    struct nccl_comm *comm;
    struct gpu *gpu;
    uint64_t finalize_by_ns; /* 0 to abort at once */
    atomic_uint_fast64_t abort_began_ns;
};

/* ncclCommDestroy frees nothing after an error, so anything short of success ends in an abort. */
static void *destroy_or_abort(void *argument)
{
    struct ending *ending = argument;
    const struct nccl_api *api = &ending->api;
    struct error ignored;
    ending->gpu->ops->push_context(ending->gpu, &ignored);
    thorring_status status = THORRING_ABORTED;
    if (ending->finalize_by_ns)
        status = nccl_outcome(api, api->finalize(ending->comm), "", &ignored);
    while (status == THORRING_IN_PROGRESS && now_ns() < ending->finalize_by_ns) {
        poll_for(NULL, 0, MS);
        status = nccl_state(api, ending->comm, "", &ignored);
    }
    if (status != THORRING_OK)
        atomic_store(&ending->abort_began_ns, now_ns());
    (status == THORRING_OK ? api->destroy : api->abort)(ending->comm);
    return NULL;
}

/* NCCL's socket threads do not check the abort flag in the middle of a chunk, and the abort waits
 * for them. If a peer is silent they never finish, so a slow abort gets its sockets shut down. */
static bool await_ending(struct nccl *nccl, uint64_t deadline_ns)
{
    struct ending *ending = nccl->ending;
    while (!thread_join_by(ending->thread, min_u64(now_ns() + ABORT_CHECK_NS, deadline_ns))) {
        if (now_ns() >= deadline_ns)
            return false;
        const uint64_t began_ns = atomic_load(&ending->abort_began_ns);
        if (!ending->has_forced && began_ns &&
            now_ns() - began_ns >= min_u64(PLAIN_ABORT_NS, (deadline_ns - began_ns) / 2)) {
            atomic_store(&nccl->context->abort_forced, meter_shut_down_sockets(&nccl->meter));
            ending->has_forced = true;
            LOG(WARN, &nccl->context->settings, "ncclCommAbort has not returned; %s",
                atomic_load(&nccl->context->abort_forced)
                    ? "NCCL's sockets were shut down to end it"
                    : "no socket of NCCL's was found to shut down");
        }
    }
    free(ending);
    nccl->ending = NULL;
    return true;
}

static bool begin_ending(struct nccl *nccl, uint64_t finalize_by_ns)
{
    struct ending *ending = malloc(sizeof *ending);
    if (!ending)
        return false;
    *ending = (struct ending){.api = nccl->api,
                              .comm = nccl->comm,
                              .gpu = nccl->context->gpu,
                              .finalize_by_ns = finalize_by_ns};
    struct error ignored;
    if (thread_start(&ending->thread, "thorring-abort", destroy_or_abort, ending, &ignored)) {
        free(ending);
        return false;
    }
    nccl->ending = ending;
    nccl->comm = NULL;
    return true;
}

bool nccl_end(struct nccl *nccl, bool healthy, uint64_t deadline_ns)
{
    if (nccl->comm && !begin_ending(nccl, healthy ? (now_ns() + deadline_ns) / 2 : 0))
        return false;
    return (!nccl->ending || await_ending(nccl, deadline_ns)) &&
           engine_drain(nccl->context, deadline_ns);
}

void nccl_abandon_ending(struct nccl *nccl)
{
    if (nccl->ending)
        pthread_detach(nccl->ending->thread);
}
