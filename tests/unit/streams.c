/* Tests the public API on a real or simulated GPU, with the engine that the argument names. */
#include "ranks.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef SIMULATED
#include "sim/inspection.h"
#endif

#define EXPECT_CUDA(call) EXPECT((call) == cudaSuccess)

enum { WORLD = 3, COUNT = 300007, BYTES = 4 * COUNT, ROOM = BYTES + 16 };
enum kind { ON_DEVICE, PINNED, FROM_ALLOCATOR, PAGEABLE, KINDS };

static thorring_engine engine;

struct bench {
    thorring_comm *comm;
    int rank;
    int device;
    cudaStream_t stream;
    int32_t *source; /* pinned, so that a copy from it does not wait */
    char *memory[KINDS][2];
};

static void set_up(struct bench *bench, thorring_config *config)
{
    int devices;
    EXPECT_CUDA(cudaGetDeviceCount(&devices));
    *bench = (struct bench){.rank = config->rank, .device = (config->rank + 1) % devices};
    EXPECT_CUDA(cudaSetDevice(bench->device));
    config->device = THORRING_DEVICE_CUDA;
    config->engine = engine;
    config->segment_bytes = 16 * KIB;
    bench->comm = rank_join(config);
    EXPECT_CUDA(cudaStreamCreateWithPriority(&bench->stream, cudaStreamNonBlocking, 0));
    EXPECT_CUDA(cudaMallocHost((void **)&bench->source, BYTES));
    for (int i = 0; i < COUNT; i++)
        bench->source[i] = i * 3 + bench->rank;
    for (int i = 0; i < 2; i++) {
        EXPECT_CUDA(cudaMalloc((void **)&bench->memory[ON_DEVICE][i], ROOM));
        EXPECT_CUDA(cudaMallocHost((void **)&bench->memory[PINNED][i], ROOM));
        EXPECT_OK(thorring_alloc(bench->comm, ROOM, (void **)&bench->memory[FROM_ALLOCATOR][i]));
        bench->memory[PAGEABLE][i] = malloc(ROOM);
    }
}

static void tear_down(struct bench *bench)
{
    int device;
    EXPECT_OK(thorring_comm_destroy(bench->comm));
    EXPECT_CUDA(cudaGetDevice(&device));
    EXPECT(device == bench->device);
    EXPECT_CUDA(cudaStreamDestroy(bench->stream));
    EXPECT_CUDA(cudaFreeHost(bench->source));
    for (int i = 0; i < 2; i++) {
        EXPECT_CUDA(cudaFree(bench->memory[ON_DEVICE][i]));
        EXPECT_CUDA(cudaFreeHost(bench->memory[PINNED][i]));
        free(bench->memory[PAGEABLE][i]);
    }
#ifdef SIMULATED
    EXPECT(sim_cuda_live_objects() == 0);
#endif
}

/* Queues the input on the stream; only the library waits for it. The first copies write wrong
 * values, so that a call which does not wait gets a wrong result. */
static void queue_input(struct bench *bench, char *input)
{
    static const int32_t wrong[1000];
    for (int i = 0; i < 20; i++)
        EXPECT_CUDA(cudaMemcpyAsync(input, wrong, sizeof wrong, cudaMemcpyDefault, bench->stream));
    EXPECT_CUDA(cudaMemcpyAsync(input, bench->source, BYTES, cudaMemcpyDefault, bench->stream));
}

static void expect_values(const char *output, int factor, int offset)
{
    static int32_t result[COUNT];
    EXPECT_CUDA(cudaMemcpy(result, output, BYTES, cudaMemcpyDefault));
    for (int i = 0; i < COUNT; i++)
        EXPECT(result[i] == i * 3 * factor + offset);
}

