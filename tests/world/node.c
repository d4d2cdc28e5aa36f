#include "node.h"

#include "lib/device/cpu/cpu.h"
#include "program/values.h"

#include <stdlib.h>

enum { PARKED_TILES = 64 };

static struct late_work *work_of(struct device *device, unsigned ticket)
{
    return &((struct late_device *)device)->works[ticket / MAX_SLOTS][ticket % MAX_SLOTS];
}

static thorring_status submit_late(struct device *device, unsigned ticket, const struct work *work,
                                   struct error *error)
{
    if (work_of(device, ticket)->pending)
        return FAIL(error, THORRING_CUDA_ERROR, "a ticket is used again before its work is done");
    *work_of(device, ticket) = (struct late_work){true, *work};
    return THORRING_IN_PROGRESS;
}

static thorring_status poll_late(struct device *device, unsigned ticket, struct error *error)
{
    struct late_work *late = work_of(device, ticket);
    if (late->pending && random_below(((struct late_device *)device)->seed, 3) == 0) {
        late->pending = false;
        cpu_device()->ops->submit(cpu_device(), ticket, &late->work, error);
    }
    return late->pending ? THORRING_IN_PROGRESS : THORRING_OK;
}

static struct buffer make_pool(uint64_t bytes)
{
    char *pool = malloc(max_u64(bytes, 1));
    return (struct buffer){pool, pool};
}

/* A node gets few slots, so that the windows are often full. */
void node_open(struct node *node, struct scenario *scenario, unsigned rank)
{
    static const struct device_ops ops = {.submit = submit_late, .poll = poll_late};
    struct pipeline *pipeline = &node->pipeline;
    const unsigned peers = scenario->two_way ? scenario->world - 1 : 1;
    const unsigned channels = 2 * peers * MAX_WIRES;
    node->scenario = scenario;
    node->rank = rank;
    node->device.device.ops = &ops;
    node->device.seed = &scenario->seed;
    pipeline->rank = rank;
    pipeline->world = scenario->world;
    pipeline->max_segment_bytes = scenario->segment_bytes;
    pipeline->moved_bytes = &node->moved_bytes;
    pipeline->two_way = scenario->two_way;
    struct slots *slots = &pipeline->slots;
    *slots = slots_measure(scenario->segment_bytes, scenario->world, scenario->two_way);
    slots->count = (unsigned)min_u64(slots->count, 4 * peers + scenario->segment_bytes / 16 % 32);
    slots->parked_tiles = PARKED_TILES;
    slots->inbound = make_pool(slots->bytes);
    slots->outbound = make_pool(slots->bytes);
    slots->lengths = make_pool(slots_lengths_bytes(slots));
    slots->on_gpu = make_pool(slots->bytes).device;
    pipeline_open(pipeline, channels);
    node->wires = calloc(channels / 2, sizeof *node->wires);
    node->ends = calloc(channels, sizeof(void *));
    for (unsigned side = 0; side < 2; side++) {
        node->device.works[side] = calloc(slots->count, sizeof(struct late_work));
        node->sleepers[side] = calloc(channels, sizeof(struct sleeper));
    }
}

void node_connect(struct node *node, struct node *peer)
{
    struct scenario *scenario = node->scenario;
    for (uint64_t left = 1 + random_below(&scenario->seed, MAX_WIRES); left > 0; left--) {
        struct wire *wire = &node->wires[node->wire_count++];
        wire_open(wire, (uint16_t)(node->rank << 8 | node->wire_count), scenario->packs ? 16 : 1,
                  &scenario->seed);
        wire->sender.peer = peer->rank;
        wire->receiver.peer = node->rank;
        node->ends[node->end_count++] = &wire->sender;
        peer->ends[peer->end_count++] = &wire->receiver;
        pipeline_add_channel(&node->pipeline, &wire->sender.channel, peer->rank, true);
        pipeline_add_channel(&peer->pipeline, &wire->receiver.channel, node->rank, false);
    }
    peer->pipeline.credits.is_granting =
        !scenario->two_way && !scenario->packs && random_below(&scenario->seed, 3) == 0;
    if (peer->pipeline.credits.is_granting)
        node->pipeline.slots.on_right_gpu = peer->pipeline.slots.on_gpu;
}

void node_watch(struct node *node, struct watch *watch)
{
    for (unsigned i = 0; i < node->end_count; i++) {
        struct wire_end *end = node->ends[i];
        wire_watch(end,
                   node->pipeline.two_way &&
                       !inflow_from(&node->pipeline, end->peer, end->port)->is_awaited,
                   watch);
    }
}

static void free_buffers(struct node *node)
{
    if (node->output != node->input)
        free(node->output);
    free(node->input);
    node->input = node->output = NULL;
}

void node_close(struct node *node)
{
    free_buffers(node);
    const struct slots *slots = &node->pipeline.slots;
    for (unsigned i = 0; i < node->wire_count; i++)
        wire_close(&node->wires[i]);
    void *held[] = {slots->inbound.host,  slots->outbound.host, slots->lengths.host,
                    slots->on_gpu,        node->wires,          node->ends,
                    node->sleepers[0],    node->sleepers[1],    node->device.works[0],
                    node->device.works[1]};
    for (size_t i = 0; i < LENGTH(held); i++)
        free(held[i]);
    pipeline_close(&node->pipeline);
}

