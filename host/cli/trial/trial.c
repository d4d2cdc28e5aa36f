#include "cli/trial/trial.h"

#include "cli/gradient/safetensors.h"
#include "cli/report/result.h"
#include "cli/shaping.h"
#include "cli/trial/check.h"
#include "cli/trial/mishap.h"
#include "cli/trial/progress.h"
#include "cli/trial/shaper.h"
#include "cli/trial/window.h"
#include "cli/units.h"
#include "core/thread.h"
#include "core/trace.h"
#include "workload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

struct trial {
    struct trial_plan *plan;
    const struct options *options;
    const char *engine;
    struct team team;
    struct gradient gradient;
    struct checker checker;
    struct mishap mishap;
    struct clock clock;
    struct window window;
    struct script shaper;
    bool saves_here;
    struct saving saving;
    struct rank_record record;
    struct result result;
};

static thorring_status compare_options(struct trial *trial, struct error *error)
{
    const struct options *options = trial->options;
    char text[TEAM_TEXT_BYTES] = "";
    if (options->input || options->example)
        text_append(text, sizeof text, options->input ? "--input" : "--example");
    else
        text_append(text, sizeof text, "--size %" PRIu64 " --dtype %s", options->bytes,
                    thorring_dtype_name(options->dtype));
    text_append(text, sizeof text, " --op %s --steps %" PRIu64 " --warmup %" PRIu64,
                thorring_op_name(options->op), options->steps, options->warmup);
    if (options->shaping)
        text_append(text, sizeof text, " --link-rate %s by %s",
                    format_rate(options->link_rate_bps).text, shaping_name(options->shaping));
    return team_compare(&trial->team, "the ranks' options differ", text, error);
}

/* A private network's lanes make their speed up. */
static uint64_t speed_of(const struct trial *trial, const thorring_lane *lane)
{
    return trial->options->shaping == SHAPING_PRIVATE ? 0 : lane->speed_bps;
}

static thorring_status shape_lanes(struct trial *trial, struct error *error)
{
    uint64_t own = trial->record.link_rate_bps;
    uint64_t all[THORRING_MAX_RANKS];
    TRY(team_gather(&trial->team, &own, all, sizeof own, error));
    bool alike = true;
    for (unsigned rank = 0; rank < trial->team.world; rank++)
        alike &= all[rank] == own;
    return team_agree(&trial->team,
                      own ? shaper_start(&trial->shaper, trial->team.comm, own, alike, error)
                          : THORRING_OK,
                      error);
}

static thorring_status announce_lanes(struct trial *trial, struct error *error)
{
    char text[TEAM_TEXT_BYTES] = "lanes";
    const thorring_lane *lane;
    for (int i = 0; (lane = thorring_comm_lane(trial->team.comm, i)); i++) {
        if (!lane->chosen)
            continue;
        text_append(text, sizeof text, "%s %s", i ? "," : "", lane->name);
        if (speed_of(trial, lane) > 0)
            text_append(text, sizeof text, " (%g Gbit/s)", (double)lane->speed_bps / 1e9);
    }
    return team_announce(&trial->team, trial->engine,
                         trial->team.world > 1 ? text : "one rank needs no lanes", error);
}

static thorring_status open_input(struct trial *trial, struct error *error)
{
    const struct options *options = trial->options;
    struct gradient *gradient = &trial->gradient;
    gradient->rank = trial->team.rank;
    if (!options->input)
        return gradient_invent(gradient, "gradient",
                               options->example ? SOURCE_EXAMPLE : SOURCE_GENERATED, options->dtype,
                               options->bytes, error);
    char path[PATH_MAX];
    TRY(path_for_rank(options->input, (int)gradient->rank, path, error));
    TRY(safetensors_open(gradient, path, error));
    for (size_t i = 0; i < gradient->tensor_count && options->op == THORRING_AVG; i++)
        if (gradient->tensors[i].dtype == THORRING_I32)
            return FAIL(error, THORRING_INVALID_ARGUMENT,
                        "%s: tensor '%.200s' is I32, and integers have no average", path,
                        gradient->tensors[i].name);
    return THORRING_OK;
}

