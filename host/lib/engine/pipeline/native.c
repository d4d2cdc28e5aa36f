#include "lib/engine/pipeline/native.h"

#include "base/thread.h"
#include "lib/common/log.h"
#include "lib/device/cpu/cpu.h"
#include "lib/engine/pipeline/faults.h"
#include "lib/engine/pipeline/paths.h"
#include "lib/engine/pipeline/traffic.h"

#include <inttypes.h>
#include <stdlib.h>

/* Below this, waking other threads costs more than they save. */
#define SMALL_CALL_BYTES (256 * KIB)

struct native {
    struct engine engine;
    struct engine_context *context;
    struct paths paths;
    struct pipeline pipeline;
    struct worker_pool *pool;
    uint64_t backlog_bytes;
    struct socket_history *histories; /* one for each channel */
    struct tuner tuner;
    int64_t busy_us[THORRING_MAX_RANKS][2];
    uint32_t *readings;
};

static thorring_status accept_call(struct engine *engine, const struct call *call,
                                   struct error *error)
{
    const struct native *native = (struct native *)engine;
    if (native->context->settings.path == THORRING_PATH_COHERENT &&
        !(call->output.host && call->output.device))
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "the coherent path needs memory that both the CPU and the GPU can reach, such "
                    "as thorring_alloc()'s");
    return THORRING_OK;
}

static thorring_status copy_on_gpu(struct engine_context *context, char *to, const char *from,
                                   uint64_t bytes, struct error *error)
{
    struct device *device = &context->gpu->device;
    struct work copy = {.copy_to = to, .copy_from = from, .copy_bytes = bytes};
    thorring_status status = device->ops->submit(device, TICKET_WHOLE_CALL, &copy, error);
    return status == THORRING_IN_PROGRESS
               ? engine_await(context, device, TICKET_WHOLE_CALL, NEVER, error)
               : status;
}

/* Copies the input to the output in pieces, so that a long copy shows progress and notices a
 * failure. Host memory passes through a pinned pool, because a copy between the GPU and pageable
 * memory blocks with no deadline. */
static thorring_status copy_input(struct native *native, const struct call *call, uint64_t bytes,
                                  struct error *error)
{
    struct engine_context *context = native->context;
    char *pinned = native->paths.slots.outbound.host;
    for (uint64_t done = 0, piece; done < bytes; done += piece) {
        const char *from = buffer_address(call->input) + done;
        char *to = buffer_address(call->output) + done;
        piece = min_u64(bytes - done, native->paths.slots.bytes);
        TRY(failure_check(&context->failure, error));
        if (call->input.host && call->output.host) {
            memcpy(to, from, piece);
        } else if (call->input.host) {
            memcpy(pinned, from, piece);
            TRY(copy_on_gpu(context, to, pinned, piece, error));
        } else if (call->output.host) {
            TRY(copy_on_gpu(context, pinned, from, piece, error));
            memcpy(to, pinned, piece);
        } else {
            TRY(copy_on_gpu(context, to, from, piece, error));
        }
        atomic_fetch_add(control_moved_bytes(context->control), piece);
    }
    return THORRING_OK;
}

/* The GPU reduces device memory and, on the coherent path, memory that both sides can reach. The
 * CPU reduces other host memory, which is faster than two trips over PCIe and gives the same
 * bits. */
static void choose_device(const struct native *native, struct transfer_job *job)
{
    bool coherent = native->paths.inbound_kind == GPU_MEMORY_REGISTERED && job->input.device &&
                    job->output.device;
    job->adds_on_cpu = !native->context->gpu || (job->output.host && !coherent);
    job->device = job->adds_on_cpu ? cpu_device() : &native->context->gpu->device;
    if (job->adds_on_cpu) {
        job->input.device = job->input.host;
        job->output.device = job->output.host;
    }
}