/* Each rank uses different kinds of memory from its neighbours, at different offsets. */
static void mix_memory(thorring_config *config)
{
    struct bench bench;
    set_up(&bench, config);
    const int kinds = engine == THORRING_ENGINE_RING ? KINDS : PAGEABLE;
    const int unit = engine == THORRING_ENGINE_RING ? 1 : 4;
    for (int round = 0; round < kinds * (kinds + 1); round++) {
        int shift = round % 2 ? bench.rank : 0;
        char *input = bench.memory[(round + shift) % kinds][0] + (round + shift) * unit % 16;
        char *output =
            round / kinds == kinds ? input : bench.memory[round / kinds][1] + round * 4 % 16;
        queue_input(&bench, input);
        EXPECT_OK(thorring_all_reduce(input, output, COUNT, THORRING_I32, THORRING_SUM, bench.comm,
                                      bench.stream));
        expect_values(output, WORLD, 3);
        if (input != output)
            expect_values(input, 1, bench.rank);
        queue_input(&bench, input);
        EXPECT_OK(thorring_broadcast(input, output, COUNT, THORRING_I32, round % WORLD, bench.comm,
                                     bench.stream));
        expect_values(output, 1, round % WORLD);
    }
    tear_down(&bench);
}

static void waits_for_the_stream_on_every_kind_of_memory(void **state)
{
    (void)state;
    ranks_run(ranks_config(WORLD), mix_memory);
}

static void overlap_calls(thorring_config *config)
{
    struct bench bench;
    thorring_request requests[4];
    set_up(&bench, config);
    char *buckets[] = {bench.memory[ON_DEVICE][0], bench.memory[FROM_ALLOCATOR][0],
                       bench.memory[ON_DEVICE][1], bench.memory[FROM_ALLOCATOR][1]};
    for (size_t i = 0; i < LENGTH(buckets); i++) {
        queue_input(&bench, buckets[i]);
        EXPECT_OK(thorring_all_reduce_start(buckets[i], buckets[i], COUNT, THORRING_I32,
                                            THORRING_SUM, bench.comm, bench.stream, &requests[i]));
    }
    for (size_t i = 0; i < LENGTH(buckets); i++) {
        EXPECT_OK(thorring_wait(bench.comm, requests[i]));
        expect_values(buckets[i], WORLD, 3);
    }
    tear_down(&bench);
}

static void overlaps_calls_with_later_work_on_the_stream(void **state)
{
    (void)state;
    ranks_run(ranks_config(WORLD), overlap_calls);
}

#ifdef SIMULATED
static void *use_without_a_device(void *argument)
{
    struct bench *bench = argument;
    char *memory;
    thorring_comm *smaller;
    EXPECT_OK(thorring_alloc(bench->comm, BYTES, (void **)&memory));
    EXPECT_OK(
        thorring_all_reduce(memory, memory, COUNT, THORRING_I32, THORRING_SUM, bench->comm, NULL));
    EXPECT_OK(thorring_barrier(bench->comm));
    if (bench->rank == 0) {
        usleep(100000);
        thorring_comm_abort(bench->comm, NULL);
    }
    EXPECT(thorring_barrier(bench->comm) == THORRING_ABORTED);
    if (thorring_comm_shrink(bench->comm, &smaller) == THORRING_OK) {
        EXPECT_OK(thorring_free(smaller, memory));
        EXPECT_OK(thorring_comm_destroy(smaller));
    }
    EXPECT_OK(thorring_comm_destroy(bench->comm));
    return NULL;
}

static void work_on_the_second_gpu(thorring_config *config)
{
    pthread_t thread;
    setenv("SIM_CUDA_DEVICES", "2", 1);
    EXPECT_CUDA(cudaSetDevice(1));
    config->device = THORRING_DEVICE_CUDA;
    config->engine = engine;
    struct bench bench = {rank_join(config), config->rank};
    EXPECT(pthread_create(&thread, NULL, use_without_a_device, &bench) == 0);
    pthread_join(thread, NULL);
    EXPECT(sim_cuda_has_context(1) && !sim_cuda_has_context(0));
}

static void makes_no_context_on_the_first_gpu(void **state)
{
    (void)state;
    ranks_run(ranks_config(WORLD), work_on_the_second_gpu);
}
#endif

int main(int argc, char **argv)
{
    engine = argc > 1 && strcmp(argv[1], "nccl") == 0 ? THORRING_ENGINE_NCCL : THORRING_ENGINE_RING;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(waits_for_the_stream_on_every_kind_of_memory),
        cmocka_unit_test(overlaps_calls_with_later_work_on_the_stream),
#ifdef SIMULATED
        cmocka_unit_test(makes_no_context_on_the_first_gpu),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