static bool same_file(const char *path, const char *other)
{
    struct stat a;
    struct stat b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static thorring_status open_output(struct trial *trial, struct error *error)
{
    const struct options *options = trial->options;
    trial->saves_here = trial->plan->saves && options->output &&
                        (trial->team.rank == 0 || path_names_rank(options->output));
    if (!trial->saves_here)
        return THORRING_OK;
    char path[PATH_MAX];
    TRY(path_for_rank(options->output, (int)trial->team.rank, path, error));
    bool is_input = false;
    for (unsigned rank = 0; rank < trial->team.world && options->input; rank++) {
        char input[PATH_MAX];
        TRY(path_for_rank(options->input, (int)rank, input, error));
        is_input |= same_file(path, input);
    }
    for (size_t i = 0; i < trial->gradient.shard_count; i++)
        is_input |= same_file(path, trial->gradient.shards[i].path);
    if (is_input)
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "the output %s is also an input, which would be lost", path);
    return saving_open(&trial->saving, &trial->gradient, path, error);
}

static thorring_status prepare(struct trial *trial, struct error *error)
{
    struct team *team = &trial->team;
    TRY(announce_lanes(trial, error));
    TRY(compare_options(trial, error));
    TRY(mishap_share_faults(&trial->mishap, error));
    if (trial->options->shaping == SHAPING_HOSTS)
        TRY(shape_lanes(trial, error));
    TRY(team_agree(team, open_input(trial, error), error));
    TRY(check_tensors_alike(team, &trial->gradient, error));
    TRY(team_agree(team, gradient_check_room(&trial->gradient, team->comm, error), error));
    TRY(team_agree(team, open_output(trial, error), error));
    TRY(team_agree(team, gradient_allocate(&trial->gradient, team->comm, error), error));
    return team_announce(team, trial->engine, thorring_comm_info(team->comm)->notes, error);
}

static thorring_status note_example(struct trial *trial, int32_t *values, struct error *error)
{
    if (!trial->options->example)
        return THORRING_OK;
    const char *data;
    TRY(gradient_view(&trial->gradient, 0, trial->gradient.bytes, &data, error));
    memcpy(values, data, trial->gradient.bytes);
    return THORRING_OK;
}

/* Called before and after a step, which leaves the differences in the record. */
static void note_traffic(struct trial *trial, bool after)
{
    thorring_comm *comm = trial->team.comm;
    struct rank_record *record = &trial->record;
    record->sent_chunks = thorring_comm_sent_chunks(comm) - (after ? record->sent_chunks : 0);
    record->lane_count = (uint32_t)thorring_comm_info(comm)->lane_count;
    for (int i = 0; i < (int)record->lane_count; i++) {
        struct lane_record *lane = &record->lanes[i];
        COPY_TEXT(lane->name, thorring_comm_lane(comm, i)->name);
        lane->speed_bps = speed_of(trial, thorring_comm_lane(comm, i));
        lane->chosen = (uint64_t)thorring_comm_lane(comm, i)->chosen;
        lane->sent_bytes = thorring_comm_sent_bytes(comm, i) - (after ? lane->sent_bytes : 0);
    }
}

static thorring_status reduce_groups(struct trial *trial, struct rank_record *record,
                                     struct error *error)
{
    const struct gradient *gradient = &trial->gradient;
    thorring_comm *comm = trial->team.comm;
    uint64_t late_ms = min_u64(trial->options->late_ms[trial->team.rank], UINT32_MAX);
    if (late_ms > 0)
        poll_for(NULL, 0, late_ms * MS);
    for (const struct group *group = gradient->groups;
         group < gradient->groups + gradient->group_count; group++) {
        char *values = gradient->memory + group->offset;
        TRY(called(thorring_all_reduce(values, values, group->count, group->dtype,
                                       trial->options->op, comm, NULL),
                   error));
        const thorring_timing *timing = thorring_comm_timing(comm);
        trial->checker.engines[group - gradient->groups] = timing->engine;
        if (record && group_bytes(group) >= trial->clock.largest_bytes) {
            trial->result.method =
                (struct method_record){timing->engine, timing->compressed, timing->reason};
            record->share = timing->share;
        }
        if (record)
            clock_add_call(&trial->clock, comm, group_bytes(group), record);
    }
    return THORRING_OK;
}

/* The control connections' barrier lets ranks go some 100 us apart, and where they share cores the
 * first to finish would disturb the last. An empty sum on each side keeps that out of a small step.
 * In a capture it would only mislead. */
static thorring_status fence(struct trial *trial, bool planted, struct error *error)
{
    if (planted || trial->gradient.bytes > MIB || trial->plan->options->nsys ||
        engine_is_nccl(trial->plan->config.engine))
        return THORRING_OK;
    return called(
        thorring_all_reduce(NULL, NULL, 0, THORRING_I32, THORRING_SUM, trial->team.comm, NULL),
        error);
}

