/* thorring run: each engine in turn, and one report. */
#include "app/commands/commands.h"
#include "app/commands/job_runner.h"
#include "app/launch/capture.h"
#include "app/launch/shaping_choice.h"

#include <inttypes.h>

static thorring_status run(struct job_runner *runner, struct error *error)
{
    struct options *options = &runner->options;
    TRY(runner_open(runner, error));
    TRY(shaping_choose(options, runner->world, error));
    if (options->nsys)
        TRY(capture_prepare(options->nsys, error));
    uint64_t spare_bytes = options->bytes % thorring_dtype_bytes(options->dtype);
    if (spare_bytes > 0)
        console_say("the size is rounded down to whole values: %" PRIu64 " bytes",
                    options->bytes - spare_bytes);
    return runner_run_engines(runner, error);
}

int command_run(int argc, char **argv)
{
    static struct job_runner runner;
    struct error error;
    options_parse(argc, argv, &runner.options);
    return runner_close(&runner, run(&runner, &error), &error);
}
