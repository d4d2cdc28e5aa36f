#include "lib/engine/pipeline/worker_pool.h"

#include "base/thread.h"
#include "lib/common/log.h"

#include <sched.h>
#include <stdlib.h>

#define DEVICE_POLL_NS (30 * US)
/* A small call spins this long, because it often ends sooner than a sleeping core would wake. */
#define SPIN_NS (500 * US)

/* One channel in one direction. */
struct task {
    bool sends;
    unsigned index; /* of its sender or receiver */
    unsigned worker;
    int fd;
    unsigned wants;
};

struct worker {
    struct worker_pool *pool;
    pthread_t thread;
    int wakeup;
    atomic_bool sleeping;
    atomic_bool wants_change;
    atomic_bool has_waited; /* for the network, since the last pulse */
    unsigned task_count;
    struct task *tasks; /* those that have a part in the call */
    struct pollfd *fds; /* one for each, and two more */
};

struct worker_pool {
    struct engine_context *context;
    struct pipeline *pipeline;
    struct task *tasks;
    unsigned task_count;
    struct worker inline_worker; /* takes every task */
    uint64_t spin_end_ns;
    struct worker *workers;
    unsigned count;
    unsigned started; /* worker 0 is the caller, and counts as started */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t round;
    unsigned busy;
    bool stopping;

    uint64_t pulse; /* used only by the control thread */
};

static thorring_status step(struct worker *worker, unsigned *wants, struct error *error)
{
    struct pipeline *pipeline = worker->pool->pipeline;
    for (struct task *task = worker->tasks; task < worker->tasks + worker->task_count; task++) {
        if (task->wants & (WANT_AGAIN | WANT_CHANGE)) {
            task->wants = 0;
            TRY((task->sends ? pipeline_send : pipeline_receive)(pipeline, task->index,
                                                                 &task->wants, error));
        }
        *wants |= task->wants;
    }
    return pipeline_advance(pipeline, wants, error);
}

static void wake_others(const struct worker *self)
{
    struct worker_pool *pool = self->pool;
    bool done = atomic_load(&pool->pipeline->done);
    for (struct worker *other = pool->workers; other < pool->workers + pool->count; other++)
        if (other != self && (done || atomic_load(&other->wants_change)) &&
            atomic_exchange(&other->sleeping, false))
            wakeup_signal(other->wakeup);
}

/* Learns which sockets are ready, and sleeps if there is nothing else to do. */
static void wait_for_events(struct worker *worker, unsigned wants, uint64_t generation)
{
    struct worker_pool *pool = worker->pool;
    struct pollfd *fds = worker->fds;
    unsigned count = worker->task_count;
    for (unsigned i = 0; i < count; i++) {
        unsigned task_wants = worker->tasks[i].wants;
        short events = (short)((task_wants & WANT_READ ? POLLIN : 0) |
                               (task_wants & WANT_WRITE ? POLLOUT : 0));
        fds[i] = (struct pollfd){.fd = events ? worker->tasks[i].fd : -1, .events = events};
    }
    fds[count] = (struct pollfd){.fd = worker->wakeup, .events = POLLIN};
    fds[count + 1] = (struct pollfd){.fd = pool->context->failure.wakeup, .events = POLLIN};

    /* We set the flags before reading the generation, and a writer makes its change before reading
     * the flags. So either we see the change, or the writer sees that we sleep. */
    atomic_store(&worker->wants_change, wants & WANT_CHANGE);
    atomic_store(&worker->sleeping, true);
    bool ready = wants & WANT_AGAIN || atomic_load(&pool->pipeline->generation) != generation;
    uint64_t device_ns = worker == &pool->inline_worker ? 0 : DEVICE_POLL_NS;
    if (!(wants & WANT_DEVICE))
        atomic_store_explicit(&worker->has_waited, true, memory_order_relaxed);
    if (!ready && worker == &pool->inline_worker && now_ns() < pool->spin_end_ns) {
        sched_yield();
        poll_for(fds, count, 0);
    } else if (!ready) {
        poll_for(fds, count + 2,
                 wants & WANT_DEVICE ? device_ns : pool->context->settings.timeout_ns / 16);
    }
    atomic_store(&worker->sleeping, false);
    if (ready && wants & (WANT_READ | WANT_WRITE))
        poll_for(fds, count, 0);

    if (fds[count].revents)
        wakeup_clear(worker->wakeup);
    for (unsigned i = 0; i < count; i++)
        if (fds[i].revents)
            worker->tasks[i].wants |= WANT_AGAIN;
}

