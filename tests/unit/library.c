/* Tests the public API on the CPU device. */
#include "ranks.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static int32_t value_at(int rank, uint64_t index)
{
    return (int32_t)(index % 1000) * 7 + rank;
}

static int32_t sum_at(int world, uint64_t index)
{
    return world * value_at(0, index) + world * (world - 1) / 2;
}

static void fill(char *values, uint64_t count, int rank)
{
    for (uint64_t i = 0; i < count; i++)
        memcpy(values + 4 * i, &(int32_t){value_at(rank, i)}, 4);
}

static bool holds(const char *values, uint64_t count, int32_t (*expected)(int, uint64_t), int of)
{
    for (uint64_t i = 0; i < count; i++)
        if (memcmp(values + 4 * i, &(int32_t){expected(of, i)}, 4) != 0)
            return false;
    return true;
}

static thorring_status sum(const void *input, void *output, uint64_t count, thorring_comm *comm)
{
    return thorring_all_reduce(input, output, count, THORRING_I32, THORRING_SUM, comm, NULL);
}

static void every_count_and_alignment(thorring_config *config)
{
    static const uint64_t counts[] = {0, 1, 2, 4, 5, 6, 1023, 70001, 700001};
    static char input[4 * 700001 + 16];
    static char output[sizeof input];
    config->lanes = "127.0.0.1,127.0.0.2,127.0.0.3";
    thorring_comm *comm = rank_join(config);
    for (size_t i = 0; i < LENGTH(counts); i++) {
        char *from = input + (i + config->rank) % 7;
        char *to = output + i % 5;
        fill(from, counts[i], config->rank);
        EXPECT_OK(sum(from, to, counts[i], comm));
        EXPECT(holds(to, counts[i], sum_at, config->world));
        EXPECT(holds(from, counts[i], value_at, config->rank));

        int root = (int)i % config->world;
        EXPECT_OK(thorring_broadcast(config->rank == root ? from : NULL, to, counts[i],
                                     THORRING_I32, root, comm, NULL));
        EXPECT(holds(to, counts[i], value_at, root));

        EXPECT_OK(sum(from, from, counts[i], comm));
        EXPECT(holds(from, counts[i], sum_at, config->world));
    }
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void sums_and_broadcasts_in_any_world(void **state)
{
    (void)state;
    static const int worlds[] = {1, 2, 3, 5, 8};
    for (size_t i = 0; i < LENGTH(worlds); i++)
        ranks_run(ranks_config(worlds[i]), every_count_and_alignment);
}

static void sums_and_broadcasts_on_every_engine_with_and_without_compression(void **state)
{
    (void)state;
    static const thorring_engine engines[] = {THORRING_ENGINE_RING, THORRING_ENGINE_DIRECT,
                                              THORRING_ENGINE_STAR, THORRING_ENGINE_AUTO};
    thorring_config config = ranks_config(3);
    for (size_t i = 0; i < LENGTH(engines); i++) {
        config.engine = engines[i];
        for (config.compress = THORRING_COMPRESS_OFF; config.compress <= THORRING_COMPRESS_ON;
             config.compress++)
            ranks_run(config, every_count_and_alignment);
    }
}

/* Checks a sum of `count` values, and returns how it was run. */
static const thorring_timing *checked_sum(thorring_comm *comm, uint64_t count)
{
    const thorring_info *info = thorring_comm_info(comm);
    char *values = malloc(4 * count);
    fill(values, count, info->rank);
    EXPECT_OK(sum(values, values, count, comm));
    EXPECT(holds(values, count, sum_at, info->world));
    free(values);
    return thorring_comm_timing(comm);
}

static void report_the_engine(thorring_config *config)
{
    thorring_comm *comm = rank_join(config);
    const thorring_timing *timing = checked_sum(comm, 1000);
    if (config->engine == THORRING_ENGINE_DIRECT)
        EXPECT(timing->engine == THORRING_ENGINE_DIRECT && timing->share == 0.25);
    else
        EXPECT(timing->engine == THORRING_ENGINE_STAR && timing->share == (config->rank == 0));
    EXPECT((timing->reason != NULL) == (config->engine == THORRING_ENGINE_AUTO));
    if (config->engine == THORRING_ENGINE_AUTO) {
        EXPECT(checked_sum(comm, 100000)->engine == THORRING_ENGINE_DIRECT);
        EXPECT(checked_sum(comm, 500000)->engine == THORRING_ENGINE_RING);
    }
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void runs_the_engine_asked_for_and_lets_auto_choose_by_size(void **state)
{
    (void)state;
    thorring_config config = ranks_config(4);
    for (config.engine = THORRING_ENGINE_DIRECT; config.engine <= THORRING_ENGINE_AUTO;
         config.engine++)
        ranks_run(config, report_the_engine);
}

/* With two ranks, an uncompressed ring sends as many bytes as the buffer has. Automatic compression
 * tries the first large call compressed, and the second uncompressed. */
static void report_compression(thorring_config *config)
{
    enum { COUNT = 1 << 20, BYTES = 4 * COUNT };
    thorring_comm *comm = rank_join(config);
    const bool first_is_compressed = config->compress != THORRING_COMPRESS_OFF;
    EXPECT(checked_sum(comm, COUNT)->compressed == first_is_compressed);
    const uint64_t sent_bytes = thorring_comm_sent_bytes(comm, 0);
    EXPECT(first_is_compressed ? sent_bytes < BYTES : sent_bytes == BYTES);
    EXPECT(checked_sum(comm, COUNT)->compressed == (config->compress == THORRING_COMPRESS_ON));
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void sends_fewer_bytes_with_compression(void **state)
{
    (void)state;
    thorring_config config = ranks_config(2);
    for (; config.compress <= THORRING_COMPRESS_AUTO; config.compress++)
        ranks_run(config, report_compression);
}

static int go_ahead[2]; /* a pipe from rank 0 to rank 1 */

/* Rank 1 makes its call only after rank 0 has seen that the sum is still in progress. */
static void poll_a_request(thorring_config *config)
{
    int32_t value = 1 + config->rank;
    thorring_request request;
    thorring_status status;
    thorring_comm *comm = rank_join(config);
    if (config->rank == 1)
        EXPECT(read(go_ahead[0], &(char){0}, 1) == 1);
    EXPECT_OK(thorring_all_reduce_start(&value, &value, 1, THORRING_I32, THORRING_SUM, comm, NULL,
                                        &request));
    if (config->rank == 0) {
        EXPECT(thorring_test(comm, request) == THORRING_IN_PROGRESS);
        EXPECT(!*thorring_last_error());
        EXPECT(write(go_ahead[1], "", 1) == 1);
    }
    while ((status = thorring_test(comm, request)) == THORRING_IN_PROGRESS)
        usleep(1000);
    EXPECT(status == THORRING_OK && value == 3);
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void reports_a_request_as_in_progress_until_it_ends(void **state)
{
    (void)state;
    assert_int_equal(pipe(go_ahead), 0);
    ranks_run(ranks_config(2), poll_a_request);
    close(go_ahead[0]);
    close(go_ahead[1]);
}

static void more_calls_than_the_queue_holds(thorring_config *config)
{
    enum { CALLS = 600, COUNT = 300 };
    static char values[CALLS][4 * COUNT];
    thorring_request requests[CALLS];
    thorring_comm *comm = rank_join(config);
    for (int i = 0; i < CALLS; i++) {
        fill(values[i], COUNT, config->rank);
        EXPECT_OK(thorring_all_reduce_start(values[i], values[i], COUNT - i % 9, THORRING_I32,
                                            THORRING_SUM, comm, NULL, &requests[i]));
    }
    for (int i = CALLS; i-- > 0;) {
        EXPECT_OK(i == CALLS - 1 ? thorring_wait(comm, requests[i])
                                 : thorring_test(comm, requests[i]));
        EXPECT(holds(values[i], COUNT - i % 9, sum_at, config->world));
    }
    EXPECT(thorring_wait(comm, requests[CALLS - 1] + 1) == THORRING_INVALID_ARGUMENT);
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void keeps_many_calls_in_flight(void **state)
{
    (void)state;
    ranks_run(ranks_config(3), more_calls_than_the_queue_holds);
}

static void average_extremes(thorring_config *config)
{
    const uint16_t inputs[] = {0x7753 /* 30000 */, 0x0001, 0x7BFF, 0xFBFF, 0x8001};
    uint16_t values[5 * 40];
    for (size_t i = 0; i < LENGTH(values); i++)
        values[i] = inputs[i % LENGTH(inputs)];
    thorring_comm *comm = rank_join(config);
    EXPECT_OK(thorring_all_reduce(values, values, LENGTH(values), THORRING_F16, THORRING_AVG, comm,
                                  NULL));
    for (size_t i = 0; i < LENGTH(values); i++)
        EXPECT(values[i] == inputs[i % LENGTH(inputs)]);
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void averages_without_overflow_or_underflow(void **state)
{
    (void)state;
    ranks_run(ranks_config(5), average_extremes);
}

static void bad_calls(thorring_config *config)
{
    char values[64];
    void *memory;
    thorring_comm *comm = rank_join(config);
    EXPECT(sum(values, values + 4, 8, comm) == THORRING_INVALID_ARGUMENT);
    EXPECT_SAID("overlap");
    EXPECT(sum(NULL, values, 8, comm) == THORRING_INVALID_ARGUMENT);
    EXPECT(sum(values, values, UINT64_MAX, comm) == THORRING_INVALID_ARGUMENT);
    EXPECT(thorring_all_reduce(values, values, 8, THORRING_I32, THORRING_AVG, comm, NULL) ==
           THORRING_INVALID_ARGUMENT);
    EXPECT(thorring_broadcast(values, values, 8, THORRING_I32, 2, comm, NULL) ==
           THORRING_INVALID_ARGUMENT);
    EXPECT(thorring_free(comm, values) == THORRING_INVALID_ARGUMENT);
    EXPECT(thorring_alloc(comm, UINT64_C(1) << 50, &memory) == THORRING_NO_MEMORY);

    EXPECT_OK(thorring_alloc(comm, 64, &memory));
    fill(memory, 16, config->rank);
    EXPECT_OK(sum(memory, memory, 16, comm));
    EXPECT(holds(memory, 16, sum_at, config->world));
    EXPECT_OK(thorring_free(comm, memory));
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void goes_on_after_refusing_a_call(void **state)
{
    (void)state;
    ranks_run(ranks_config(2), bad_calls);
}

static void *abort_soon(void *comm)
{
    usleep(50000);
    thorring_comm_abort(comm, "the loss is NaN");
    return NULL;
}

/* Rank 2 never makes the call that the others wait in. */
static void abort_from_a_thread(thorring_config *config)
{
    static char values[1 << 20];
    thorring_comm *comm = rank_join(config);
    pthread_t thread;
    if (config->rank == 1)
        EXPECT(pthread_create(&thread, NULL, abort_soon, comm) == 0);
    if (config->rank == 2)
        usleep(400000);
    EXPECT(sum(values, values, sizeof values / 4, comm) == THORRING_ABORTED);
    EXPECT_SAID("rank 1");
    EXPECT_SAID("the loss is NaN");
    EXPECT(thorring_barrier(comm) == THORRING_ABORTED);
    EXPECT_OK(thorring_comm_destroy(comm));
    if (config->rank == 1)
        pthread_join(thread, NULL);
}

static void aborts_every_rank_from_any_thread(void **state)
{
    (void)state;
    ranks_run(ranks_config(3), abort_from_a_thread);
}

static void exchange_bookkeeping(thorring_config *config)
{
    enum { WORLD = 3, BYTES = 700001 };
    static char input[WORLD][BYTES];
    static char output[WORLD][BYTES];
    thorring_comm *comm = rank_join(config);
    for (int to = 0; to < WORLD; to++)
        fill(input[to], BYTES / 4, 10 * config->rank + to);
    EXPECT_OK(thorring_control_all_to_all(input, output, BYTES, comm));
    for (int from = 0; from < WORLD; from++)
        EXPECT(holds(output[from], BYTES / 4, value_at, 10 * from + config->rank));
    EXPECT_OK(thorring_control_all_gather(input, output, BYTES, comm));
    for (int from = 0; from < WORLD; from++)
        EXPECT(holds(output[from], BYTES / 4, value_at, 10 * from));
    EXPECT(thorring_comm_sent_bytes(comm, 0) == 0);
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void exchanges_bookkeeping_apart_from_the_engine(void **state)
{
    (void)state;
    ranks_run(ranks_config(3), exchange_bookkeeping);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_and_broadcasts_in_any_world),
        cmocka_unit_test(sums_and_broadcasts_on_every_engine_with_and_without_compression),
        cmocka_unit_test(runs_the_engine_asked_for_and_lets_auto_choose_by_size),
        cmocka_unit_test(sends_fewer_bytes_with_compression),
        cmocka_unit_test(reports_a_request_as_in_progress_until_it_ends),
        cmocka_unit_test(keeps_many_calls_in_flight),
        cmocka_unit_test(averages_without_overflow_or_underflow),
        cmocka_unit_test(goes_on_after_refusing_a_call),
        cmocka_unit_test(aborts_every_rank_from_any_thread),
        cmocka_unit_test(exchanges_bookkeeping_apart_from_the_engine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
