#include "app/study/jobs.h"

#include "app/analysis/doctor/findings.h"
#include "app/io/exit_status.h"
#include "app/render/text.h"
#include "app/study/problems.h"
#include "app/study/tuning.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Larger gradients would slow these parts down and show nothing new. */
#define LARGEST_SWEEP_BYTES UINT64_C(1000000000) /* for tune and sweep */
#define LARGEST_CHECK_BYTES (32 * MIB)           /* for selftest and drill */
/* The time limits allow each job this long to start and to check its sums, on a link this slow. */
#define JOB_OVERHEAD_S 300.0
#define SLOWEST_BPS 500e6

/* Appends to a job's command. */
#define ADD_FLAGS(job, ...) text_append((job)->command, sizeof((job)->command), __VA_ARGS__)

/* Adds a job to the last series. */
static struct study_job *add_job(struct job_list *list, const char *subject, const char *command)
{
    struct series *series = &list->series[list->count - 1];
    struct study_job *job = &series->jobs[series->count++];
    COPY_TEXT(job->subject, subject);
    COPY_TEXT(job->command, command);
    return job;
}

static void add_series(struct job_list *list, double work_s)
{
    list->count++;
    list->limit_s += JOB_OVERHEAD_S + work_s;
}

/* Includes the warm-up step. However large the ring, a link carries under twice the gradient. */
static double steps_s(uint64_t bytes, unsigned steps, double rate_bps)
{
    return (steps + 1) * 2 * 8 * (double)bytes / fmin(rate_bps, SLOWEST_BPS);
}

/* The lanes of the ring's narrowest link. In a full mesh that is one, though a host has four. */
static uint64_t count_lanes(const struct study *study)
{
    const struct doctor_report *doctor = &study->doctor;
    uint64_t fewest = 0;
    for (size_t i = 0; i < doctor->hosts.count; i++) {
        const struct host_facts *hosts = doctor->hosts.items;
        const size_t next = (i + 1) % doctor->hosts.count;
        struct dictionary lanes = {0};
        LIST_FOR_EACH(link, hosts[i].links)
            if (link->to == next && link_is_usable(doctor, link) &&
                joins_lanes(doctor, &hosts[i], link))
                dictionary_set(&lanes, link->lane, "");
        fewest = i == 0 ? lanes.entries.count : min_u64(fewest, lanes.entries.count);
        dictionary_free(&lanes);
    }
    uint64_t used = 1;
    LIST_FOR_EACH(result, study->reports[PART_STEP].results)
        used = max_u64(used, result->lane_count);
    return fewest > 0 ? fewest : used;
}

/* A series for each memory path and one for NCCL, with a job for each data type and operation. */
static void list_selftest(const struct study *study, struct job_list *list)
{
    static const char *const ways[] = {"coherent", "staged", "peer", "nccl"};
    static const char *const dtypes[] = {"bf16", "f16", "f32", "i32"};
    static const char *const ops[] = {"avg", "min", "max", "sum"};
    const bool has_peer =
        study->doctor.hosts.count == 1 && study->doctor.hosts.items[0].path_GBps.peer > 0;
    /* An odd number of elements leaves a tail that no vector instruction covers. */
    const uint64_t bytes = (min_u64(study->bytes, LARGEST_CHECK_BYTES) / 4 | 1) * 4;
    for (const char *const *way = ways; way < ways + LENGTH(ways); way++) {
        if (strcmp(*way, "peer") == 0 && !has_peer)
            continue;
        add_series(list, 0);
        for (size_t i = 0; i < LENGTH(dtypes) * LENGTH(ops); i++) {
            const size_t dtype = i / LENGTH(ops);
            const size_t op = i % LENGTH(ops);
            const bool is_integer_average = strcmp(dtypes[dtype], "i32") == 0 && op == 0;
            /* --quick pairs each type with one operation, and the series take those pairs in turn.
             */
            const bool is_rehearsed = dtype == op && op % 2 != list->count % 2;
            if (study->quick ? !is_rehearsed : is_integer_average)
                continue;
            struct study_job *job = add_job(list, *way, "run --device=cuda --steps=1 --warmup=1");
            text_append(job->subject, sizeof job->subject, " %s %s", dtypes[dtype], ops[op]);
            ADD_FLAGS(job, " --size=%" PRIu64 " --dtype=%s --op=%s", bytes, dtypes[dtype], ops[op]);
            ADD_FLAGS(job, strcmp(*way, "nccl") ? " --engine=ring --path=%s" : " --engine=%s",
                      *way);
        }
    }
}

/* First the engine's own settings, which are a channel for each lane, with one thread and two
 * sockets. Each of the other jobs changes one thing. */
