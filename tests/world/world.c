/* `world FIRST COUNT` runs whole jobs, each from its seed. */
#include "world.h"

#include <inttypes.h>
#include <stdlib.h>

#define LONGEST_RUN_NS (30 * SECOND)

static void choose_method(struct scenario *scenario, unsigned call)
{
    uint64_t *seed = &scenario->seed;
    uint16_t *shares = scenario->shares[call];
    struct method *method = &scenario->methods[call];
    method->packs = scenario->packs && random_below(seed, 4);
    if (!scenario->two_way || random_below(seed, 5) == 0)
        return;
    method->engine = THORRING_ENGINE_DIRECT;
    const uint64_t kind = random_below(seed, 3);
    method->shares = kind ? shares : NULL;
    for (unsigned rank = 0; rank < scenario->world && kind == 2; rank++)
        shares[rank] = (uint16_t)random_below(seed, 3);
    shares[kind == 2 ? random_below(seed, scenario->world) : 0]++;
}

static void invent(struct scenario *scenario)
{
    uint64_t *seed = &scenario->seed;
    scenario->two_way = random_below(seed, 2);
    scenario->packs = random_below(seed, 6) == 0;
    const unsigned most = scenario->packs || random_below(seed, 16) ? 7
                          : scenario->two_way                       ? 23
                                                                    : 63;
    scenario->world = 2 + (unsigned)random_below(seed, most);
    scenario->segment_bytes = 16 * (1 + random_below(seed, scenario->packs ? 1024 : 16));
    const uint64_t most_count = scenario->packs ? 30000 : 12000 / scenario->world;
    scenario->calls = 1 + (unsigned)random_below(seed, MOST_CALLS);
    for (unsigned i = 0; i < scenario->calls; i++) {
        struct signature *call = &scenario->signatures[i];
        call->count = random_below(seed, random_below(seed, 4) ? most_count : 12);
        call->kind = random_below(seed, 5) ? CALL_ALL_REDUCE : CALL_BROADCAST;
        call->dtype = (uint8_t)random_below(seed, 4);
        call->op = (uint16_t)random_below(seed, 4);
        call->root =
            call->kind == CALL_BROADCAST ? (uint32_t)random_below(seed, scenario->world) : 0;
        if (call->dtype == THORRING_I32 && call->op == THORRING_AVG)
            call->op = THORRING_SUM;
        choose_method(scenario, i);
    }
}

static void plan_mishaps(struct world *world)
{
    uint64_t *seed = &world->scenario.seed;
    for (uint64_t count = min_u64((1 + random_below(seed, 5)) / 2, world->scenario.world - 1);
         count > 0; count--) {
        struct actor *actor = &world->actors[random_below(seed, world->scenario.world)];
        actor->mishap = (unsigned)(PAUSE + random_below(seed, MISHAPS - PAUSE));
        actor->mishap_call = (unsigned)random_below(seed, world->scenario.calls);
        actor->turns_to_mishap = random_below(seed, 1 << random_below(seed, 10));
        bool comes_back =
            (actor->mishap == STOP || actor->mishap == ISOLATE) && random_below(seed, 2);
        actor->lasts_ns = actor->mishap == PAUSE  ? TIMEOUT_NS / 2
                          : actor->mishap == LATE ? ARRIVAL_TIMEOUT_NS - TIMEOUT_NS / 2
                          : comes_back ? TIMEOUT_NS * 3 / 4 + random_below(seed, TIMEOUT_NS)
                                       : LONGEST_RUN_NS;
    }
}

/* Between two ranks of a ring, only the wires that the victim dialed lead to its right. */
static void cut_wires(struct actor *actor, int change)
{
    const struct node *node = &actor->node;
    for (unsigned i = 0; i < node->end_count; i++)
        if (actor->mishap == ISOLATE ||
            (node->ends[i]->peer == right_of(node->rank, node->scenario->world) &&
             (node->ends[i]->port || node->scenario->two_way)))
            wire_cut(node->ends[i], change);
}

