/* The survivors of a failure make a new communicator, with the lowest of them as its rank 0.
 *
 * Each works out the survivors for itself, and the list goes into the key, so only ranks with the
 * same list can meet. Each watches the others' beacons meanwhile, and starts again when one goes
 * out. The survivors must be a majority of the job's first world: any two such groups share a rank,
 * so no two can both go on. */
#include "base/thread.h"
#include "lib/comm/allocator.h"
#include "lib/comm/comm.h"
#include "lib/comm/result.h"
#include "lib/common/log.h"

#include <sodium.h>
#include <sys/epoll.h>

/* Ranks that are a moment behind still have the last list. */
#define RETRY_NS (10 * MS)

struct regrouping {
    thorring_comm *failed;
    unsigned count;
    unsigned survivors[THORRING_MAX_RANKS]; /* ranks of the failed communicator, in order */
    int probes[THORRING_MAX_RANKS];         /* by those ranks */
    int lookout;                            /* readable when a probe has broken */
    uint64_t changed_ns;
};

static void drop(struct regrouping *regrouping, unsigned rank)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < regrouping->count; i++)
        if (regrouping->survivors[i] != rank)
            regrouping->survivors[kept++] = regrouping->survivors[i];
    regrouping->changed_ns = kept < regrouping->count ? now_ns() : regrouping->changed_ns;
    regrouping->count = kept;
    close_fd(&regrouping->probes[rank]);
}

/* `ranks` turns the verdict's ranks into the failed communicator's. A link costs the rank at its
 * start, so that the job goes on even if the two can no longer reach each other. */
static void drop_blamed(struct regrouping *regrouping, const thorring_verdict *verdict,
                        const unsigned *ranks)
{
    for (int i = 0; i < verdict->culprit_count; i++)
        drop(regrouping, ranks[verdict->culprits[i]]);
    if (verdict->link_from >= 0)
        drop(regrouping, ranks[verdict->link_from]);
    if (verdict->kind == THORRING_FAILURE_EXCLUDED)
        drop(regrouping, regrouping->failed->context.settings.rank);
}

