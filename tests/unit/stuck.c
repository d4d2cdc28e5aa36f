/* Tests that every call still returns when a stream of a real or simulated GPU is stuck. The
 * argument names the engine. */
#include "ranks.h"

#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <unistd.h>

#define EXPECT_CUDA(call) EXPECT((call) == cudaSuccess)

enum { WORLD = 3, VICTIM = 1, COUNT = 1000, BYTES = 4 * COUNT };

static thorring_engine engine;
static atomic_bool is_released;

struct rank {
    thorring_comm *comm;
    void *memory;
    cudaStream_t stream;
};

static void block(void *unused)
{
    (void)unused;
    while (!is_released)
        usleep(1000);
}

static struct rank join(thorring_config *config)
{
    struct rank rank = {rank_join(config)};
    EXPECT_OK(thorring_alloc(rank.comm, BYTES, &rank.memory));
    EXPECT_CUDA(cudaStreamCreateWithPriority(&rank.stream, cudaStreamNonBlocking, 0));
    EXPECT_OK(thorring_barrier(rank.comm));
    if (config->rank == VICTIM)
        EXPECT_CUDA(cudaLaunchHostFunc(rank.stream, block, NULL));
    return rank;
}

static thorring_status sum(const struct rank *rank, cudaStream_t stream)
{
    return thorring_all_reduce(rank->memory, rank->memory, COUNT, THORRING_I32, THORRING_SUM,
                               rank->comm, stream);
}

static void run(void (*body)(thorring_config *config))
{
    thorring_config config = ranks_config(WORLD);
    config.engine = engine;
    config.device = THORRING_DEVICE_CUDA;
    config.arrival_timeout_ms = 1000;
    config.abort_timeout_ms = 2000;
    ranks_run(config, body);
}

/* A call that never returns runs into the ranks' time limit, which fails the test. Abandoned
 * threads keep their memory, which the sanitizer should not report as a leak. */
static void stay_stuck(thorring_config *config)
{
    const struct rank rank = join(config);
    const bool is_victim = config->rank == VICTIM;
    thorring_comm *smaller;
    EXPECT(sum(&rank, rank.stream) == (is_victim ? THORRING_BUFFERS_IN_USE : THORRING_TIMEOUT));
    EXPECT(thorring_last_verdict()->kind == THORRING_FAILURE_ABSENT);
    EXPECT(thorring_last_verdict()->culprits[0] == VICTIM);
    if (is_victim) {
        EXPECT_SAID("the call's stream was still running");
        EXPECT(thorring_free(rank.comm, rank.memory) == THORRING_BUFFERS_IN_USE);
        EXPECT(thorring_comm_shrink(rank.comm, &smaller) == THORRING_BUFFERS_IN_USE);
        EXPECT(thorring_comm_destroy(rank.comm) == THORRING_BUFFERS_IN_USE);
        _exit(0);
    }
    EXPECT_OK(thorring_comm_shrink(rank.comm, &smaller));
    EXPECT_OK(thorring_comm_destroy(rank.comm));
    EXPECT_OK(thorring_comm_destroy(smaller));
}

static void returns_from_every_call_behind_a_stuck_stream(void **state)
{
    (void)state;
    run(stay_stuck);
}

static void be_stuck_elsewhere(thorring_config *config)
{
    const struct rank rank = join(config);
    EXPECT_OK(sum(&rank, NULL));
    thorring_status status = thorring_comm_destroy(rank.comm);
    EXPECT(status == (config->rank == VICTIM ? THORRING_BUFFERS_IN_USE : THORRING_OK));
    _exit(0);
}

static void destroys_beside_a_stuck_stream_that_it_was_never_given(void **state)
{
    (void)state;
    run(be_stuck_elsewhere);
}

static void come_unstuck(thorring_config *config)
{
    const struct rank rank = join(config);
    EXPECT(sum(&rank, rank.stream) ==
           (config->rank == VICTIM ? THORRING_BUFFERS_IN_USE : THORRING_TIMEOUT));
    is_released = true;
    EXPECT_OK(thorring_free(rank.comm, rank.memory));
    EXPECT_OK(thorring_comm_destroy(rank.comm));
    _exit(0);
}

static void frees_once_the_stream_moves_again(void **state)
{
    (void)state;
    run(come_unstuck);
}

/* Whether allocating waits for other streams is up to the driver. The simulated one always does. */
static void start_behind_it(thorring_config *config)
{
    cudaStream_t stream;
    thorring_comm *comm;
    config->world = 1;
    config->rank = 0;
    config->join_timeout_ms = 1000;
    EXPECT_CUDA(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
    EXPECT_CUDA(cudaLaunchHostFunc(stream, block, NULL));
    if (thorring_comm_create(config, &comm) == THORRING_OK)
        EXPECT(thorring_comm_destroy(comm) == THORRING_BUFFERS_IN_USE);
    else
        EXPECT_SAID("has not returned after 1 s");
    _exit(0);
}

static void returns_from_creating_behind_a_stuck_stream(void **state)
{
    (void)state;
    run(start_behind_it);
}

int main(int argc, char **argv)
{
    engine = argc > 1 && strcmp(argv[1], "nccl") == 0 ? THORRING_ENGINE_NCCL : THORRING_ENGINE_RING;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(returns_from_every_call_behind_a_stuck_stream),
        cmocka_unit_test(destroys_beside_a_stuck_stream_that_it_was_never_given),
        cmocka_unit_test(frees_once_the_stream_moves_again),
        cmocka_unit_test(returns_from_creating_behind_a_stuck_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