static void end_process(struct actor *actor)
{
    actor->ended = true;
    for (unsigned i = 0; i < actor->node.end_count; i++)
        actor->node.ends[i]->closed = true;
    for (unsigned rank = 0; rank < actor->world->scenario.world; rank++)
        post_send(actor, rank, NULL, 0, true);
}

static void strike(struct actor *actor)
{
    struct error aborted = {THORRING_ABORTED, "it aborted", THORRING_FAILURE_ABORTED, NO_RANK};
    actor->struck_ns = actor->world->now_ns;
    if (actor->mishap == ABORT)
        monitor_report_error(&actor->monitor, &aborted);
    else if (actor->mishap == KILL)
        end_process(actor);
    else if (actor->mishap >= CUT)
        cut_wires(actor, 1);
}

static bool strikes_before_the_call(enum mishap mishap)
{
    return mishap == LATE || mishap == SKIP || mishap == DISAGREE;
}

static bool mishap_is_near(const struct actor *actor)
{
    return actor->mishap && !actor->struck_ns && actor->node.calls_done >= actor->mishap_call;
}

static void begin_call(struct actor *actor)
{
    struct node *node = &actor->node;
    uint64_t extra_count = 0;
    if (mishap_is_near(actor) && strikes_before_the_call(actor->mishap)) {
        strike(actor);
        if (actor->mishap != DISAGREE)
            return;
        extra_count = 1 + node->rank;
    }
    node_begin_call(node, extra_count);
    monitor_enter(&actor->monitor, &node->pipeline.job.signature);
}

/* What the caller's thread does in one turn. */
static thorring_status work(struct actor *actor, bool *busy, struct error *error)
{
    struct node *node = &actor->node;
    struct scenario *scenario = node->scenario;
    if (actor->monitor.own->local_error.status || suffers(actor, HANG) || suffers(actor, SKIP) ||
        suffers(actor, LATE) || node->calls_done == scenario->calls)
        return THORRING_OK;
    if (!node->in_call) {
        *busy = true;
        if (random_below(&scenario->seed, 20) == 0)
            begin_call(actor);
        return THORRING_OK;
    }
    if (mishap_is_near(actor) && !strikes_before_the_call(actor->mishap) &&
        actor->turns_to_mishap-- == 0) {
        strike(actor);
        return THORRING_OK;
    }
    actor->pulse++;
    if (node_step(node, busy, error) != THORRING_OK) {
        if (error->status == THORRING_MISMATCH)
            blame(error, THORRING_FAILURE_MISMATCH, NO_RANK);
        monitor_report_error(&actor->monitor, error);
    } else if (node->pipeline.done) {
        if (!node_end_call(node))
            return FAIL(error, THORRING_MISMATCH, "rank %u has a wrong result", node->rank);
        monitor_leave(&actor->monitor);
        if (node->calls_done == scenario->calls)
            monitor_begin_leaving(&actor->monitor);
    }
    return THORRING_OK;
}

/* What the control thread does in one turn. */
static thorring_status watch_over(struct actor *actor, struct error *error)
{
    struct monitor *monitor = &actor->monitor;
    struct node *node = &actor->node;
    monitor_set_time(monitor, actor->world->now_ns);
    if (!post_deliver(actor))
        return FAIL(error, THORRING_PROTOCOL_ERROR, "a heartbeat was refused");
    if (monitor_beat_is_due(monitor)) {
        watch_begin(&actor->watch, monitor->now_ns);
        node_watch(node, &actor->watch);
        watch_end(&actor->watch);
        struct observation observation = {actor->pulse, node->pipeline.exchanges_done,
                                          node->pipeline.waiting_for};
        monitor_observe(monitor, &observation, node->moved_bytes, &actor->watch.evidence);
    }
    if (monitor_advance(monitor)) {
        monitor_verdict(monitor, error, &actor->verdict);
        end_process(actor);
    } else if (monitor->own->flags & IS_LEAVING && monitor_may_go(monitor)) {
        monitor_say_goodbye(monitor);
        end_process(actor);
    }
    return THORRING_OK;
}

