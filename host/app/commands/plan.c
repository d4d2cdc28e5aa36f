/* thorring plan: works out step times and checkpoint intervals, with no cluster. */
#include "app/analysis/plan.h"
#include "app/commands/commands.h"
#include "app/io/files.h"
#include "app/render/terminal.h"
#include "app/render/text.h"

#include <stdlib.h>
#include <string.h>

static thorring_status add_fits(struct plan *plan, const struct plan_options *options,
                                struct error *error)
{
    struct report report = {0};
    TRY(refuse_overwriting_input(options->from, options->json, error));
    TRY(report_load(options->from, &report, error));
    thorring_status status = plan_add_fits(plan, &report, options->from, error);
    record_free(REPORT_FIELDS, &report);
    return status;
}

static thorring_status write_json(const struct plan *plan, const char *path, struct error *error)
{
    thorring_status status = THORRING_OK;
    json_t *json = record_write(PLAN_FIELDS, plan);
    char *text = report_json_text(json);
    if (strcmp(path, "-") == 0)
        puts(text);
    else
        status = write_text_file(path, text, error);
    free(text);
    json_decref(json);
    return status;
}

static thorring_status complete_and_print(struct plan *plan, const struct plan_options *options,
                                          struct error *error)
{
    if (options->from)
        TRY(add_fits(plan, options, error));
    if (options->json)
        TRY(write_json(plan, options->json, error));
    print_plan(plan, options->json && strcmp(options->json, "-") == 0 ? stderr : stdout);
    return flush_standard_output(error);
}

int command_plan(int argc, char **argv)
{
    struct plan_options options;
    struct error error;
    plan_parse_options(argc, argv, &options);
    struct plan plan = plan_from_options(&options);
    thorring_status status = complete_and_print(&plan, &options, &error);
    record_free(PLAN_FIELDS, &plan);
    return status == THORRING_OK ? EXIT_OK : report_error(&error);
}