static thorring_status watch_beacons(struct regrouping *regrouping, struct error *error)
{
    const struct engine_context *context = &regrouping->failed->context;
    if ((regrouping->lookout = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return FAIL_ERRNO(error, "cannot watch the other ranks");
    for (unsigned i = regrouping->count; i-- > 0;) {
        const unsigned rank = regrouping->survivors[i];
        if (rank == context->settings.rank)
            continue;
        int fd = regrouping->probes[rank] =
            socket_connect(&(struct route){regrouping->failed->membership.addresses[rank],
                                           context->roster->members[rank].beacon_port});
        if (fd < 0)
            drop(regrouping, rank);
        else if (!socket_keep_alive(fd, context->settings.timeout_ns) ||
                 epoll_ctl(regrouping->lookout, EPOLL_CTL_ADD, fd,
                           &(struct epoll_event){EPOLLRDHUP, {.u32 = rank}}) < 0)
            return FAIL_ERRNO(error, "cannot watch the other ranks");
    }
    return THORRING_OK;
}

static thorring_status plan_rendezvous(struct regrouping *regrouping, struct settings *settings,
                                       struct error *error)
{
    const thorring_comm *failed = regrouping->failed;
    const struct member *members = failed->context.roster->members;
    const struct membership *membership = &failed->membership;
    for (struct epoll_event event; epoll_wait(regrouping->lookout, &event, 1, 0) > 0;)
        drop(regrouping, event.data.u32);
    uint8_t list[THORRING_MAX_RANKS];
    *settings = failed->context.settings;
    settings->rank = settings->world = regrouping->count;
    for (unsigned i = 0; i < regrouping->count; i++) {
        list[i] = members[regrouping->survivors[i]].first_rank;
        settings->rank = list[i] == membership->first_rank ? i : settings->rank;
    }
    if (settings->rank == regrouping->count || 2 * regrouping->count <= membership->first_world) {
        error_format(error, THORRING_PEER_LOST,
                     settings->rank == regrouping->count
                         ? "%s cannot go on: the failure has excluded it"
                         : "%s cannot go on: %u ranks are left of %u, and that is no majority",
                     failed->context.failure.who, regrouping->count, membership->first_world);
        return THORRING_PEER_LOST;
    }
    const unsigned leader = regrouping->survivors[0];
    const in_addr_t address = membership->addresses[leader];
    crypto_generichash(settings->key, KEY_BYTES, list, regrouping->count, membership->key,
                       KEY_BYTES);
    snprintf(settings->rendezvous, sizeof settings->rendezvous, "%s:%u",
             membership->on_loopback                               ? "127.0.0.1"
             : settings->rank == 0 || address_is_loopback(address) ? "0.0.0.0"
                                                                   : address_text(address).text,
             members[leader].reserved_port);
    settings->on_listening = NULL;
    settings->interruption = &regrouping->lookout;
    return THORRING_OK;
}

/* A rank that leaves a rendezvous may only have learnt of a death first, so no more is held against
 * anyone than having kept all the others waiting. Deaths show at the beacons. */
static void learn_from(struct regrouping *regrouping, const unsigned *ranks,
                       const struct error *error, uint64_t lasted_ns)
{
    if (error->status != THORRING_TIMEOUT ||
        lasted_ns < regrouping->failed->context.settings.join_timeout_ns / 2)
        return;
    const thorring_verdict *verdict = thorring_last_verdict();
    if (verdict->kind == THORRING_FAILURE_NONE)
        drop(regrouping, ranks[0]);
    else
        drop_blamed(regrouping, verdict, ranks);
}

static thorring_status regroup(struct regrouping *regrouping, thorring_comm **smaller,
                               struct error *error)
{
    const struct engine_context *context = &regrouping->failed->context;
    unsigned ranks[THORRING_MAX_RANKS];
    for (; regrouping->count < context->settings.world; regrouping->count++) {
        regrouping->survivors[regrouping->count] = ranks[regrouping->count] = regrouping->count;
        regrouping->probes[regrouping->count] = -1;
    }
    drop_blamed(regrouping, &context->failure.verdict, ranks);
    TRY(watch_beacons(regrouping, error));
    for (regrouping->changed_ns = now_ns();; poll_for(NULL, 0, RETRY_NS)) {
        struct settings settings;
        struct interfaces lanes;
        TRY(plan_rendezvous(regrouping, &settings, error));
        TRY(interfaces_find(settings.lanes, &lanes, error));
        memcpy(ranks, regrouping->survivors, sizeof ranks);
        LOG(INFO, &context->settings, "shrinking: trying to become rank %u of %u survivors",
            settings.rank, settings.world);
        const uint64_t start_ns = now_ns();
        if (comm_make(&settings, &regrouping->failed->membership, smaller, error) == THORRING_OK)
            return THORRING_OK;
        learn_from(regrouping, ranks, error, now_ns() - start_ns);
        if (now_ns() - regrouping->changed_ns > 2 * settings.join_timeout_ns ||
            error->status == THORRING_UNAVAILABLE || error->status == THORRING_NO_MEMORY)
            return error->status;
    }
}

/* The calling thread may never have chosen a device. */
static thorring_status regroup_on_same_gpu(thorring_comm *failed, thorring_comm **smaller,
                                           struct error *error)
{
    struct gpu *gpu = failed->context.gpu;
    struct regrouping regrouping = {failed, .lookout = -1};
    if (gpu)
        TRY(gpu->ops->push_context(gpu, error));
    thorring_status status = regroup(&regrouping, smaller, error);
    if (gpu)
        gpu->ops->pop_context(gpu);
    for (unsigned rank = 0; rank < failed->context.settings.world; rank++)
        close_fd(&regrouping.probes[rank]);
    close_fd(&regrouping.lookout);
    return status;
}

thorring_status thorring_comm_shrink(thorring_comm *failed, thorring_comm **smaller)
{
    struct error error;
    if (smaller)
        *smaller = NULL;
    if (!failed || !smaller || !failure_raised(&failed->context.failure))
        return publish_result(NULL,
                              FAIL(&error, THORRING_INVALID_ARGUMENT,
                                   "only a communicator that has failed can be shrunk"),
                              &error);
    /* This stops the engine, if no call has yet. */
    thorring_status status = thorring_barrier(failed) == THORRING_BUFFERS_IN_USE
                                 ? comm_await_idle(failed, &error)
                                 : THORRING_OK;
    if (status == THORRING_OK)
        status = regroup_on_same_gpu(failed, smaller, &error);
    if (status != THORRING_OK) {
        membership_withdraw(&failed->membership);
        return error_publish(&error, &failed->context.failure.verdict);
    }
    (*smaller)->allocations = failed->allocations;
    failed->allocations = NULL;
    return THORRING_OK;
}
