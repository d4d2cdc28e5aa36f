/* Fuzzes a rank's data connections, with frames from its left and credit from its right. */
#include "fuzz.h"
#include "lib/device/cpu/cpu.h"
#include "lib/engine/pipeline/pipeline.h"

#include <errno.h>

static const uint8_t *rest;
static size_t rest_bytes;

static ssize_t swallow(struct channel *channel, struct iovec *parts, size_t count)
{
    (void)channel;
    static char copy[2 * TILE_BYTES];
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (parts[i].iov_len > 0)
            memcpy(copy, parts[i].iov_base, parts[i].iov_len);
        bytes += parts[i].iov_len;
    }
    return (ssize_t)bytes;
}

static ssize_t feed(struct channel *channel, struct iovec *parts, size_t count)
{
    (void)channel;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes = min_u64(parts[i].iov_len, rest_bytes);
        memcpy(parts[i].iov_base, rest, bytes);
        rest += bytes;
        rest_bytes -= bytes;
        total += bytes;
    }
    return total ? (ssize_t)total : -EPIPE;
}

static thorring_status drive(struct pipeline *pipeline, struct error *error)
{
    for (unsigned turn = 0; turn < 200 && !pipeline->done; turn++) {
        unsigned wants = 0;
        const unsigned in = turn % pipeline->receiver_count;
        const unsigned out = turn % pipeline->sender_count;
        if (pipeline_uses(pipeline, &pipeline->receivers[in].in->flow,
                          pipeline->receivers[in].is_first))
            TRY(pipeline_receive(pipeline, in, &wants, error));
        TRY(pipeline_advance(pipeline, &wants, error));
        if (pipeline_uses(pipeline, &pipeline->senders[out].out->flow,
                          pipeline->senders[out].is_first))
            TRY(pipeline_send(pipeline, out, &wants, error));
    }
    return THORRING_OK;
}

static void connect_all(struct pipeline *pipeline)
{
    static const struct channel_ops ops = {swallow, feed};
    static struct channel channel = {&ops};
    REQUIRE(pipeline_open(pipeline, 16));
    for (unsigned peer = 1; peer < pipeline->world; peer++) {
        if (pipeline->two_way || peer == 1)
            pipeline_add_channel(pipeline, &channel, peer, true);
        for (unsigned i = 0; i < 2 && (pipeline->two_way || peer + 1 == pipeline->world); i++)
            pipeline_add_channel(pipeline, &channel, peer, false);
    }
}

/* The first two bytes choose the call. Its buffer has an allocation of its own, so that the
 * sanitizer catches overruns. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct pipeline pipeline;
    static _Alignas(PACK_BYTES) char pools[5][64 * 2 * TILE_BYTES];
    if (size < 2)
        return 0;
    rest = data + 2;
    rest_bytes = size - 2;
    atomic_uint_fast64_t moved_bytes = 0;
    const bool on_gpu = data[0] & 1;
    const bool packs = data[0] & 16;
    const bool direct = data[0] & 32;
    const bool may_peer = !packs && !direct;
    const uint64_t count = data[1] * (packs ? 100 : 1);
    char *values = calloc(count + !count, 2);
    pipeline = (struct pipeline){0,
                                 2 + (data[0] >> 6),
                                 0,
                                 packs ? 2 * TILE_BYTES : 32,
                                 {sizeof *pools,
                                  16,
                                  16,
                                  {pools[0], pools[0]},
                                  {pools[1], pools[1]},
                                  {pools[2], pools[2]},
                                  pools[3],
                                  may_peer && data[0] & 2 ? pools[4] : NULL},
                                 &moved_bytes,
                                 direct,
                                 .credits.is_granting = may_peer && data[0] & 4};
    struct buffer buffer = {on_gpu ? NULL : values, values};
    struct signature signature = {count, data[0] & 8 ? CALL_BROADCAST : CALL_ALL_REDUCE, .root = 1};
    struct method method = {direct ? THORRING_ENGINE_DIRECT : THORRING_ENGINE_RING, NULL, packs};
    connect_all(&pipeline);
    pipeline_begin(&pipeline, &(struct transfer_job){2, signature, buffer, buffer, cpu_device(),
                                                     !on_gpu, method});
    drive(&pipeline, &(struct error){0});
    for (unsigned i = 0; i < pipeline.in_count; i++)
        REQUIRE(pipeline.in[i]->finished <= pipeline.in[i]->flow.segments);
    pipeline_close(&pipeline);
    free(values);
    return 0;
}
