#include "app/study/run.h"

#include "app/io/exit_status.h"
#include "app/io/files.h"
#include "app/launch/script.h"
#include "app/render/csv.h"
#include "app/render/page/page.h"
#include "app/render/text.h"
#include "app/study/jobs.h"
#include "app/study/page.h"
#include "app/study/problems.h"
#include "app/study/tuning.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* About 30 years. A much longer time would overflow in nanoseconds. */
#define LONGEST_SHARE_S 1e9

/* Closes `buffer`, and replaces the file with its text, unless there is none. */
static thorring_status save_text(struct study_path path, struct text_buffer *buffer,
                                 struct error *error)
{
    char *text = text_buffer_close(buffer);
    thorring_status status = *text ? write_text_file(path.text, text, error) : THORRING_OK;
    free(text);
    return status;
}

static thorring_status save_record(const struct study *study, const char *stem,
                                   const struct field *fields, const void *record,
                                   struct error *error)
{
    json_t *json = record_write(fields, record);
    char *text = report_json_text(json);
    thorring_status status = write_text_file(study_path(study, stem, ".json").text, text, error);
    free(text);
    json_decref(json);
    return status;
}

static thorring_status save_study(struct study *study, struct error *error)
{
    const struct result *best = best_tuning(study);
    study->ok =
        study_exit_status(study) == EXIT_OK && study->parts.items[PARTS - 1].outcome >= PART_OK;
    TRY(save_record(study, "study", STUDY_FIELDS, study, error));
    if (best && best->nccl_topology)
        TRY(write_text_file(study_path(study, TOPOLOGY_FILE, "").text, best->nccl_topology, error));
    struct text_buffer page;
    write_study_page(study, text_buffer_open(&page));
    return save_text(study_path(study, "index", ".html"), &page, error);
}

/* A part whose jobs wrote no report gets its summary in place of one. */
static thorring_status save_part(struct study *study, const struct part *part, struct error *error)
{
    struct report *report = &study->reports[part->name];
    const char *name = part_name(part->name);
    if (part->name == PART_DOCTOR && study->doctor.header.schema)
        return save_record(study, name, DOCTOR_REPORT_FIELDS, &study->doctor, error);
    if (!report->header.schema)
        return save_record(study, name, PART_FIELDS, part, error);
    report->ok &= part->problems.count == 0;
    return save_record(study, name, REPORT_FIELDS, report, error);
}

static thorring_status render_part(const struct study *study, enum part_id id, struct error *error)
{
    const struct report *report = &study->reports[id];
    struct text_buffer buffer;
    if (report->results.count == 0 && report->drills.count == 0 && !report->failure)
        return THORRING_OK;
    write_page(report, text_buffer_open(&buffer));
    TRY(save_text(study_path(study, part_name(id), ".html"), &buffer, error));
    if (id != PART_SWEEP || report->results.count == 0)
        return THORRING_OK;
    write_csv(report, text_buffer_open(&buffer));
    TRY(save_text(study_path(study, "sweep", ".csv"), &buffer, error));
    plot_step_time(report, text_buffer_open(&buffer), error); /* the page says if this fails */
    return save_text(study_path(study, "sweep", ".svg"), &buffer, error);
}

/* Adds a job's report to its part's report, and frees it. The first error and failure are kept. */
static void merge_report(struct report *whole, struct report *report)
{
    if (!whole->header.schema) {
        *whole = *report;
        return;
    }
    LIST_MOVE(whole->results, report->results);
    LIST_MOVE(whole->drills, report->drills);
    LIST_MOVE(whole->skipped, report->skipped);
    if (!whole->error && report->error)
        whole->error = text_copy(report->error);
    if (!whole->failure) {
        whole->failure = report->failure;
        report->failure = NULL;
    }
    record_free(REPORT_FIELDS, report);
}

/* Reads the report that a job wrote, if it wrote one, and removes the file. Each result is marked
 * with the --nccl- flags among `argv`. */
static void take_report(struct study *study, enum part_id id, const char *path, char *const argv[],
                        struct report *report)
{
    struct error ignored; /* add_job_problems() notices that the report is empty */
    study_read_report(study, id, path, report, &ignored);
    unlink(path);
    LIST_FOR_EACH(result, report->results) {
        result->is_from_study = true;
        for (char *const *word = argv; *word; word++)
            if (strncmp(*word, "--nccl-", strlen("--nccl-")) == 0)
                *LIST_ADD(result->nccl_flags) = text_copy(*word);
    }
}