static thorring_status play(struct world *world, struct error *error)
{
    for (bool running = true; running;) {
        bool busy = false;
        running = false;
        for (struct actor *actor = world->actors; actor < world->actors + world->scenario.world;
             actor++) {
            if (suffers(actor, actor->mishap) &&
                world->now_ns - actor->struck_ns >= actor->lasts_ns) {
                actor->recovered = true;
                if (actor->mishap == ISOLATE)
                    cut_wires(actor, -1);
            }
            running |=
                !actor->ended && !(suffers(actor, STOP) && actor->lasts_ns == LONGEST_RUN_NS);
            if (actor->ended || suffers(actor, STOP) || suffers(actor, PAUSE))
                continue;
            TRY(watch_over(actor, error));
            if (!actor->ended)
                TRY(work(actor, &busy, error));
        }
        world->now_ns += busy ? 100 * US : 4 * MS;
        if (world->now_ns > LONGEST_RUN_NS)
            return FAIL(error, THORRING_TIMEOUT, "the job hangs");
    }
    return referee(world, error);
}

static void open_actor(struct world *world, unsigned rank)
{
    struct actor *actor = &world->actors[rank];
    actor->world = world;
    actor->inbox_end = &actor->inbox;
    actor->watch.timeout_ns = TIMEOUT_NS;
    actor->settings = (struct settings){.rank = rank,
                                        .world = world->scenario.world,
                                        .timeout_ns = TIMEOUT_NS,
                                        .arrival_timeout_ns = ARRIVAL_TIMEOUT_NS};
    actor->monitor = (struct monitor){&actor->settings, world->roster, post_send, actor};
    monitor_open(&actor->monitor, world->now_ns);
    monitor_leave(&actor->monitor);
    node_open(&actor->node, &world->scenario, rank);
}

static void describe(const struct world *world)
{
    printf("%u ranks, %u calls%s%s\n", world->scenario.world, world->scenario.calls,
           world->scenario.two_way ? ", all joined" : "", world->scenario.packs ? ", packed" : "");
    for (const struct actor *actor = world->actors; actor < world->actors + world->scenario.world;
         actor++)
        if (actor->struck_ns)
            printf("rank %u had mishap %d in call %u at %g s, for %g s\n", actor->node.rank,
                   actor->mishap, actor->mishap_call + 2, to_seconds(actor->struck_ns),
                   to_seconds(actor->lasts_ns));
}

static thorring_status run(uint64_t seed, uint64_t *verdicts, struct error *error)
{
    struct world world = {{.seed = seed}, .now_ns = 1};
    invent(&world.scenario);
    const unsigned count = world.scenario.world;
    world.most_delay_ns = random_below(&world.scenario.seed, 8 * MS);
    world.roster = calloc(1, roster_bytes(count));
    world.actors = calloc(count, sizeof *world.actors);
    for (unsigned rank = 0; rank < count; rank++)
        open_actor(&world, rank);
    for (unsigned rank = 0; rank < count; rank++)
        for (unsigned turn = 1; turn < (world.scenario.two_way ? count : 2); turn++)
            node_connect(&world.actors[rank].node, &world.actors[(rank + turn) % count].node);
    plan_mishaps(&world);
    thorring_status status = play(&world, error);
    if (status != THORRING_OK)
        describe(&world);
    verdicts[world.actors[0].verdict.kind]++;
    for (struct actor *actor = world.actors; actor < world.actors + count; actor++) {
        node_close(&actor->node);
        monitor_close(&actor->monitor);
        post_discard(actor);
    }
    free(world.actors);
    free(world.roster);
    return status;
}

int main(int argc, char **argv)
{
    uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    uint64_t verdicts[THORRING_FAILURE_EXCLUDED + 1] = {0};
    unsigned failures = 0;
    for (uint64_t seed = first; seed < first + count && failures < 10; seed++) {
        struct error error;
        if (run(seed, verdicts, &error) != THORRING_OK) {
            printf("%s\nreplay with: %s %" PRIu64 "\n\n", error.message, argv[0], seed);
            failures++;
        }
    }
    for (thorring_failure kind = 0; thorring_failure_name(kind); kind++)
        printf("%s %" PRIu64 "\n", thorring_failure_name(kind), verdicts[kind]);
    return failures > 0;
}