static uint32_t input_at(const struct node *node, unsigned rank, uint64_t index)
{
    if (node->scenario->packs && index / 700 % 5 == 1)
        return 0;
    return generate_value(node->scenario->signatures[node->calls_done].dtype,
                          key_of_run(rank, node->calls_done), (uint32_t)index);
}

void node_begin_call(struct node *node, uint64_t extra_count)
{
    uint64_t *seed = &node->scenario->seed;
    struct signature signature = node->scenario->signatures[node->calls_done];
    size_t size = thorring_dtype_bytes(signature.dtype);
    signature.count += extra_count;
    bool is_root = signature.kind == CALL_BROADCAST && signature.root == node->rank;
    node->input = malloc(signature.count * size + 1);
    node->output =
        is_root || random_below(seed, 2) ? node->input : malloc(signature.count * size + 1);
    for (uint64_t i = 0; i < signature.count; i++)
        memcpy(node->input + i * size, &(uint32_t){input_at(node, node->rank, i)}, size);

    enum { CPU, COHERENT, ON_GPU } memory = (unsigned)random_below(seed, 3);
    struct transfer_job job = {.call = 2 + node->calls_done,
                               .signature = signature,
                               .input = {memory == ON_GPU ? NULL : node->input, node->input},
                               .output = {memory == ON_GPU ? NULL : node->output, node->output},
                               .device = memory == CPU ? cpu_device() : &node->device.device,
                               .adds_on_cpu = memory == CPU,
                               .method = node->scenario->methods[node->calls_done]};
    pipeline_begin(&node->pipeline, &job);
    const struct pipeline *pipeline = &node->pipeline;
    for (unsigned i = 0; i < pipeline->receiver_count; i++)
        node->sleepers[0][i].wants = pipeline_uses(pipeline, &pipeline->receivers[i].in->flow,
                                                   pipeline->receivers[i].is_first);
    for (unsigned i = 0; i < pipeline->sender_count; i++)
        node->sleepers[1][i].wants =
            pipeline_uses(pipeline, &pipeline->senders[i].out->flow, pipeline->senders[i].is_first);
    node->in_call = true;
}

static thorring_status step_channel(struct node *node, bool sends, unsigned index, bool *busy,
                                    struct error *error)
{
    struct pipeline *pipeline = &node->pipeline;
    const struct wire_end *end = (struct wire_end *)(sends ? pipeline->senders[index].channel
                                                           : pipeline->receivers[index].channel);
    unsigned *wants = &node->sleepers[sends][index].wants;
    uint64_t *generation = &node->sleepers[sends][index].generation;
    if (!(*wants & WANT_AGAIN || (*wants & WANT_READ && wire_readable(end)) ||
          (*wants & WANT_WRITE && wire_writable(end)) ||
          (*wants & WANT_CHANGE && *generation != pipeline->generation)))
        return THORRING_OK;
    *busy = true;
    if (random_below(&node->scenario->seed, 4) == 0)
        return THORRING_OK;
    *wants = 0;
    *generation = pipeline->generation;
    return (sends ? pipeline_send : pipeline_receive)(pipeline, index, wants, error);
}

thorring_status node_step(struct node *node, bool *busy, struct error *error)
{
    unsigned wants = 0;
    for (unsigned i = 0; i < node->pipeline.receiver_count; i++)
        TRY(step_channel(node, false, i, busy, error));
    for (unsigned i = 0; i < node->pipeline.sender_count; i++)
        TRY(step_channel(node, true, i, busy, error));
    TRY(pipeline_advance(&node->pipeline, &wants, error));
    *busy |= wants != 0;
    return THORRING_OK;
}

static uint32_t expected_at(const struct node *node, uint64_t index)
{
    const struct signature *call = &node->scenario->signatures[node->calls_done];
    const unsigned world = node->scenario->world;
    if (call->kind == CALL_BROADCAST)
        return input_at(node, call->root, index);
    const bool on_ring = node->scenario->methods[node->calls_done].engine == THORRING_ENGINE_RING;
    const thorring_dtype accumulator_type =
        accumulator_type_of(&(struct reference){call->dtype, .rounds_once = !on_ring});
    unsigned chunk = 0;
    for (uint64_t end = 0;
         on_ring && (end += call->count / world + (chunk < call->count % world)) <= index;)
        chunk++;
    uint32_t result = convert(call->dtype, accumulator_type, input_at(node, chunk, index));
    for (unsigned turn = 1; turn < world; turn++)
        result = fold_exact(
            accumulator_type, call->op, result,
            convert(call->dtype, accumulator_type, input_at(node, (chunk + turn) % world, index)),
            (float)(turn + 1));
    return convert(accumulator_type, call->dtype, result);
}

bool node_end_call(struct node *node)
{
    const struct signature *call = &node->scenario->signatures[node->calls_done];
    size_t size = thorring_dtype_bytes(call->dtype);
    bool right = true;
    for (uint64_t i = 0; i < call->count; i++) {
        right &= !memcmp(node->output + i * size, &(uint32_t){expected_at(node, i)}, size);
        if (node->input != node->output)
            right &=
                !memcmp(node->input + i * size, &(uint32_t){input_at(node, node->rank, i)}, size);
    }
    free_buffers(node);
    node->calls_done++;
    node->in_call = false;
    return right;
}
