#include "cli/trial/mishap.h"

#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/report/failure.h"
#include "core/thread.h"
#include "workload.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static json_t *account(struct mishap *mishap, const thorring_verdict *verdict,
                       const thorring_timing *timing, bool abort_hung)
{
    uint64_t step = atomic_load(&mishap->step);
    bool has_clock = step > 0 && atomic_load(&mishap->clock->origin_ns);
    json_t *failure = failure_to_json(verdict, mishap->config->engine, step);
    failure_add_account(failure, mishap->config->rank,
                        has_clock ? json_real(clock_seconds(mishap->clock, verdict->known_ns))
                                  : NULL,
                        verdict, abort_hung);
    if (has_clock && timing) {
        struct timeline_record timeline;
        clock_draw_timeline(mishap->clock, timing, &timeline);
        json_object_set_new(json_array_get(json_object_get(failure, "accounts"), 0), "timeline",
                            timeline_to_json(&timeline));
    }
    return failure;
}

json_t *mishap_conclude(struct mishap *mishap, thorring_comm *comm, struct error *error)
{
    bool hung = error->status == THORRING_BUFFERS_IN_USE;
    thorring_verdict verdict;
    if (mishap->team->all_know) {
        verdict_from_error(&verdict, error);
        verdict.agreed = true;
    } else {
        thorring_comm_abort(comm, error->message);
        verdict = *thorring_last_verdict();
        if (comm && !hung)
            COPY_TEXT(error->message, verdict.message);
    }
    json_t *failure = account(mishap, &verdict, thorring_comm_timing(comm), hung);
    if (comm)
        json_object_set_new(failure, "device",
                            json_string(thorring_device_name(thorring_comm_info(comm)->device)));
    return failure;
}

/* A thread that is stuck inside a driver or inside NCCL never comes back to see the verdict. And
 * if every rank is stuck on its GPU between two calls, nobody is left to reach one. */
static void *guard(void *argument)
{
    struct mishap *mishap = argument;
    const thorring_config *config = mishap->config;
    uint64_t patience_ms = 2 * min_u64(config->abort_timeout_ms, UINT32_MAX) +
                           3 * min_u64(config->timeout_ms, UINT32_MAX);
    const uint64_t gpu_patience_ms =
        patience_ms + (config->arrival_timeout_ms ? min_u64(config->arrival_timeout_ms, UINT32_MAX)
                                                  : DEFAULT_ARRIVAL_TIMEOUT_MS);
    struct pollfd over = {.fd = mishap->over_bell, .events = POLLIN};
    for (; !over.revents; poll_for(&over, 1, 250 * MS)) {
        if (workload_waited_ns() > gpu_patience_ms * MS) {
            console_say("thorring: rank %d ends, because its GPU has not finished a kernel or a "
                        "copy after %g s. Look in dmesg for GPU errors.",
                        config->rank, to_seconds(gpu_patience_ms * MS));
            _exit(EXIT_FAILED);
        }
        pthread_mutex_lock(&mishap->lock);
        if (mishap->verdict_ns && now_ns() - mishap->verdict_ns > patience_ms * MS) {
            console_say(
                "thorring: %s\n  Rank %d was still busy %g s later, and ends without cleaning up.",
                mishap->message, config->rank, to_seconds(patience_ms * MS));
            _exit(EXIT_FAILED);
        }
        pthread_mutex_unlock(&mishap->lock);
    }
    return NULL;
}

static void on_verdict(const thorring_verdict *verdict, void *context)
{
    struct mishap *mishap = context;
    if (mishap->team->voice.tell_verdict)
        mishap->team->voice.tell_verdict(account(mishap, verdict, NULL, false));
    pthread_mutex_lock(&mishap->lock);
    if (verdict->known_ns > mishap->settled_ns) {
        COPY_TEXT(mishap->message, verdict->message);
        mishap->verdict_ns = now_ns();
        atomic_store(&mishap->has_verdict, true);
    }
    pthread_mutex_unlock(&mishap->lock);
}

static void settle(struct mishap *mishap, uint64_t settled_ns)
{
    pthread_mutex_lock(&mishap->lock);
    mishap->settled_ns = settled_ns;
    mishap->verdict_ns = 0;
    atomic_store(&mishap->has_verdict, false);
    pthread_mutex_unlock(&mishap->lock);
}

void mishap_recover(struct mishap *mishap)
{
    settle(mishap, NEVER);
}

void mishap_resume(struct mishap *mishap)
{
    settle(mishap, now_ns());
}