static void list_tune(const struct study *study, unsigned steps, struct job_list *list)
{
    const uint64_t bytes = min_u64(study->bytes, LARGEST_SWEEP_BYTES);
    const struct quantity channels =
        quantity_printf("--nccl-channels=%" PRIu64, 2 * max_u64(count_lanes(study), 2));
    const char *const settings[] = {"", "--nccl-threads=2 --nccl-sockets=1",
                                    "--nccl-threads=1 --nccl-sockets=4", "--nccl-buffer=16MiB",
                                    channels.text};
    for (size_t i = 0; i < (study->quick ? 2 : LENGTH(settings)); i++) {
        add_series(list, steps_s(bytes, steps, INFINITY));
        struct study_job *job = add_job(list, i ? settings[i] : DEFAULT_SETTINGS, "run");
        ADD_FLAGS(job, " --size=%" PRIu64 " --steps=%u --engine=nccl-tuned %s", bytes, steps,
                  settings[i]);
    }
}

/* Adds the flags of the sweep to one engine's job, and returns the time that its steps may take. */
static double add_sweep_flags(struct study *study, bool can_cap, unsigned steps,
                              struct study_job *job)
{
    static const uint64_t total_rates_gbit[] = {1, 5, 10, 25, 100};
    const uint64_t bytes = min_u64(study->bytes, LARGEST_SWEEP_BYTES);
    double work_s = 0;
    ADD_FLAGS(job, "sweep --size=%" PRIu64 " --steps=%u --link-rates=", bytes, steps);
    for (size_t i = 0; i < LENGTH(total_rates_gbit); i++) {
        const uint64_t cap_bps = total_rates_gbit[i] * 1000000000 / count_lanes(study);
        work_s += steps_s(bytes, steps, (double)cap_bps); /* at worst, one lane carries it all */
        if (can_cap)
            ADD_FLAGS(job, "%s%" PRIu64 "bit", i ? "," : "", cap_bps);
    }
    if (!can_cap) {
        ADD_FLAGS(job, "off");
        add_problem(&study->parts.items[PART_SWEEP], EXIT_UNAVAILABLE,
                    quantity_printf("%s at capped rates", job->subject).text,
                    "limiting the link speed for NCCL needs --sudo");
    }
    return work_s;
}

/* For the parts that run each engine as a series of one job. */
static void list_engine(struct study *study, const struct study_options *options, enum part_id id,
                        thorring_engine engine, unsigned steps, struct job_list *list)
{
    add_series(list, id == PART_DRILL || id == PART_CAPTURE ? JOB_OVERHEAD_S : 0);
    struct study_job *job = add_job(list, thorring_engine_name(engine), "");
    if (id == PART_SWEEP) {
        const bool can_cap = options->sudo || !engine_is_nccl(engine);
        list->limit_s += add_sweep_flags(study, can_cap, steps, job);
    } else if (id == PART_DRILL) {
        ADD_FLAGS(job, "drill --size=%" PRIu64 "%s", min_u64(study->bytes, LARGEST_CHECK_BYTES),
                  study->quick ? " --fault=1:hang@1 --timeout=3s" : "");
    } else {
        ADD_FLAGS(job, "run --size=%" PRIu64 " --steps=%u", study->bytes, steps);
        list->limit_s += steps_s(study->bytes, steps, INFINITY);
    }
    if (engine == THORRING_ENGINE_NCCL_TUNED && best_tuning(study))
        ADD_FLAGS(job, " %s", tuning_flags(best_tuning(study), "").text);
    ADD_FLAGS(job, " --engine=%s", job->subject);
}

void list_jobs(struct study *study, const struct study_options *options, enum part_id id,
               struct job_list *list)
{
    const unsigned steps = study->quick ? 1 : id == PART_CAPTURE ? 2 : 3;
    if (id == PART_DEPLOY) {
        add_series(list, 2 * JOB_OVERHEAD_S);
        add_job(list, "", "deploy");
    } else if (id == PART_DOCTOR) {
        add_series(list, JOB_OVERHEAD_S);
        struct study_job *job = add_job(list, "", "doctor");
        ADD_FLAGS(job, " --size=%" PRIu64, study->bytes);
    } else if (id == PART_SELFTEST) {
        list_selftest(study, list);
    } else if (id == PART_TUNE) {
        list_tune(study, steps, list);
    } else {
        list_engine(study, options, id, THORRING_ENGINE_RING, steps, list);
        list_engine(study, options, id, THORRING_ENGINE_NCCL, steps, list);
        if (!study->quick)
            list_engine(study, options, id, THORRING_ENGINE_NCCL_TUNED, steps, list);
    }
}