static thorring_status drive_call(struct native *native, const struct call *call, bool alone,
                                  struct error *error)
{
    struct engine_context *context = native->context;
    struct pipeline *pipeline = &native->pipeline;
    uint64_t backlog_bytes =
        max_u64(pipeline->schedule.segment_elems * pipeline->element_bytes, 128 * KIB);
    if (backlog_bytes != native->backlog_bytes)
        traffic_limit_backlog(pipeline, native->backlog_bytes = backlog_bytes);
    TRY(traffic_pace(context, pipeline, &pipeline->job.method, native->tuner.cabling, error));
    /* The root receives nothing, so without this barrier it would not notice a mismatched call. */
    if (call->signature.kind == CALL_BROADCAST)
        TRY(control_exchange(context->control, NULL, 0, NULL, 0, error));
    if (call->planted.any)
        TRY(drill_run_to_fault(context, pipeline, native->pool, &call->planted, alone, error));
    return worker_pool_run(native->pool, alone, error);
}

static thorring_status share_readings(struct native *native, uint64_t call_ns, struct error *error)
{
    const struct transfer_job *job = &native->pipeline.job;
    const unsigned world = native->context->settings.world;
    struct tuner_reading own = {(uint32_t)min_u64(call_ns / US, UINT32_MAX)};
    traffic_count_busy(&native->pipeline, native->busy_us, 1);
    for (unsigned peer = 0; peer < world; peer++)
        own.busy_us[peer] = (uint32_t)min_u64(
            max_u64(native->busy_us[peer][0], native->busy_us[peer][1]), UINT32_MAX);
    TRY(control_exchange(native->context->control, &own, 0, native->readings, reading_bytes(world),
                         error));
    if (tuner_learn(&native->tuner, &job->signature, &job->method, native->readings))
        memset(native->busy_us, 0, sizeof native->busy_us);
    return THORRING_OK;
}

static thorring_status run(struct engine *engine, const struct call *call, struct error *error)
{
    struct native *native = (struct native *)engine;
    const struct settings *settings = &native->context->settings;
    const struct signature *signature = &call->signature;
    uint64_t element_bytes = thorring_dtype_bytes(signature->dtype);
    uint64_t bytes = signature->count * element_bytes;
    struct transfer_job job = {.call = call->number,
                               .signature = *signature,
                               .input = call->input,
                               .output = call->output};

    /* Usually every element of the output is written on its way through, and needs no copy. */
    bool never_receives = settings->world == 1 ||
                          (signature->kind == CALL_BROADCAST && signature->root == settings->rank);
    bool kinds_differ = !call->input.host != !call->output.host;
    if (buffer_address(call->input) != buffer_address(call->output) &&
        (never_receives || kinds_differ)) {
        TRY(copy_input(native, call, bytes, error));
        job.input = job.output;
    }
    choose_device(native, &job);
    thorring_timing *timing = &native->context->timing;
    job.method = tuner_choose(&native->tuner, signature, &timing->reason);
    timing->engine = job.method.engine;
    timing->compressed = job.method.packs;
    timing->share = share_of(&job.method, settings->world, settings->rank);
    const bool learns = tuner_wants_readings(&native->tuner, signature);
    if (learns)
        traffic_count_busy(&native->pipeline, native->busy_us, -1);
    pipeline_begin(&native->pipeline, &job);
    LOG(DEBUG, settings,
        "call %" PRIu64 " runs on %s, %s, added by the %s, in segments of %" PRIu64 " bytes%s%s",
        call->number, thorring_engine_name(job.method.engine),
        job.method.packs ? "compressed" : "uncompressed", job.adds_on_cpu ? "CPU" : "GPU",
        native->pipeline.schedule.segment_elems * element_bytes, timing->reason ? ": " : "",
        timing->reason ? timing->reason : "");
    thorring_status status = drive_call(native, call, bytes <= SMALL_CALL_BYTES, error);
    timeline_end(&native->pipeline.timeline, timing);
    TRY(status);
    return learns ? share_readings(native, now_ns() - timing->entered_ns, error) : THORRING_OK;
}

/* On a ring the receivers have their own sockets. Otherwise they share the senders' sockets. */
static void observe(void *engine, struct observation *observation, struct watch *watch)
{
    struct native *native = engine;
    const struct pipeline *pipeline = &native->pipeline;
    struct socket_history *history = native->histories;
    struct socket_sample sample;
    for (unsigned i = 0; i < pipeline->receiver_count; i++, history++) {
        if (!socket_take_sample(pipeline->receivers[i].channel->fd, &sample))
            continue;
        sample.is_idle = pipeline->two_way && !atomic_load(&pipeline->receivers[i].in->is_awaited);
        watch_add(watch, history, &sample);
    }
    for (unsigned i = 0; i < pipeline->sender_count && !pipeline->two_way; i++, history++)
        if (socket_take_sample(pipeline->senders[i].channel->fd, &sample))
            watch_add(watch, history, &sample);
    observation->pulse = worker_pool_pulse(native->pool);
    observation->exchanges_done = atomic_load(&pipeline->exchanges_done);
    observation->waiting_for = atomic_load(&pipeline->waiting_for);
}