thorring_status mishap_open(struct mishap *mishap, thorring_config *config, struct error *error)
{
    mishap->config = config;
    config->on_verdict = on_verdict;
    config->context = mishap;
    /* In NCCL's trees a rank may send nothing to its right, and a cut there would do nothing. */
    for (unsigned i = 0; i < mishap->options->faults.count; i++)
        if (mishap->options->faults.list[i].kind == FAULT_CUT && engine_is_nccl(config->engine))
            setenv("NCCL_ALGO", "Ring", 0);
    TRY(bell_open(&mishap->over_bell, error));
    pthread_mutex_init(&mishap->lock, NULL);
    TRY(thread_start(&mishap->guard, "guard", guard, mishap, error));
    mishap->is_guarded = true;
    return THORRING_OK;
}

void mishap_close(struct mishap *mishap)
{
    if (!mishap->is_guarded)
        return;
    bell_ring(mishap->over_bell);
    pthread_join(mishap->guard, NULL);
    pthread_mutex_destroy(&mishap->lock);
    close_fd(&mishap->over_bell);
}

static thorring_status adopt(struct mishap *mishap, const struct fault *fault, struct error *error)
{
    struct faults *faults = &mishap->faults;
    if (fault->kind >= FAULT_KINDS)
        return FAIL(error, THORRING_PROTOCOL_ERROR, "a rank named a fault of no known kind");
    TRY(fault_check(fault, mishap->team->world, mishap->options->steps, error));
    for (const struct fault *known = faults->list; known < faults->list + faults->count; known++)
        if (known->rank == fault->rank)
            return memcmp(known, fault, sizeof *fault) == 0
                       ? THORRING_OK
                       : FAIL(error, THORRING_INVALID_ARGUMENT, "rank %u is given two faults",
                              fault->rank);
    if (faults->count + 1 == mishap->team->world)
        return FAIL(error, THORRING_INVALID_ARGUMENT, "the faults leave no rank to survive them");
    if (faults->count == MAX_FAULTS)
        return FAIL(error, THORRING_INVALID_ARGUMENT, "the limit is %d faults", MAX_FAULTS);
    faults->list[faults->count++] = *fault;
    return THORRING_OK;
}

thorring_status mishap_share_faults(struct mishap *mishap, struct error *error)
{
    struct team *team = mishap->team;
    struct faults all[THORRING_MAX_RANKS];
    TRY(team_gather(team, &mishap->options->faults, all, sizeof *all, error));
    thorring_status status = THORRING_OK;
    for (unsigned rank = 0; rank < team->world; rank++)
        for (unsigned i = 0; i < min_u64(all[rank].count, MAX_FAULTS) && !status; i++)
            status = adopt(mishap, &all[rank].list[i], error);
    team->all_know = status != THORRING_OK;
    return status;
}

static void strike(thorring_comm *comm, void *context)
{
    struct mishap *mishap = context;
    if (mishap->team->voice.tell_strike)
        mishap->team->voice.tell_strike(clock_seconds(mishap->clock, now_ns()));
    if (mishap->own_kind == FAULT_ABORT)
        thorring_comm_abort(comm, "as --fault asked");
    else if (!fault_spares_process(mishap->own_kind))
        kill(getpid(), mishap->own_kind == FAULT_KILL ? SIGKILL : SIGSTOP);
}

thorring_status mishap_plant(struct mishap *mishap, const struct fault *fault, struct error *error)
{
    static const thorring_fault_kind kinds[FAULT_KINDS] = {[FAULT_HANG] = THORRING_FAULT_HANG,
                                                           [FAULT_SKIP] = THORRING_FAULT_SKIP,
                                                           [FAULT_CUT] = THORRING_FAULT_CUT};
    struct team *team = mishap->team;
    if (fault->rank == team->rank)
        mishap->own_kind = fault->kind;
    if (fault->kind == FAULT_SKIP && !mishap->config->arrival_timeout_ms)
        team_say(team, "rank %u will be waited for until --arrival-timeout, which is 10m",
                 fault->rank);
    thorring_fault planted = {kinds[fault->kind], (int)fault->rank,
                              fault->exchanges == HALFWAY ? (int)team->world - 1 : fault->exchanges,
                              strike, mishap};
    return called(thorring_plant_fault(team->comm, &planted), error);
}

thorring_status mishap_begin_step(struct mishap *mishap, uint64_t step, bool *planted,
                                  struct error *error)
{
    *planted = false;
    for (unsigned i = 0; i < mishap->faults.count; i++) {
        if (mishap->faults.list[i].step == step) {
            TRY(mishap_plant(mishap, &mishap->faults.list[i], error));
            *planted = true;
        }
    }
    return THORRING_OK;
}
