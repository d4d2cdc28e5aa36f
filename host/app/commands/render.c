/* thorring render: shows a saved report as a table, a page, CSV or a plot. */
#include "app/commands/commands.h"
#include "app/io/files.h"
#include "app/render/csv.h"
#include "app/render/doctor.h"
#include "app/render/page/page.h"
#include "app/render/page/plots.h"
#include "app/render/terminal.h"
#include "app/render/text.h"
#include "app/study/page.h"

#include <argp.h>
#include <stdlib.h>
#include <string.h>

/* Each form but the table has an option. */
enum form { FORM_HTML, FORM_CSV, FORM_SVG, FORM_TABLE, FORMS };
enum { FIRST_KEY = 256 };

static const struct argp_option OPTIONS[FORMS] = {
    {"html", FIRST_KEY + FORM_HTML, "FILE", .doc = "write the report as one self-contained page"},
    {"csv", FIRST_KEY + FORM_CSV, "FILE", .doc = "write the report's rows as CSV"},
    {"svg", FIRST_KEY + FORM_SVG, "FILE", .doc = "write the plot of step time against link rate"}};

struct output {
    const char *path; /* NULL if this form was not asked for */
    char *text;
    struct draft draft;
};

struct request {
    const char *input;
    struct output outputs[FORMS];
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
    if (key < FIRST_KEY || key >= FIRST_KEY + FORM_TABLE)
        return ARGP_ERR_UNKNOWN;
    if (!*value)
        argp_error(state, "--%s: the value is empty", OPTIONS[key - FIRST_KEY].name);
    for (int form = 0; form < FORM_TABLE; form++) {
        const char *path = request->outputs[form].path;
        if (form != key - FIRST_KEY && path && strcmp(path, value) == 0)
            argp_error(state, "'%s' is named for two outputs", value);
    }
    request->outputs[key - FIRST_KEY].path = value;
    request->outputs[FORM_TABLE].path = NULL;
    return 0;
}

static thorring_status lacks_form(const struct saved_report *saved, enum form form,
                                  struct error *error)
{
    return FAIL(error, THORRING_INVALID_ARGUMENT, "%s is a report of %s, which has no --%s form",
                saved->path, saved->header.command, OPTIONS[form].name);
}

/* For run, sweep, drill and train. */
static thorring_status render_jobs(const struct saved_report *saved, enum form form, FILE *stream,
                                   struct error *error)
{
    struct report report = {0};
    thorring_status status = THORRING_OK;
    TRY(saved_report_read(saved, REPORT_FIELDS, &report, error));
    switch (form) {
    case FORM_HTML: write_page(&report, stream); break;
    case FORM_CSV: write_csv(&report, stream); break;
    case FORM_SVG: status = plot_step_time(&report, stream, error); break;
    default: print_report(&report, stream); break;
    }
    record_free(REPORT_FIELDS, &report);
    return status;
}

static thorring_status render_plan(const struct saved_report *saved, enum form form, FILE *stream,
                                   struct error *error)
{
    struct plan plan = {0};
    if (form != FORM_TABLE)
        return lacks_form(saved, form, error);
    TRY(saved_report_read(saved, PLAN_FIELDS, &plan, error));
    print_plan(&plan, stream);
    record_free(PLAN_FIELDS, &plan);
    return THORRING_OK;
}

static thorring_status render_doctor(const struct saved_report *saved, enum form form, FILE *stream,
                                     struct error *error)
{
    if (form != FORM_TABLE)
        return FAIL(error, THORRING_INVALID_ARGUMENT, "a report of doctor has only its table");
    struct doctor_report report = {0};
    TRY(doctor_report_read(&report, saved->json, error));
    print_doctor_report(&report, stream);
    record_free(DOCTOR_REPORT_FIELDS, &report);
    return THORRING_OK;
}

static thorring_status render_study(const struct saved_report *saved, enum form form, FILE *stream,
                                    struct error *error)
{
    static struct study study;
    memset(&study, 0, sizeof study);
    thorring_status status = study_load(saved, &study, error);
    if (status == THORRING_OK)
        switch (form) {
        case FORM_HTML: write_study_page(&study, stream); break;
        case FORM_CSV: write_csv(&study.reports[PART_SWEEP], stream); break;
        case FORM_SVG: status = plot_step_time(&study.reports[PART_SWEEP], stream, error); break;
        default: print_study(&study, stream); break;
        }
    study_free(&study);
    return status;
}

static thorring_status render_form(const struct saved_report *saved, enum form form, FILE *stream,
                                   struct error *error)
{
    if (strcmp(saved->header.command, "plan") == 0)
        return render_plan(saved, form, stream, error);
    if (strcmp(saved->header.command, "doctor") == 0)
        return render_doctor(saved, form, stream, error);
    if (strcmp(saved->header.command, "study") == 0)
        return render_study(saved, form, stream, error);
    return render_jobs(saved, form, stream, error);
}

/* Renders one form, and writes it to a draft unless it goes to standard output. */
static thorring_status prepare(const struct saved_report *saved, enum form form,
                               struct output *output, struct error *error)
{
    struct text_buffer buffer;
    const thorring_status status = render_form(saved, form, text_buffer_open(&buffer), error);
    output->text = text_buffer_close(&buffer);
    if (status != THORRING_OK || strcmp(output->path, "-") == 0)
        return status;
    TRY(refuse_overwriting_input(saved->path, output->path, error));
    TRY(draft_open(&output->draft, output->path, 0, error));
    TRY(draft_write(&output->draft, output->text, strlen(output->text), error));
    return draft_sync(&output->draft, error);
}

/* No file is replaced until every output is ready. */
static thorring_status render(const struct saved_report *saved, struct output *outputs,
                              struct error *error)
{
    for (unsigned form = 0; form < FORMS; form++)
        if (outputs[form].path)
            TRY(prepare(saved, form, &outputs[form], error));
    for (struct output *output = outputs; output < outputs + FORMS; output++) {
        if (output->draft.open)
            TRY(draft_commit(&output->draft, error));
        else if (output->path)
            fputs(output->text, stdout);
    }
    return flush_standard_output(error);
}

int command_render(int argc, char **argv)
{
    static char name[] = "thorring render";
    const struct argp argp = {OPTIONS, parse_option, "REPORT.json",
                              "Renders a report that --json saved. With no option it prints the "
                              "table. A FILE of - is standard output."};
    struct request request = {.outputs[FORM_TABLE].path = "-"};
    argv[0] = name;
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&argp, argc, argv, 0, NULL, &request);

    struct error error;
    struct saved_report saved;
    thorring_status status = saved_report_open(&saved, request.input, &error);
    if (status == THORRING_OK)
        status = render(&saved, request.outputs, &error);
    for (size_t form = 0; form < FORMS; form++) {
        draft_close(&request.outputs[form].draft);
        free(request.outputs[form].text);
    }
    saved_report_close(&saved);
    return status == THORRING_OK ? EXIT_OK : report_error(&error);
}