static bool halt(struct engine *engine, uint64_t deadline_ns)
{
    return engine_drain(((struct native *)engine)->context, deadline_ns);
}

static bool close_native(struct engine *engine)
{
    struct native *native = (struct native *)engine;
    worker_pool_stop(native->pool);
    bool may_free = engine_may_free(native->context);
    if (may_free)
        paths_close(&native->paths, native->context);
    else
        paths_abandon(&native->paths, native->context);
    if (native->pipeline.world)
        pipeline_close(&native->pipeline);
    free(native->histories);
    free(native->readings);
    free(native);
    return may_free;
}

static uint64_t sent_bytes(struct engine *engine, unsigned lane)
{
    struct native *native = (struct native *)engine;
    bool is_peer =
        native->paths.slots.on_right_gpu && lane + 1 == native->context->links.lanes.count;
    return atomic_load(&native->pipeline.sent_bytes[is_peer ? PEER_LANE : lane]);
}

static uint64_t sent_chunks(struct engine *engine)
{
    return atomic_load(&((struct native *)engine)->pipeline.sent_chunks);
}

static thorring_status connect_pipeline(struct native *native, struct error *error)
{
    struct engine_context *context = native->context;
    struct pipeline *pipeline = &native->pipeline;
    pipeline->rank = context->settings.rank;
    pipeline->world = context->settings.world;
    pipeline->epoch = context->roster->epoch;
    pipeline->max_segment_bytes = context->settings.segment_bytes;
    pipeline->slots = native->paths.slots;
    pipeline->moved_bytes = control_moved_bytes(context->control);
    pipeline->two_way = context->links.topology != LINKS_RING;
    pipeline->credits.is_granting = native->paths.left_writes_here;
    unsigned channels = 0;
    for (unsigned peer = 0; peer < pipeline->world; peer++)
        channels +=
            context->links.dialed[peer].channel_count + context->links.accepted[peer].channel_count;
    native->histories = calloc(channels + 1, sizeof *native->histories);
    native->readings = calloc(pipeline->world + 1, reading_bytes(pipeline->world));
    if (!pipeline_open(pipeline, channels) || !native->histories || !native->readings)
        return FAIL_MEMORY(error);
    /* Each rank starts with its right neighbour, so that they do not all send to one peer first. */
    for (unsigned turn = 1; turn < pipeline->world; turn++) {
        const unsigned peer = (pipeline->rank + turn) % pipeline->world;
        for (unsigned i = 0; i < context->links.dialed[peer].channel_count; i++)
            pipeline_add_channel(pipeline, &context->links.dialed[peer].channels[i], peer, true);
        for (unsigned i = 0; i < context->links.accepted[peer].channel_count; i++)
            pipeline_add_channel(pipeline, &context->links.accepted[peer].channels[i], peer, false);
    }
    return THORRING_OK;
}

thorring_status native_open(struct engine_context *context, struct engine **engine,
                            struct error *error)
{
    static const struct engine_ops ops = {.accept = accept_call,
                                          .run = run,
                                          .halt = halt,
                                          .close = close_native,
                                          .sent_bytes = sent_bytes,
                                          .sent_chunks = sent_chunks};
    struct native *native = calloc(1, sizeof *native);
    if (!native)
        return FAIL_MEMORY(error);
    native->engine.ops = &ops;
    native->context = context;
    native->tuner.settings = &context->settings;
    *engine = &native->engine;
    TRY(paths_open(&native->paths, context, error));
    TRY(connect_pipeline(native, error));
    TRY(traffic_find_cabling(context, &native->tuner.cabling, error));
    TRY(worker_pool_start(&native->pool, context, &native->pipeline, error));
    control_observe(context->control, observe, native);
    return THORRING_OK;
}