static void take_tasks(struct worker *worker)
{
    const struct worker_pool *pool = worker->pool;
    const struct pipeline *pipeline = pool->pipeline;
    worker->task_count = 0;
    for (const struct task *task = pool->tasks; task < pool->tasks + pool->task_count; task++) {
        const struct sender *sender = &pipeline->senders[task->sends ? task->index : 0];
        const struct receiver *receiver = &pipeline->receivers[task->sends ? 0 : task->index];
        if ((worker == &pool->inline_worker || worker == &pool->workers[task->worker]) &&
            (task->sends ? pipeline_uses(pipeline, &sender->out->flow, sender->is_first)
                         : pipeline_uses(pipeline, &receiver->in->flow, receiver->is_first)))
            worker->tasks[worker->task_count++] = *task;
    }
}

static void drive(struct worker *worker)
{
    struct engine_context *context = worker->pool->context;
    struct pipeline *pipeline = worker->pool->pipeline;
    take_tasks(worker);
    for (;;) {
        uint64_t generation = atomic_load(&pipeline->generation);
        if (atomic_load(&pipeline->done) || failure_raised(&context->failure))
            return;
        unsigned wants = 0;
        struct error error;
        if (step(worker, &wants, &error) != THORRING_OK) {
            control_fail(context->control, &error);
            return;
        }
        if (atomic_load(&pipeline->generation) != generation)
            wake_others(worker);
        if (!atomic_load(&pipeline->done))
            wait_for_events(worker, wants, generation);
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct worker_pool *pool = worker->pool;
    engine_adopt_thread(pool->context, "thorring lane");
    pthread_mutex_lock(&pool->lock);
    for (uint64_t round = 0;; round++) {
        while (pool->round == round && !pool->stopping)
            pthread_cond_wait(&pool->changed, &pool->lock);
        if (pool->stopping)
            break;
        pthread_mutex_unlock(&pool->lock);
        drive(worker);
        pthread_mutex_lock(&pool->lock);
        if (--pool->busy == 0)
            pthread_cond_broadcast(&pool->changed);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

thorring_status worker_pool_run(struct worker_pool *pool, bool alone, struct error *error)
{
    if (alone) {
        pool->spin_end_ns = now_ns() + SPIN_NS;
        drive(&pool->inline_worker);
    } else {
        pthread_mutex_lock(&pool->lock);
        pool->round++;
        pool->busy = pool->count - 1;
        pthread_cond_broadcast(&pool->changed);
        pthread_mutex_unlock(&pool->lock);
        drive(&pool->workers[0]);
        pthread_mutex_lock(&pool->lock);
        while (pool->busy > 0)
            pthread_cond_wait(&pool->changed, &pool->lock);
        pthread_mutex_unlock(&pool->lock);
    }
    return atomic_load(&pool->pipeline->done) ? THORRING_OK
                                              : failure_check(&pool->context->failure, error);
}

uint64_t worker_pool_pulse(struct worker_pool *pool)
{
    bool all_waited = true;
    for (unsigned i = 0; i < pool->count; i++)
        all_waited &= atomic_load(&pool->workers[i].has_waited);
    if (!atomic_exchange(&pool->inline_worker.has_waited, false) && !all_waited)
        return pool->pulse;
    for (unsigned i = 0; i < pool->count; i++)
        atomic_store(&pool->workers[i].has_waited, false);
    return ++pool->pulse;
}

static const struct channel *channel_of(const struct pipeline *pipeline, bool sends, unsigned index)
{
    return sends ? pipeline->senders[index].channel : pipeline->receivers[index].channel;
}

/* A bit for each lane that is used in one direction. */
static uint32_t lanes_of(const struct pipeline *pipeline, bool sends)
{
    uint32_t lanes = 0;
    for (unsigned i = 0; i < (sends ? pipeline->sender_count : pipeline->receiver_count); i++)
        lanes |= UINT32_C(1) << channel_of(pipeline, sends, i)->lane;
    return lanes;
}

/* One core cannot fill a fast lane, so where this rank's share of the cores allows, a lane gets
 * threads for each direction, up to one for each socket. Returns how many a direction gets. */
static unsigned threads_each_way(const struct engine_context *context, unsigned lanes)
{
    unsigned sharers = roster_count(context->roster, context->settings.rank, members_share_machine);
    return (unsigned)min_u64(machine_cores() / max_u64((uint64_t)2 * sharers * lanes, 1),
                             context->settings.sockets_per_lane);
}

static void assign(struct worker_pool *pool, bool sends, unsigned each_way)
{
    const struct pipeline *pipeline = pool->pipeline;
    const uint32_t lanes = lanes_of(pipeline, sends);
    unsigned seen[THORRING_MAX_LANES] = {0};
    for (unsigned i = 0; i < (sends ? pipeline->sender_count : pipeline->receiver_count); i++) {
        const struct channel *channel = channel_of(pipeline, sends, i);
        unsigned lane = (unsigned)__builtin_popcount(lanes & ((UINT32_C(1) << channel->lane) - 1));
        unsigned worker = each_way ? (lane * each_way + seen[lane]++ % each_way) * 2 + sends : lane;
        pool->tasks[pool->task_count++] = (struct task){sends, i, worker, channel->fd, WANT_AGAIN};
    }
}

static thorring_status equip(struct worker *worker, struct worker_pool *pool, struct error *error)
{
    size_t tasks = 2;
    for (unsigned i = 0; i < pool->task_count; i++)
        tasks += worker == &pool->inline_worker || worker == &pool->workers[pool->tasks[i].worker];
    worker->pool = pool;
    worker->wakeup = -1;
    worker->tasks = calloc(tasks, sizeof *worker->tasks);
    worker->fds = calloc(tasks, sizeof *worker->fds);
    if (!worker->tasks || !worker->fds)
        return FAIL_MEMORY(error);
    return worker == &pool->inline_worker ? THORRING_OK : wakeup_open(&worker->wakeup, error);
}

static void unequip(struct worker *worker)
{
    close_fd(&worker->wakeup);
    free(worker->tasks);
    free(worker->fds);
}

thorring_status worker_pool_start(struct worker_pool **created, struct engine_context *context,
                                  struct pipeline *pipeline, struct error *error)
{
    unsigned lanes = (unsigned)max_u64(__builtin_popcount(lanes_of(pipeline, true)),
                                       __builtin_popcount(lanes_of(pipeline, false)));
    unsigned each_way = threads_each_way(context, lanes);
    unsigned count = (unsigned)max_u64(each_way ? 2 * each_way * lanes : lanes, 1);
    struct worker_pool *pool = calloc(1, sizeof *pool);
    struct worker *workers = calloc(count, sizeof *workers);
    struct task *tasks =
        calloc(pipeline->sender_count + pipeline->receiver_count + 1, sizeof *tasks);
    if (!pool || !workers || !tasks) {
        free(tasks);
        free(pool);
        free(workers);
        return FAIL_MEMORY(error);
    }
    LOG(INFO, &context->settings, "worker threads: %u, including the calling thread", count);
    *created = pool;
    pool->context = context;
    pool->pipeline = pipeline;
    pool->workers = workers;
    pool->started = 1;
    pool->tasks = tasks;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    assign(pool, true, each_way);
    assign(pool, false, each_way);
    TRY(equip(&pool->inline_worker, pool, error));
    while (pool->count < count)
        TRY(equip(&workers[pool->count++], pool, error));
    for (; pool->started < count; pool->started++)
        TRY(thread_start(&workers[pool->started].thread, "thorring-lane", work,
                         &workers[pool->started], error));
    return THORRING_OK;
}

void worker_pool_stop(struct worker_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 1; i < pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    for (unsigned i = 0; i < pool->count; i++)
        unequip(&pool->workers[i]);
    unequip(&pool->inline_worker);
    free(pool->tasks);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}
