#include "app/commands/series.h"

#include "app/commands/commands.h"
#include "app/config/shaping.h"
#include "app/io/units.h"
#include "app/jobs/train/trainer.h"
#include "app/records/report.h"
#include "app/records/saved.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static void say(const char *line)
{
    console_say("%s", line);
}

static size_t count_of(const struct series *series, const char *key)
{
    return json_array_size(json_object_get(series->report, key));
}

thorring_status series_run_round(struct series *series, const struct round *round, json_t **result,
                                 struct error *error)
{
    const struct options *options = &series->options;
    if (options->config.rendezvous) {
        const bool trains = options->command == COMMAND_TRAIN;
        struct benchmark_plan plan = {
            options, options->config, round->saves, {say, console_progress}, options->config.rank};
        plan.config.engine = round->engine;
        /* In training, any rank may come to be rank 0. */
        if (options->silent)
            plan.log = (struct job_log){trains ? say : NULL};
        thorring_status status = (trains ? train_rank : benchmark_run)(&plan, result, error);
        series->stuck |= plan.stuck;
        return status;
    }
    struct launcher *launcher;
    TRY(launcher_open(&launcher, options, &series->hosts, error));
    thorring_status status = launcher_run(launcher, round, result, error);
    launcher_close(launcher);
    return status;
}

/* A small step may ride the shaper's burst, but not a large one. */
static thorring_status check_enforced(const struct series *series, const json_t *result,
                                      struct error *error)
{
    double total_bps = number_of(result, "total_rate_bps");
    double burst_bytes =
        (double)shaping_burst_bytes((uint64_t)total_bps) * number_of(result, "lane_count");
    /* Compression and unequal chunks beat the ideal by sending less. */
    double least_bytes = ring_share(series->world) * number_of(result, "bytes");
    double efficiency = number_of(result, "efficiency") / least_bytes;
    size_t index;
    const json_t *rank;
    json_array_foreach(json_object_get(result, "ranks"), index, rank)
        if (json_is_integer(json_object_get(rank, "sent_chunks")))
            least_bytes = fmin(least_bytes, number_of(rank, "sent_bytes"));
    if (series->options.shaping && efficiency * least_bytes > 1.25 &&
        number_of(result, "bytes") > 32 * burst_bytes)
        return FAIL(error, THORRING_UNAVAILABLE,
                    "the link rate was not enforced: %s ran at %.1f times %s",
                    text_of(result, "engine"), efficiency * least_bytes,
                    format_rate((uint64_t)total_bps).text);
    return THORRING_OK;
}

static thorring_status take_result(struct series *series, json_t *result, struct error *error)
{
    if (strcmp(text_of(result, "device"), "cuda") != 0 && !series->no_nccl.status)
        error_format(&series->no_nccl, THORRING_UNAVAILABLE,
                     "NCCL needs an NVIDIA GPU on every rank, and this job runs on the CPU");
    if (check_enforced(series, result, error) != THORRING_OK) {
        json_decref(result);
        return error->status;
    }
    series->wrong |= !report_add_result(series->report, result);
    return series->on_result ? series->on_result(series, result, error) : THORRING_OK;
}

static void skip(struct series *series, thorring_engine engine, const struct error *reason)
{
    size_t index;
    const json_t *skipped;
    if (series->options.engines_named)
        series->missed = *reason;
    json_array_foreach(json_object_get(series->report, "skipped"), index, skipped)
        if (!series->options.engines_named ||
            strcmp(text_of(skipped, "engine"), thorring_engine_name(engine)) == 0)
            return;
    report_add_skipped(series->report, engine, reason->message);
}

thorring_status series_run_engines(struct series *series, struct error *error)
{
    const struct options *options = &series->options;
    for (unsigned i = 0; i < options->engine_count; i++) {
        thorring_engine engine = options->engines[i];
        bool is_nccl = engine_is_nccl(engine);
        if (is_nccl && (series->no_nccl.status || options->shaping == SHAPING_PACING)) {
            skip(series, engine,
                 series->no_nccl.status ? &series->no_nccl : &options->needs_kernel);
            continue;
        }
        json_t *result = NULL;
        const struct round round = {
            engine, count_of(series, "results") == 0, {series->arguments[0], series->arguments[1]}};
        thorring_status status = series_run_round(series, &round, &result, error);
        if (status == THORRING_OK) {
            TRY(take_result(series, result, error));
            continue;
        }
        if (status != THORRING_UNAVAILABLE || !is_nccl) {
            series->failure = result;
            return status;
        }
        json_decref(result);
        skip(series, engine, error);
        if (engine == THORRING_ENGINE_NCCL)
            series->no_nccl = *error;
    }
    return THORRING_OK;
}

thorring_status series_open(struct series *series, struct error *error)
{
    const struct options *options = &series->options;
    if (!options->config.rendezvous)
        TRY(hosts_read(options, &series->hosts, error));
    series->world =
        options->config.rendezvous ? (unsigned)options->config.world : series->hosts.count;
    for (unsigned i = 0; i < options->faults.count; i++)
        TRY(fault_check(&options->faults.list[i], series->world, options->steps, error));
    TRY(report_target_open(&series->target, options, error));
    series->report = report_new(options, series->world);
    return series->report ? THORRING_OK : FAIL_MEMORY(error);
}

int series_close(struct series *series, thorring_status status, struct error *error,
                 void (*print)(const json_t *report, FILE *stream))
{
    if (status == THORRING_OK)
        *error = series->missed;
    int exit_status = series->wrong ? EXIT_WRONG : exit_status_of(error->status);
    if (series->report) {
        if (error->status)
            report_set_error(series->report, error, series->failure);
        if (!series->options.silent)
            print(series->report, series->target.table);
        int delivery =
            report_deliver(series->report, &series->target,
                           exit_status == EXIT_FAILED || count_of(series, "results") > 0 ||
                               count_of(series, "ranks") > 0);
        exit_status = exit_status ? exit_status : delivery;
    }
    if (error->status)
        report_error(error);
    if (series->wrong)
        console_say("thorring: the result is wrong%s",
                    series->options.output ? "; a wrong result is not saved" : "");
    report_target_close(&series->target);
    json_decref(series->report);
    /* CUDA's exit handlers would wait for that thread. */
    if (series->stuck)
        _exit(exit_status);
    return exit_status;
}
