/* thorring drill: each fault on each victim with each engine, in fresh processes. */
#include "app/records/drill.h"
#include "app/commands/commands.h"
#include "app/config/shaping.h"
#include "app/io/console.h"
#include "app/launch/launch.h"
#include "app/records/failure.h"
#include "app/records/report.h"
#include "app/render/target.h"

#include <inttypes.h>
#include <string.h>

struct drill {
    struct options options;
    struct hosts hosts;
    struct report_target target;
    json_t *report;
    bool failed;
};

/* The survivors make a new communicator without leaving their processes, and sum on it. */
static void rebuild(struct launcher *launcher, struct drill_row *row)
{
    bool left_out[THORRING_MAX_RANKS] = {false};
    left_out[row->fault.rank] = !fault_spares_process(row->fault.kind);
    struct round round = {
        row->engine,
        .arguments = {"--fault=none", "--steps=1", "--warmup=0", "--arrival-timeout=10m"},
        .left_out = left_out};
    json_t *report = NULL;
    struct error error;
    thorring_status status = launcher_run(launcher, &round, &report, &error);
    bool right = status == THORRING_OK && json_integer_value(json_object_get(report, "wrong")) == 0;
    row->rebuilt = right ? REBUILT_RIGHT : REBUILT_WRONG;
    if (status != THORRING_OK)
        console_say("thorring: after the fault: %s", error.message);
    json_decref(report);
}

/* Fails only if the job could not come to its fault. */
static thorring_status run_row(struct drill *drill, struct drill_row *row, struct error *error)
{
    char fault[80] = "--fault=";
    char timeout[48];
    char arrival[48];
    fault_format(&row->fault, fault + strlen(fault));
    snprintf(timeout, sizeof timeout, "--timeout=%" PRIu64 "ms", row->timeout_ms);
    snprintf(arrival, sizeof arrival, "--arrival-timeout=%" PRIu64 "ms", row->timeout_ms);
    struct round round = {row->engine, .stays = true,
                          .arguments = {"--fault=none", fault, timeout,
                                        row->fault.kind == FAULT_SKIP ? arrival : NULL}};
    /* The launcher has to bear a silence as long as the row's timeout. */
    struct options options = drill->options;
    options.config.timeout_ms = max_u64(options.config.timeout_ms, row->timeout_ms);
    struct launcher *launcher;
    TRY(launcher_open(&launcher, &options, &drill->hosts, error));
    thorring_status status = launcher_run(launcher, &round, &row->failure, error);
    bool met = json_array_size(json_object_get(row->failure, "ranks")) > 0;
    if (status == THORRING_OK || (met && exit_status_of(status) == EXIT_FAILED)) {
        if (drill_row_can_rebuild(row))
            rebuild(launcher, row);
        drill->failed |= !drill_add_row(drill->report, row, drill->target.table);
        status = report_checkpoint(drill->report, &drill->target, error);
    }
    launcher_close(launcher);
    json_decref(row->failure);
    return status;
}

static thorring_status run_fault(struct drill *drill, thorring_engine engine, struct fault fault,
                                 struct error *error)
{
    const thorring_config *config = &drill->options.config;
    bool has_own_limit = fault.kind == FAULT_SKIP && config->arrival_timeout_ms;
    struct drill_row row = {engine, fault, drill->hosts.count,
                            has_own_limit ? config->arrival_timeout_ms : config->timeout_ms};
    return run_row(drill, &row, error);
}

/* The row that shows what NCCL does by itself. Asked for, it runs on either NCCL engine. */
static thorring_status run_unwatched(struct drill *drill, thorring_engine engine,
                                     struct error *error)
{
    const struct options *options = &drill->options;
    const uint64_t asked_ms = options->drill.nccl_wait_ms;
    if (asked_ms ? !engine_is_nccl(engine)
                 : engine != THORRING_ENGINE_NCCL || options->faults.count > 0)
        return THORRING_OK;
    struct drill_row row = {
        engine,
        {options->drill.victims[0], FAULT_STOP, 1, HALFWAY},
        drill->hosts.count,
        asked_ms ? asked_ms : UNWATCHED_TIMEOUTS * min_u64(options->config.timeout_ms, UINT32_MAX),
        .unwatched = true};
    return run_row(drill, &row, error);
}

