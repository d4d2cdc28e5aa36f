/* thorring sweep: benchmarks each engine at each size and link rate. The report's files are
 * replaced after every row, so that an interrupted sweep keeps its results. */
#include "app/analysis/step_time.h"
#include "app/commands/commands.h"
#include "app/commands/job_runner.h"
#include "app/launch/shaping_choice.h"
#include "app/render/terminal.h"

#include <inttypes.h>
#include <math.h>

struct sweep {
    struct job_runner runner; /* first, so that take_row() can find the sweep */
    unsigned point;           /* rates are the outer loop */
    uint64_t start_ns;
    double rows;
    double stepping_s; /* the time that the rows so far spent in steps */
    double best_bps;   /* the highest rate in a row that its cap did not limit */
};

static thorring_status take_row(struct job_runner *runner, struct error *error)
{
    struct sweep *sweep = (struct sweep *)runner;
    const struct result *result = &LIST_LAST(runner->report.results);
    sweep->rows++;
    if (!runner->options.silent)
        print_sweep_row(&runner->report, runner->report.results.count - 1, runner->target.table);
    sweep->stepping_s +=
        result->median_s * (double)(runner->options.steps + runner->options.warmup);
    if (result->efficiency < FULL_LINK_EFFICIENCY)
        sweep->best_bps = fmax(sweep->best_bps, 8e9 * result->busbw_GBps);
    return report_target_update(&runner->target, &runner->report, error);
}

/* Each row to come costs what those before spent outside their steps, and its steps at its cap or
 * at the best rate that the hosts have shown. */
static double seconds_left(const struct sweep *sweep)
{
    const struct job_runner *runner = &sweep->runner;
    const struct options *options = &runner->options;
    const struct result *first = runner->report.results.items;
    double overhead_s = (to_seconds(now_ns() - sweep->start_ns) - sweep->stepping_s) / sweep->rows;
    double seconds = 0;
    for (unsigned point = sweep->point;
         point < options->sweep.rate_count * options->sweep.size_count; point++) {
        uint64_t rate_bps = options->sweep.rates_bps[point / options->sweep.size_count];
        double cap_bps = (double)rate_bps * first->lane_count;
        double bps = fmin(cap_bps > 0 ? cap_bps : INFINITY,
                          sweep->best_bps > 0 ? sweep->best_bps : INFINITY);
        double bits = 8 * ring_share(runner->world) *
                      (double)options->sweep.sizes[point % options->sweep.size_count];
        seconds += fmax(overhead_s, 0) + bits / bps * (double)(options->steps + options->warmup);
    }
    return seconds * sweep->rows / sweep->point;
}

static thorring_status run_point(struct sweep *sweep, struct error *error)
{
    struct job_runner *runner = &sweep->runner;
    struct options *options = &runner->options;
    options->link_rate_bps = options->sweep.rates_bps[sweep->point / options->sweep.size_count];
    options->bytes = options->sweep.sizes[sweep->point % options->sweep.size_count];
    TRY(shaping_choose(options, runner->world, error));

    char left[48] = "";
    if (sweep->rows > 0)
        snprintf(left, sizeof left, "; about %.0f s left", seconds_left(sweep));
    if (!options->silent)
        console_say("sweep %u of %u: %s, cap %s%s", sweep->point + 1,
                    options->sweep.rate_count * options->sweep.size_count,
                    options->input ? "the input" : format_bytes(options->bytes).text,
                    format_rate(options->link_rate_bps).text, left);

    static char rate[48];
    static char size[48];
    snprintf(rate, sizeof rate,
             options->link_rate_bps ? "--link-rate=%" PRIu64 "bit" : "--link-rate=off",
             options->link_rate_bps);
    snprintf(size, sizeof size, "--size=%" PRIu64, options->bytes);
    runner->arguments[0] = rate;
    runner->arguments[1] = options->input ? NULL : size;
    return runner_run_engines(runner, error);
}

static thorring_status run(struct sweep *sweep, struct error *error)
{
    struct job_runner *runner = &sweep->runner;
    struct options *options = &runner->options;
    TRY(runner_open(runner, error));
    for (unsigned i = 0; i < options->sweep.rate_count; i++) {
        options->link_rate_bps = options->sweep.rates_bps[i];
        TRY(shaping_choose(options, runner->world, error));
    }
    runner->on_result = take_row;
    sweep->start_ns = now_ns();
    for (; sweep->point < options->sweep.rate_count * options->sweep.size_count; sweep->point++)
        TRY(run_point(sweep, error));
    return THORRING_OK;
}

int command_sweep(int argc, char **argv)
{
    static struct sweep sweep;
    struct error error;
    options_parse(argc, argv, &sweep.runner.options);
    return runner_close(&sweep.runner, run(&sweep, &error), &error);
}