static thorring_status time_step(struct trial *trial, uint64_t step, bool planted,
                                 double *slowest_s, struct error *error)
{
    struct team *team = &trial->team;
    struct rank_record *record = step ? &trial->record : NULL;
    progress_phase("reducing", trial->gradient.bytes / team->world * 2 * (team->world - 1));
    progress_follow(team->comm);
    TRY(called(thorring_barrier(team->comm), error));
    TRY(fence(trial, planted, error));
    note_traffic(trial, false);

    uint64_t range = trace_begin(TRACE_STEP, step);
    uint64_t start_ns = now_ns();
    thorring_status status = reduce_groups(trial, record, error);
    uint64_t elapsed_ns = now_ns() - start_ns;
    trace_end(&range);
    TRY(status);
    note_traffic(trial, true);
    TRY(fence(trial, planted, error));
    return clock_end_step(&trial->clock, team, elapsed_ns, record, slowest_s, error);
}

/* `step` is 0 for a warm-up. */
static thorring_status take_step(struct trial *trial, uint64_t step, double *seconds,
                                 struct error *error)
{
    uint64_t wrong;
    bool planted;
    atomic_store(&trial->mishap.step, step);
    TRY(team_agree(&trial->team, gradient_fill(&trial->gradient, error), error));
    TRY(note_example(trial, trial->record.before, error));
    TRY(mishap_begin_step(&trial->mishap, step, &planted, error));
    if (step > 0)
        TRY(clock_begin_step(&trial->clock, &trial->team, planted, &trial->record, error));
    TRY(time_step(trial, step, planted, seconds, error));
    if (planted)
        team_say(&trial->team, "%s: step %" PRIu64 " came through its fault", trial->engine, step);
    TRY(note_example(trial, trial->record.after, error));
    TRY(check_result(&trial->checker, &trial->team, &trial->gradient, &wrong, error));
    trial->result.wrong = max_u64(trial->result.wrong, wrong);
    return THORRING_OK;
}

/* The user's NCCL_SOCKET_IFNAME may lead NCCL off the lanes that were shaped. */
static thorring_status check_lanes_shaped(const struct trial *trial, struct error *error)
{
    const struct rank_record *record = &trial->record;
    for (const struct lane_record *lane = record->lanes; lane < record->lanes + record->lane_count;
         lane++)
        if (trial->options->shaping && !lane->chosen &&
            lane->sent_bytes > trial->gradient.bytes / 10 + 64 * KIB)
            return FAIL(error, THORRING_UNAVAILABLE,
                        "the link rate was not enforced: NCCL sent on %s, which is no lane; unset "
                        "NCCL_SOCKET_IFNAME",
                        lane->name);
    return THORRING_OK;
}

static thorring_status take_steps(struct trial *trial, struct error *error)
{
    const struct options *options = trial->options;
    for (uint64_t step = 0; step < options->warmup; step++) {
        double untimed;
        progress_heading("%s, warm-up %" PRIu64 " of %" PRIu64, trial->engine, step + 1,
                         options->warmup);
        TRY(take_step(trial, 0, &untimed, error));
    }
    TRY(window_open(&trial->window, &trial->team, error));
    for (uint64_t step = 0; step < options->steps; step++) {
        progress_heading("%s, step %" PRIu64 " of %" PRIu64, trial->engine, step + 1,
                         options->steps);
        TRY(take_step(trial, step + 1, &trial->result.step_s[step], error));
    }
    atomic_store(&trial->mishap.step, 0);
    return team_agree(&trial->team, check_lanes_shaped(trial, error), error);
}

/* No rank replaces its earlier output until every rank has the new one on disk. */
static thorring_status save(struct trial *trial, struct error *error)
{
    if (trial->result.wrong > 0)
        return THORRING_OK;
    bool here = trial->saves_here;
    progress_heading("%s", trial->engine);
    TRY(team_agree(&trial->team,
                   here ? saving_write(&trial->saving, &trial->gradient, trial->checker.hash, error)
                        : THORRING_OK,
                   error));
    return team_agree(&trial->team, here ? saving_commit(&trial->saving, error) : THORRING_OK,
                      error);
}

