/* thorring run: each engine in turn, and one report. */
#include "app/commands/commands.h"
#include "app/commands/series.h"
#include "app/config/shaping.h"
#include "app/launch/capture.h"
#include "app/records/report.h"

#include <inttypes.h>

static thorring_status run(struct series *series, struct error *error)
{
    struct options *options = &series->options;
    TRY(series_open(series, error));
    TRY(shaping_choose(options, series->world, error));
    if (options->nsys)
        TRY(capture_prepare(options->nsys, error));
    uint64_t spare_bytes = options->bytes % thorring_dtype_bytes(options->dtype);
    if (spare_bytes > 0)
        console_say("the size is rounded down to whole values: %" PRIu64 " bytes",
                    options->bytes - spare_bytes);
    return series_run_engines(series, error);
}

int command_run(int argc, char **argv)
{
    static struct series series;
    struct error error;
    options_parse(argc, argv, &series.options);
    return series_close(&series, run(&series, &error), &error, report_print_table);
}