static thorring_status run_job(struct study *study, const struct study_options *options,
                               struct part *part, struct study_job *job, uint64_t deadline_ns,
                               struct error *error)
{
    const enum part_id id = part->name;
    const struct study_path report_path = study_path(study, part_name(id), "-running.json");
    const struct study_path captures = study_path(study, "captures", "");
    struct command_line line = {0};
    char *rest;
    COMMAND_ADD(&line, options->program, strtok_r(job->command, " ", &rest));
    COMMAND_ADD(&line, "--hostfile", options->hostfile);
    if (options->ssh)
        COMMAND_ADD(&line, "--ssh", options->ssh);
    if (id != PART_DEPLOY)
        COMMAND_ADD(&line, "--json", report_path.text);
    if (id > PART_DOCTOR && options->sudo)
        COMMAND_ADD(&line, "--sudo");
    if (id > PART_DOCTOR && *options->label)
        COMMAND_ADD(&line, "--label", options->label);
    if (id == PART_CAPTURE)
        COMMAND_ADD(&line, "--nsys", captures.text);
    for (const char *flag; (flag = strtok_r(NULL, " ", &rest));)
        COMMAND_ADD(&line, flag);

    struct child_result child;
    struct report report = {0};
    TRY(run_child(line.argv, study_path(study, part_name(id), ".log").text, deadline_ns, &child,
                  error));
    take_report(study, id, report_path.text, line.argv, &report);
    add_job_problems(study, part, job->subject, &child, &report);
    merge_report(&study->reports[id], &report);
    return THORRING_OK;
}

/* A wrong result does not end a series, but any other problem does. */
static thorring_status run_series(struct study *study, const struct study_options *options,
                                  struct part *part, struct series *series, uint64_t deadline_ns,
                                  struct error *error)
{
    bool goes_on = true;
    for (size_t i = 0; i < series->count && goes_on && !caught_signal(); i++) {
        const size_t count_before = part->problems.count;
        const size_t jobs_left = series->count - i - 1;
        TRY(run_job(study, options, part, &series->jobs[i], deadline_ns, error));
        if (part->problems.count > count_before) {
            struct problem *last = &part->problems.items[part->problems.count - 1];
            goes_on = last->status == EXIT_WRONG;
            if (!goes_on && jobs_left > 0)
                text_append(last->subject, sizeof last->subject, " and %zu more", jobs_left);
        }
        TRY(save_part(study, part, error));
        TRY(save_study(study, error));
    }
    return THORRING_OK;
}

static thorring_status run_part(struct study *study, const struct study_options *options,
                                struct part *part, struct error *error)
{
    struct job_list list = {0};
    list_jobs(study, options, part->name, &list);
    part->outcome = PART_RUNNING;
    part->limit_s =
        options->time_limit_ms ? (double)options->time_limit_ms / 1000 : round(list.limit_s);
    TRY(save_study(study, error));
    const uint64_t start_ns = now_ns();
    for (size_t i = 0; i < list.count; i++) {
        /* Each series gets an equal share of the time left, so a hang cannot use it all. */
        const double left_s = fmax(part->limit_s - to_seconds(now_ns() - start_ns), 0);
        const uint64_t share_ns =
            (uint64_t)(fmin(left_s / (double)(list.count - i), LONGEST_SHARE_S) * 1e9);
        TRY(run_series(study, options, part, &list.series[i], now_ns() + share_ns, error));
    }
    part->elapsed_s = round(10 * to_seconds(now_ns() - start_ns)) / 10;
    part->outcome = caught_signal() ? PART_INTERRUPTED : final_outcome(study, part);
    TRY(save_part(study, part, error));
    return render_part(study, part->name, error);
}

thorring_status study_run(struct study *study, const struct study_options *options,
                          struct error *error)
{
    study->header = report_header_for("study");
    study->label = text_copy(options->label);
    study->bytes = options->bytes;
    study->quick = options->quick;
    strftime(study->started, sizeof study->started, "%F %R %Z", localtime(&(time_t){time(NULL)}));
    for (unsigned id = 0; id < PARTS; id++)
        LIST_ADD(study->parts)->name = id;
    console_say("Writing the study to %s. Each part has a log there.", study->folder);
    for (unsigned id = 0; id < PARTS && !caught_signal(); id++) {
        struct part *part = &study->parts.items[id];
        console_say("%u of %d: %s", id + 1, PARTS, part_title(id));
        if (options->skip[id]) {
            add_problem(part, EXIT_UNAVAILABLE, "", "--skip was given");
            part->outcome = PART_LEFT_OUT;
        } else {
            TRY(run_part(study, options, part, error));
        }
        console_say("  %s, after %.0f s", part_outcome_name(part->outcome), part->elapsed_s);
        TRY(save_study(study, error));
    }
    return THORRING_OK;
}
