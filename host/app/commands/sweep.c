/* thorring sweep: sizes by link rates by engines. The report's files are replaced after every row.
 */
#include "app/commands/commands.h"
#include "app/commands/series.h"
#include "app/config/shaping.h"
#include "app/io/units.h"
#include "app/records/report.h"

#include <inttypes.h>
#include <math.h>

struct sweep {
    struct series series;
    unsigned point; /* rates are the outer loop */
    uint64_t start_ns;
    double rows;
    double stepping_s; /* of the rows so far, in their steps */
    double best_bps;   /* the fastest that a link has run */
};

static thorring_status take_row(struct series *series, const json_t *result, struct error *error)
{
    struct sweep *sweep = (struct sweep *)series;
    if (sweep->rows++ == 0 && !series->options.silent)
        report_print_sweep_heading(result, series->world, series->target.table);
    if (!series->options.silent)
        report_print_sweep_row(result, series->target.table);
    sweep->stepping_s +=
        number_of(result, "median_s") * (double)(series->options.steps + series->options.warmup);
    if (number_of(result, "efficiency") < 0.85)
        sweep->best_bps = fmax(sweep->best_bps, 8e9 * number_of(result, "busbw_GBps"));
    return report_checkpoint(series->report, &series->target, error);
}

/* Each row to come costs what those before spent outside their steps, and its steps at its cap or
 * at the best rate that the hosts have shown. */
static double seconds_left(const struct sweep *sweep)
{
    const struct series *series = &sweep->series;
    const struct options *options = &series->options;
    const json_t *first = json_array_get(json_object_get(series->report, "results"), 0);
    double overhead_s = (to_seconds(now_ns() - sweep->start_ns) - sweep->stepping_s) / sweep->rows;
    double seconds = 0;
    for (unsigned point = sweep->point;
         point < options->sweep.rate_count * options->sweep.size_count; point++) {
        uint64_t rate_bps = options->sweep.rates_bps[point / options->sweep.size_count];
        double cap_bps = (double)rate_bps * number_of(first, "lane_count");
        double bps = fmin(cap_bps > 0 ? cap_bps : INFINITY,
                          sweep->best_bps > 0 ? sweep->best_bps : INFINITY);
        double bits = 16.0 * (series->world - 1) / series->world *
                      (double)options->sweep.sizes[point % options->sweep.size_count];
        seconds += fmax(overhead_s, 0) + bits / bps * (double)(options->steps + options->warmup);
    }
    return seconds * sweep->rows / sweep->point;
}

static thorring_status run_point(struct sweep *sweep, struct error *error)
{
    struct series *series = &sweep->series;
    struct options *options = &series->options;
    options->link_rate_bps = options->sweep.rates_bps[sweep->point / options->sweep.size_count];
    options->bytes = options->sweep.sizes[sweep->point % options->sweep.size_count];
    TRY(shaping_choose(options, series->world, error));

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
    series->arguments[0] = rate;
    series->arguments[1] = options->input ? NULL : size;
    return series_run_engines(series, error);
}

static thorring_status run(struct sweep *sweep, struct error *error)
{
    struct series *series = &sweep->series;
    struct options *options = &series->options;
    TRY(series_open(series, error));
    for (unsigned i = 0; i < options->sweep.rate_count; i++) {
        options->link_rate_bps = options->sweep.rates_bps[i];
        TRY(shaping_choose(options, series->world, error));
    }
    series->on_result = take_row;
    sweep->start_ns = now_ns();
    for (; sweep->point < options->sweep.rate_count * options->sweep.size_count; sweep->point++)
        TRY(run_point(sweep, error));
    return THORRING_OK;
}

int command_sweep(int argc, char **argv)
{
    static struct sweep sweep;
    struct error error;
    options_parse(argc, argv, &sweep.series.options);
    return series_close(&sweep.series, run(&sweep, &error), &error, report_print_skipped);
}
