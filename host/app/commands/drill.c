/* thorring drill: each fault on each victim with each engine, in fresh processes. */
#include "app/analysis/drill.h"
#include "app/commands/commands.h"
#include "app/commands/new_report.h"
#include "app/launch/launch.h"
#include "app/launch/shaping_choice.h"
#include "app/render/target.h"
#include "app/render/terminal.h"

#include <inttypes.h>
#include <string.h>

/* Unless --nccl-wait says otherwise, NCCL is left alone with a frozen rank for this many timeouts:
 * enough to show that it does not notice, and short enough for a drill. */
enum { UNWATCHED_TIMEOUTS = 3 };

/* What one row of the drill does. */
struct trial {
    thorring_engine engine;
    struct fault fault;
    uint64_t timeout_ms;
    bool unwatched; /* the timeout is long, to show what NCCL does by itself */
};

struct drill {
    struct options options;
    struct hosts hosts;
    struct report_target target;
    struct report report;
};

/* The survivors make a new communicator without leaving their processes, and sum on it. */
static void rebuild(struct launcher *launcher, struct drill_row *row)
{
    bool left_out[THORRING_MAX_RANKS] = {false};
    left_out[row->victim] = !fault_spares_process(row->fault);
    struct round round = {
        row->engine,
        .arguments = {"--fault=none", "--steps=1", "--warmup=0", "--arrival-timeout=10m"},
        .left_out = left_out};
    struct outcome outcome = {0};
    struct error error;
    thorring_status status = launcher_run(launcher, &round, &outcome, &error);
    row->rebuilt = (struct maybe_flag){true, status == THORRING_OK && outcome.result->wrong == 0};
    if (status != THORRING_OK)
        console_say("thorring: after the fault: %s", error.message);
    record_free(OUTCOME_FIELDS, &outcome);
}

/* Grades a trial, and moves its failure into a new row of the report. */
static thorring_status add_row(struct drill *drill, struct launcher *launcher,
                               const struct trial *trial, struct outcome *outcome,
                               struct error *error)
{
    struct report *report = &drill->report;
    struct drill_row row = {trial->engine, trial->fault.kind, trial->fault.rank,
                            .watchdog = !trial->unwatched, .failure = outcome->failure};
    outcome->failure = NULL;
    if (drill_compare_verdicts(&row, report->world))
        rebuild(launcher, &row);
    drill_grade(&row, report->world, trial->timeout_ms);
    *LIST_ADD(report->drills) = row;
    report->ok &= row.ok;
    report_note_device(report, row.failure);
    print_drill_row(report, report->drills.count - 1, drill->target.table);
    return report_target_update(&drill->target, report, error);
}

/* Fails only if the job could not come to its fault. */
static thorring_status run_trial(struct drill *drill, const struct trial *trial,
                                 struct error *error)
{
    char fault[80] = "--fault=";
    char timeout[48];
    char arrival[48];
    fault_format(&trial->fault, fault + strlen(fault));
    snprintf(timeout, sizeof timeout, "--timeout=%" PRIu64 "ms", trial->timeout_ms);
    snprintf(arrival, sizeof arrival, "--arrival-timeout=%" PRIu64 "ms", trial->timeout_ms);
    struct round round = {trial->engine, .stays = true,
                          .arguments = {"--fault=none", fault, timeout,
                                        trial->fault.kind == FAULT_SKIP ? arrival : NULL}};
    /* The launcher has to bear a silence as long as the row's timeout. */
    struct options options = drill->options;
    options.config.timeout_ms = max_u64(options.config.timeout_ms, trial->timeout_ms);
    struct launcher *launcher;
    TRY(launcher_open(&launcher, &options, &drill->hosts, error));
    struct outcome outcome = {0};
    thorring_status status = launcher_run(launcher, &round, &outcome, error);
    if (status == THORRING_OK ||
        (failure_followed_connecting(outcome.failure) && exit_status_of(status) == EXIT_FAILED))
        status = add_row(drill, launcher, trial, &outcome, error);
    launcher_close(launcher);
    record_free(OUTCOME_FIELDS, &outcome);
    return status;
}

static thorring_status run_fault(struct drill *drill, thorring_engine engine, struct fault fault,
                                 struct error *error)
{
    const thorring_config *config = &drill->options.config;
    bool has_own_limit = fault.kind == FAULT_SKIP && config->arrival_timeout_ms;
    const struct trial trial = {engine, fault,
                                has_own_limit ? config->arrival_timeout_ms : config->timeout_ms};
    return run_trial(drill, &trial, error);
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
    const struct trial trial = {
        engine,
        {options->drill.victims[0], FAULT_STOP, 1, HALFWAY},
        asked_ms ? asked_ms : UNWATCHED_TIMEOUTS * min_u64(options->config.timeout_ms, UINT32_MAX),
        .unwatched = true};
    return run_trial(drill, &trial, error);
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
            report_add_skipped(&drill->report, engine, error->message);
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
    drill->report = new_report(options, world);
    return THORRING_OK;
}

static int conduct(struct drill *drill)
{
    struct error error;
    if (prepare(drill, &error) != THORRING_OK)
        return report_error(&error);
    thorring_status status = run_engines(drill, &error);
    struct report *report = &drill->report;
    if (status != THORRING_OK)
        report_set_error(report, &error, NULL);
    print_conclusion(report, drill->target.table);
    int exit_status = report_target_finish(&drill->target, report, report->drills.count > 0);
    if (status != THORRING_OK)
        exit_status = report_error(&error);
    return report_passed_drills(report) < report->drills.count ? EXIT_WRONG : exit_status;
}

int command_drill(int argc, char **argv)
{
    static struct drill drill;
    options_parse(argc, argv, &drill.options);
    int exit_status = conduct(&drill);
    report_target_close(&drill.target);
    record_free(REPORT_FIELDS, &drill.report);
    return exit_status;
}
