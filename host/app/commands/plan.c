/* thorring plan: the arithmetic, with no cluster. */
#include "app/analysis/plan.h"
#include "app/commands/commands.h"
#include "app/io/files.h"
#include "app/records/saved.h"

#include <stdlib.h>
#include <string.h>

static thorring_status add_fits(json_t *plan, const struct plan_options *options,
                                struct error *error)
{
    json_t *report;
    TRY(saved_protect(options->from, options->json, error));
    TRY(saved_load(options->from, &report, error));
    thorring_status status = plan_add_fits(plan, options, report, error);
    json_decref(report);
    return status;
}

static thorring_status write_json(const json_t *plan, const char *path, struct error *error)
{
    thorring_status status = THORRING_OK;
    char *text = json_dumps(plan, JSON_INDENT(1) | JSON_REAL_PRECISION(12));
    if (!text)
        return FAIL_MEMORY(error);
    if (strcmp(path, "-") == 0)
        puts(text);
    else
        status = write_text_file(path, text, error);
    free(text);
    return status;
}

static thorring_status deliver(json_t *plan, const struct plan_options *options,
                               struct error *error)
{
    if (options->from)
        TRY(add_fits(plan, options, error));
    if (options->json)
        TRY(write_json(plan, options->json, error));
    plan_print(plan, options->json && strcmp(options->json, "-") == 0 ? stderr : stdout);
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL_ERRNO(error, "cannot write to standard output");
    return THORRING_OK;
}

int command_plan(int argc, char **argv)
{
    struct plan_options options;
    struct error error;
    plan_parse_options(argc, argv, &options);
    json_t *plan = plan_new(&options);
    thorring_status status = plan ? deliver(plan, &options, &error) : FAIL_MEMORY(&error);
    json_decref(plan);
    return status == THORRING_OK ? EXIT_OK : report_error(&error);
}
