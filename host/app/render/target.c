#include "app/render/target.h"

#include "app/io/exit_status.h"
#include "app/render/render.h"

#include <stdlib.h>
#include <string.h>

thorring_status report_target_open(struct report_target *target, const struct options *options,
                                   struct error *error)
{
    target->table = stdout;
    for (unsigned format = 0; format < REPORT_FORMATS; format++) {
        struct report_file *file = &target->files[format];
        const char *name = options->reports[format];
        for (unsigned earlier = 0; earlier < format && name; earlier++)
            if (options->reports[earlier] && strcmp(options->reports[earlier], name) == 0)
                return FAIL(error, THORRING_INVALID_ARGUMENT, "two reports cannot both go to '%s'",
                            name);
        file->to_stdout = name && strcmp(name, "-") == 0;
        if (file->to_stdout)
            target->table = stderr;
        if (!name || file->to_stdout)
            continue;
        TRY(path_for_rank(name, options->config.rank, file->path, error));
        TRY(draft_open(&file->draft, file->path, 0, error));
    }
    return THORRING_OK;
}

static thorring_status render(const json_t *report, unsigned format, FILE *stream,
                              struct error *error)
{
    if (format != REPORT_JSON)
        return (format == REPORT_CSV ? report_csv : report_html)(report, stream, error);
    if (json_dumpf(report, stream, JSON_INDENT(1) | JSON_REAL_PRECISION(12)) < 0 ||
        fputc('\n', stream) < 0)
        return FAIL_ERRNO(error, "cannot write the report");
    return THORRING_OK;
}

static thorring_status replace(struct report_file *file, const char *text, size_t bytes,
                               struct error *error)
{
    if (!file->draft.open)
        TRY(draft_open(&file->draft, file->path, 0, error));
    TRY(draft_write(&file->draft, text, bytes, error));
    TRY(draft_sync(&file->draft, error));
    return draft_commit(&file->draft, error);
}

static thorring_status save(const json_t *report, unsigned format, struct report_file *file,
                            struct error *error)
{
    char *text;
    size_t bytes;
    FILE *stream = open_memstream(&text, &bytes);
    if (!stream)
        return FAIL_MEMORY(error);
    thorring_status status = render(report, format, stream, error);
    fclose(stream);
    if (status == THORRING_OK)
        status = replace(file, text, bytes, error);
    draft_close(&file->draft);
    file->draft = (struct draft){0};
    free(text);
    return status;
}

thorring_status report_checkpoint(const json_t *report, struct report_target *target,
                                  struct error *error)
{
    for (unsigned format = 0; format < REPORT_FORMATS; format++)
        if (*target->files[format].path && !target->files[format].draft.streams)
            TRY(save(report, format, &target->files[format], error));
    return THORRING_OK;
}

int report_deliver(const json_t *report, struct report_target *target, bool has_news)
{
    int exit_status = EXIT_OK;
    struct error error;
    for (unsigned format = 0; format < REPORT_FORMATS; format++) {
        struct report_file *file = &target->files[format];
        if ((file->to_stdout && render(report, format, stdout, &error)) ||
            (*file->path && has_news && save(report, format, file, &error)))
            exit_status = report_error(&error);
    }
    if ((fflush(stdout) != 0 || ferror(stdout)) &&
        FAIL_ERRNO(&error, "cannot write to standard output"))
        exit_status = report_error(&error);
    return exit_status;
}

void report_target_close(struct report_target *target)
{
    for (unsigned format = 0; format < REPORT_FORMATS; format++)
        draft_close(&target->files[format].draft);
}