static thorring_status summarise(struct trial *trial, json_t **json, struct error *error)
{
    const thorring_info *info = thorring_comm_info(trial->team.comm);
    const struct gradient *gradient = &trial->gradient;
    struct rank_record *record = &trial->record;
    struct result *result = &trial->result;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    COPY_TEXT(record->host, info->host);
    COPY_TEXT(record->gpu, info->gpu);
    COPY_TEXT(record->nccl_variables, info->nccl_variables);
    record->device = info->device;
    record->path = info->path;
    record->hash = trial->checker.hash;
    sort_ascending(trial->clock.late_s, trial->clock.steps);
    record->late_s = trial->clock.late_s[(trial->clock.steps - 1) / 2];
    record->peak_rss_bytes = (uint64_t)usage.ru_maxrss * KIB;
    TRY(team_gather(&trial->team, record, result->ranks, sizeof *record, error));
    result->engine = trial->plan->config.engine;
    result->compress = trial->plan->config.compress;
    result->nccl_version = info->nccl_version;
    result->nccl_topology = info->nccl_topology;
    result->dtype =
        gradient->group_count > 1 ? "mixed" : thorring_dtype_name(gradient->groups[0].dtype);
    result->op = trial->options->op;
    result->bytes = gradient->bytes;
    result->example = trial->options->example;
    result->link_rate_bps = trial->options->shaping ? trial->options->link_rate_bps : 0;
    result->shaping = shaping_name(trial->options->shaping);
    result->world = trial->team.world;
    result->steps = trial->options->steps;
    *json = result_to_json(result);
    return *json ? THORRING_OK : FAIL_MEMORY(error);
}

static thorring_status conduct(struct trial *trial, thorring_comm *comm, json_t **result,
                               struct error *error)
{
    trial->result.step_s = calloc(trial->options->steps, sizeof *trial->result.step_s);
    trial->clock.late_s = calloc(trial->options->steps, sizeof *trial->clock.late_s);
    if (!trial->result.step_s || !trial->clock.late_s)
        return FAIL_MEMORY(error);
    TRY(team_form(&trial->team, comm, error));
    TRY(prepare(trial, error));
    TRY(take_steps(trial, error));
    TRY(save(trial, error));
    return summarise(trial, result, error);
}

void trial_take_place(struct trial_plan *plan)
{
    const struct options *options = plan->options;
    if (options->shaping == SHAPING_PACING)
        plan->config.link_rate_bps = shaping_rate_of(options, (unsigned)plan->place);
    if (engine_is_nccl(plan->config.engine))
        plan->config.compress = THORRING_COMPRESS_OFF;
    trace_name_thread("thorring main");
    if (plan->config.device != THORRING_DEVICE_CPU)
        workload_choose_gpu(options->local_rank < 0 ? plan->place : options->local_rank);
}

static thorring_status join_and_conduct(struct trial *trial, json_t **result, struct error *error)
{
    thorring_config *config = &trial->plan->config;
    thorring_comm *comm;
    TRY(mishap_open(&trial->mishap, config, error));
    if (trial->options->shaping)
        trial->record.link_rate_bps = shaping_rate_of(trial->options, (unsigned)trial->plan->place);
    trial_take_place(trial->plan);
    thorring_status status = called(thorring_comm_create(config, &comm), error);
    if (status == THORRING_OK)
        status = conduct(trial, comm, result, error);
    progress_phase("finishing", 0);
    if (status != THORRING_OK)
        *result = mishap_conclude(&trial->mishap, comm, error);
    trial->plan->stuck = thorring_comm_destroy(comm) != THORRING_OK;
    if (trial->plan->stuck && status != THORRING_BUFFERS_IN_USE)
        team_say(&trial->team, "%s: %s", trial->engine, thorring_last_error());
    /* An abort that hung while the communicator was being made shows in no status. */
    trial->plan->stuck |= !comm && engine_is_nccl(config->engine);
    mishap_close(&trial->mishap);
    /* Last, because a profiler may hold up the whole process when its capture ends. */
    window_close(&trial->window);
    script_stop(&trial->shaper);
    return status;
}

thorring_status trial_run(struct trial_plan *plan, json_t **result, struct error *error)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return FAIL_MEMORY(error);
    trial->plan = plan;
    trial->options = plan->options;
    trial->engine = thorring_engine_name(plan->config.engine);
    trial->team.voice = plan->voice;
    trial->mishap.options = plan->options;
    trial->mishap.clock = &trial->clock;
    trial->mishap.team = &trial->team;
    trial->checker.op = plan->options->op;
    progress_heading("%s", trial->engine);
    thorring_status status = progress_start(plan->voice.show_progress, error);
    if (status == THORRING_OK) {
        status = join_and_conduct(trial, result, error);
        progress_stop();
    }
    saving_close(&trial->saving);
    gradient_close(&trial->gradient);
    free(trial->result.step_s);
    free(trial->clock.late_s);
    free(trial);
    return status;
}