static thorring_status run_engine(struct drill *drill, thorring_engine engine, struct error *error)
{
    const struct options *options = &drill->options;
    for (unsigned i = 0; i < options->faults.count; i++)
        TRY(run_fault(drill, engine, options->faults.list[i], error));
    for (unsigned i = 0; i < options->drill.kind_count && options->faults.count == 0; i++)
        for (unsigned k = 0; k < options->drill.victim_count; k++)
            TRY(run_fault(
                drill, engine,
                (struct fault){options->drill.victims[k], options->drill.kinds[i], 1, HALFWAY},
                error));
    return run_unwatched(drill, engine, error);
}

static thorring_status run_engines(struct drill *drill, struct error *error)
{
    const struct options *options = &drill->options;
    struct error missed = {THORRING_OK, ""};
    for (unsigned i = 0; i < options->engine_count; i++) {
        thorring_engine engine = options->engines[i];
        if (missed.status && !options->engines_named)
            break;
        thorring_status status = run_engine(drill, engine, error);
        if (status != THORRING_OK && (status != THORRING_UNAVAILABLE || !engine_is_nccl(engine)))
            return status;
        if (status != THORRING_OK) {
            report_add_skipped(drill->report, engine, error->message);
            missed = *error;
        }
    }
    *error = missed;
    return options->engines_named ? missed.status : THORRING_OK;
}

static thorring_status prepare(struct drill *drill, struct error *error)
{
    struct options *options = &drill->options;
    TRY(hosts_read(options, &drill->hosts, error));
    const unsigned world = drill->hosts.count;
    if (options->drill.every_victim)
        for (options->drill.victim_count = 0; options->drill.victim_count < world;
             options->drill.victim_count++)
            options->drill.victims[options->drill.victim_count] = options->drill.victim_count;
    if (options->drill.victim_count == 0) {
        options->drill.victims[1] = world / 2;
        options->drill.victim_count = 2;
    }
    for (unsigned i = 0; i < options->drill.victim_count; i++)
        TRY(fault_check(
            &(struct fault){options->drill.victims[i], options->drill.kinds[0], 1, HALFWAY}, world,
            1, error));
    for (unsigned i = 0; i < options->faults.count; i++)
        TRY(fault_check(&options->faults.list[i], world, options->steps, error));
    TRY(shaping_choose(options, world, error));
    if (options->shaping == SHAPING_PACING && !options->engines_named)
        options->engine_count = 1;
    TRY(report_target_open(&drill->target, options, error));
    drill->report = report_new(options, world);
    return json_object_set_new(drill->report, "drills", json_array()) ? FAIL_MEMORY(error)
                                                                      : THORRING_OK;
}

static int conduct(struct drill *drill)
{
    struct error error;
    if (prepare(drill, &error) != THORRING_OK)
        return report_error(&error);
    thorring_status status = run_engines(drill, &error);
    if (status != THORRING_OK)
        report_set_error(drill->report, &error, NULL);
    bool has_rows = json_array_size(json_object_get(drill->report, "drills")) > 0;
    if (has_rows)
        drill_print_summary(drill->report, drill->target.table);
    int exit_status = report_deliver(drill->report, &drill->target, has_rows);
    if (status != THORRING_OK)
        exit_status = report_error(&error);
    return drill->failed ? EXIT_WRONG : exit_status;
}

int command_drill(int argc, char **argv)
{
    static struct drill drill;
    options_parse(argc, argv, &drill.options);
    int exit_status = conduct(&drill);
    report_target_close(&drill.target);
    json_decref(drill.report);
    return exit_status;
}
