/* thorring render: a saved report in other forms. */
#include "app/render/render.h"
#include "app/commands/commands.h"
#include "app/records/drill.h"
#include "app/records/report.h"
#include "app/records/saved.h"
#include "app/records/training.h"
#include "app/render/doctor.h"
#include "app/render/page/plots.h"

#include <argp.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_KEY = 256, FORMS = 3 };

static const struct argp_option OPTIONS[FORMS + 1] = {
    {"html", FIRST_KEY, "FILE", .doc = "one self-contained page"},
    {"csv", FIRST_KEY + 1, "FILE", .doc = "one row a result"},
    {"svg", FIRST_KEY + 2, "FILE", .doc = "the plot of step time against link rate"}};

static thorring_status (*const WRITERS[FORMS])(const json_t *, FILE *, struct error *) = {
    report_html, report_csv, plot_step_time};

struct output {
    const char *path;
    char *text;
    size_t bytes;
    struct draft draft;
};

struct request {
    const char *input;
    struct output outputs[FORMS];
    bool any_output;
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
    struct request *request = state->input;
    if (key == ARGP_KEY_NO_ARGS)
        argp_error(state, "name a report that --json saved");
    if (key == ARGP_KEY_ARG) {
        if (request->input)
            argp_error(state, "unexpected argument '%s'", value);
        request->input = value;
        return 0;
    }
    if (key < FIRST_KEY || key >= FIRST_KEY + FORMS)
        return ARGP_ERR_UNKNOWN;
    if (!*value)
        argp_error(state, "--%s: the value is empty", OPTIONS[key - FIRST_KEY].name);
    for (int form = 0; form < FORMS; form++) {
        const char *path = request->outputs[form].path;
        if (form != key - FIRST_KEY && path && strcmp(path, value) == 0)
            argp_error(state, "'%s' is named for two outputs", value);
    }
    request->outputs[key - FIRST_KEY].path = value;
    request->any_output = true;
    return 0;
}

static thorring_status prepare(const json_t *report, struct request *request, size_t form,
                               struct error *error)
{
    struct output *output = &request->outputs[form];
    FILE *stream = open_memstream(&output->text, &output->bytes);
    if (!stream)
        return FAIL_MEMORY(error);
    thorring_status status = WRITERS[form](report, stream, error);
    if (fclose(stream) != 0)
        return FAIL_MEMORY(error);
    TRY(status);
    if (strcmp(output->path, "-") == 0)
        return THORRING_OK;
    TRY(saved_protect(request->input, output->path, error));
    TRY(draft_open(&output->draft, output->path, 0, error));
    TRY(draft_write(&output->draft, output->text, output->bytes, error));
    return draft_sync(&output->draft, error);
}

static thorring_status print_doctor(const json_t *saved, struct error *error)
{
    struct doctor_report report = {0};
    TRY(doctor_report_read(&report, saved, error));
    print_doctor_report(&report, stdout);
    record_free(DOCTOR_REPORT_FIELDS, &report);
    return THORRING_OK;
}

static void print_tables(const json_t *report)
{
    (json_object_get(report, "restarts") ? summary_print : report_print_table)(report, stdout);
    if (json_array_size(json_object_get(report, "drills")) > 0)
        drill_print_summary(report, stdout);
    if (*text_of(report, "error")) {
        console_put(stdout, text_of(report, "error"));
        putchar('\n');
    }
}

/* No file is replaced until all are ready. */
static thorring_status render(const json_t *report, struct request *request, struct error *error)
{
    if (request->any_output && json_object_get(report, "warnings"))
        return FAIL(error, THORRING_INVALID_ARGUMENT, "a report of doctor has only its table");
    for (size_t form = 0; form < FORMS; form++)
        if (request->outputs[form].path)
            TRY(prepare(report, request, form, error));
    for (size_t form = 0; form < FORMS; form++) {
        struct output *output = &request->outputs[form];
        if (output->draft.open)
            TRY(draft_commit(&output->draft, error));
        else if (output->path)
            fwrite(output->text, 1, output->bytes, stdout);
    }
    if (json_object_get(report, "warnings"))
        TRY(print_doctor(report, error));
    else if (!request->any_output)
        print_tables(report);
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL_ERRNO(error, "cannot write to standard output");
    return THORRING_OK;
}

int command_render(int argc, char **argv)
{
    static char name[] = "thorring render";
    const struct argp argp = {OPTIONS, parse_option, "REPORT.json",
                              "Renders a report that --json saved. With no option it prints the "
                              "table. A FILE of - is standard output."};
    struct request request = {0};
    argv[0] = name;
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&argp, argc, argv, 0, NULL, &request);

    struct error error;
    json_t *report = NULL;
    thorring_status status = saved_load(request.input, &report, &error);
    if (status == THORRING_OK)
        status = render(report, &request, &error);
    for (size_t form = 0; form < FORMS; form++) {
        draft_close(&request.outputs[form].draft);
        free(request.outputs[form].text);
    }
    json_decref(report);
    return status == THORRING_OK ? EXIT_OK : report_error(&error);
}
