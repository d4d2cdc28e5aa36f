/* A program built against the first released thorring.h must work with today's shared library. The
 * build puts tests/stored/header-0.1.0 first on this file's include path. */
#include "ranks.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

_Static_assert(sizeof(thorring_config) == offsetof(thorring_config, compress) + sizeof(uint64_t),
               "this file must be compiled against the stored header");

enum { WORLD = 3, COUNT = 100000 };

static atomic_int verdicts_seen;

/* The configuration ends at an unreadable page, so reading a field that was added later faults. */
static thorring_comm *join_with_old_config(const thorring_config *config)
{
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    char *pages =
        mmap(NULL, 2 * page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED && mprotect(pages + page_bytes, page_bytes, PROT_NONE) == 0);
    return rank_join(memcpy(pages + page_bytes - sizeof *config, config, sizeof *config));
}

static void sum_and_read_structs(thorring_config *config)
{
    config->host = "old-host";
    config->engine = THORRING_ENGINE_DIRECT;
    config->compress = THORRING_COMPRESS_ON;
    thorring_comm *comm = join_with_old_config(config);
    float *values;
    EXPECT_OK(thorring_alloc(comm, COUNT * sizeof *values, (void **)&values));
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(i + config->rank);
    EXPECT_OK(thorring_all_reduce(values, values, COUNT, THORRING_F32, THORRING_AVG, comm, NULL));
    for (int i = 0; i < COUNT; i++)
        EXPECT(values[i] == (float)(i + 1));

    const thorring_info *info = thorring_comm_info(comm);
    EXPECT(info->world == WORLD && info->first_rank == config->rank);
    EXPECT(strcmp(info->host, "old-host") == 0 && info->memory_sharers == WORLD);
    const thorring_lane *lane = thorring_comm_lane(comm, 0);
    EXPECT(strcmp(lane->name, "lo") == 0 && lane->chosen && lane->receives);
    const thorring_timing *timing = thorring_comm_timing(comm);
    EXPECT(timing->engine == THORRING_ENGINE_DIRECT && timing->compressed && !timing->reason);
    EXPECT(timing->share > 0.33 && timing->share < 0.34);
    EXPECT_OK(thorring_comm_destroy(comm));
}

static void sums_and_finds_every_field_in_its_place(void **state)
{
    (void)state;
    ranks_run(ranks_config(WORLD), sum_and_read_structs);
}

static void count_verdict(const thorring_verdict *verdict, void *counter)
{
    atomic_fetch_add((atomic_int *)counter, verdict->kind == THORRING_FAILURE_ABORTED);
}

static void abort_job(thorring_comm *comm, void *reason)
{
    thorring_comm_abort(comm, reason);
}

static void abort_and_read_verdict(thorring_config *config)
{
    static int32_t values[COUNT];
    config->on_verdict = count_verdict;
    config->context = &verdicts_seen;
    thorring_comm *comm = join_with_old_config(config);
    EXPECT_OK(thorring_plant_fault(
        comm, &(thorring_fault){THORRING_FAULT_CALLBACK, 2, 2, abort_job, "an old reason"}));
    EXPECT(thorring_all_reduce(values, values, COUNT, THORRING_I32, THORRING_SUM, comm, NULL) ==
           THORRING_ABORTED);
    const thorring_verdict *verdict = thorring_last_verdict();
    EXPECT(verdict->culprit_count == 1 && verdict->culprits[0] == 2 && verdict->world == WORLD);
    EXPECT(verdict->ranks[2].saw == THORRING_ABORTED && strstr(verdict->message, "an old reason"));
    EXPECT_OK(thorring_comm_destroy(comm));
    EXPECT(verdicts_seen == 1);
}

static void reads_a_verdict(void **state)
{
    (void)state;
    ranks_run(ranks_config(WORLD), abort_and_read_verdict);
}

static void keeps_the_number_of_every_status(void **state)
{
    (void)state;
#define ASSERT_SAME_TEXT(name, text) \
    assert_string_equal(thorring_status_string(THORRING_##name), text);
    THORRING_STATUSES(ASSERT_SAME_TEXT)
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_and_finds_every_field_in_its_place),
        cmocka_unit_test(reads_a_verdict),
        cmocka_unit_test(keeps_the_number_of_every_status),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
