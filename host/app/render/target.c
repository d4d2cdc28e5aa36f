#include "app/render/target.h"

#include "app/config/job_options.h"
#include "app/io/exit_status.h"
#include "app/render/csv.h"
#include "app/render/page/page.h"
#include "app/render/text.h"

#include <stdlib.h>
#include <string.h>

thorring_status report_target_open(struct report_target *target,
                                   const struct report_options *options, int rank,
                                   struct error *error)
{
    target->table = stdout;
    for (unsigned format = 0; format < REPORT_FORMATS; format++) {
        struct report_file *file = &target->files[format];
        const char *name = options->paths[format];
        for (unsigned earlier = 0; earlier < format && name; earlier++)
            if (options->paths[earlier] && strcmp(options->paths[earlier], name) == 0)
                return FAIL(error, THORRING_INVALID_ARGUMENT, "two reports cannot both go to '%s'",
                            name);
        file->to_stdout = name && strcmp(name, "-") == 0;
        if (file->to_stdout)
            target->table = stderr;
        if (!name || file->to_stdout)
            continue;
        TRY(path_for_rank(name, rank, file->path, error));
        TRY(draft_open(&file->draft, file->path, 0, error));
    }
    return THORRING_OK;
}

static thorring_status replace(struct report_file *file, const char *text, struct error *error)
{
    if (!file->draft.open)
        TRY(draft_open(&file->draft, file->path, 0, error));
    TRY(draft_write(&file->draft, text, strlen(text), error));
    TRY(draft_sync(&file->draft, error));
    return draft_commit(&file->draft, error);
}

/* `report` is needed only for the formats other than JSON. */
static thorring_status write_format(struct report_file *file, unsigned format, const json_t *json,
                                    const struct report *report, struct error *error)
{
    struct text_buffer buffer;
    FILE *stream = text_buffer_open(&buffer);
    if (format == REPORT_JSON) {
        char *json_as_text = report_json_text(json);
        fprintf(stream, "%s\n", json_as_text);
        free(json_as_text);
    } else if (report) {
        (format == REPORT_CSV ? write_csv : write_page)(report, stream);
    }
    char *text = text_buffer_close(&buffer);
    thorring_status status = THORRING_OK;
    if (file->to_stdout)
        fputs(text, stdout);
    else
        status = replace(file, text, error);
    draft_close(&file->draft);
    file->draft = (struct draft){0};
    free(text);
    return status;
}

thorring_status report_target_update(struct report_target *target, const struct report *report,
                                     struct error *error)
{
    json_t *json = record_write(REPORT_FIELDS, report);
    thorring_status status = THORRING_OK;
    for (unsigned format = 0; format < REPORT_FORMATS && status == THORRING_OK; format++)
        if (*target->files[format].path && !target->files[format].draft.streams)
            status = write_format(&target->files[format], format, json, report, error);
    json_decref(json);
    return status;
}

static int finish(struct report_target *target, const json_t *json, const struct report *report,
                  bool replaces_files)
{
    int exit_status = EXIT_OK;
    struct error error;
    for (unsigned format = 0; format < REPORT_FORMATS; format++) {
        struct report_file *file = &target->files[format];
        if ((file->to_stdout || (*file->path && replaces_files)) &&
            write_format(file, format, json, report, &error) != THORRING_OK)
            exit_status = report_error(&error);
    }
    return flush_standard_output(&error) == THORRING_OK ? exit_status : report_error(&error);
}

int report_target_finish(struct report_target *target, const struct report *report,
                         bool replaces_files)
{
    json_t *json = record_write(REPORT_FIELDS, report);
    const int exit_status = finish(target, json, report, replaces_files);
    json_decref(json);
    return exit_status;
}

int report_deliver(const json_t *json, struct report_target *target, bool replaces_files)
{
    return finish(target, json, NULL, replaces_files);
}

void report_target_close(struct report_target *target)
{
    for (unsigned format = 0; format < REPORT_FORMATS; format++)
        draft_close(&target->files[format].draft);
}
