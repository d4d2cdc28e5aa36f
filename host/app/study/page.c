#include "app/study/page.h"

#include "app/io/exit_status.h"
#include "app/render/page/markup.h"
#include "app/render/page/page.h"
#include "app/study/problems.h"
#include "app/study/tuning.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *part_title(enum part_id id)
{
    static const char *const titles[PARTS] = {"Deploy",        "Doctor",
                                              "GPU self-test", "Tuning NCCL",
                                              "The full step", "Step time against link speed",
                                              "Failure drill", "Nsight capture"};
    return titles[id];
}

static void put_notice(const char *style, const char *text, FILE *stream)
{
    markup_between(quantity_printf("<p class=\"notice %s\">", style).text, text, "</p>\n", stream);
}

/* Lists the dictionary's names in a notice, unless it has none, and frees the dictionary. */
static void put_list(const char *style, const char *lead, struct dictionary *names, FILE *stream)
{
    char text[2048] = "";
    LIST_FOR_EACH(entry, names->entries)
        text_append(text, sizeof text, "%s%s", *text ? ", " : lead, entry->name);
    put_notice(style, text, stream);
    dictionary_free(names);
}

static bool has_nccl(const struct report *report)
{
    bool found = false;
    LIST_FOR_EACH(result, report->results)
        found |= result->engine == THORRING_ENGINE_NCCL;
    LIST_FOR_EACH(row, report->drills)
        found |= row->engine == THORRING_ENGINE_NCCL;
    return found;
}

static void put_problems(const struct study *study, FILE *stream)
{
    struct dictionary unfinished = {0};
    struct dictionary without_nccl = {0};
    struct dictionary checks = {0};
    struct dictionary sentences = describe_problems(study);
    bool has_results = false;
    LIST_FOR_EACH(part, study->parts) {
        has_results |= study->reports[part->name].results.count > 0;
        const char *name = part_name(part->name);
        const char *outcome = part_outcome_name(part->outcome);
        if (part->outcome < PART_OK)
            dictionary_set(&unfinished, quantity_printf("%s (%s)", name, outcome).text, "");
        else if (part->name >= PART_STEP && !has_nccl(&study->reports[part->name]))
            dictionary_set(&without_nccl, name, "");
    }
    LIST_FOR_EACH(warning, study->doctor.warnings)
        dictionary_set(&checks, warning->check, "");
    if (study->ok)
        put_notice("good", "Every part ran, and every result is right.", stream);
    else if (has_results && unfinished.entries.count == 0 &&
             study_exit_status(study) == EXIT_UNAVAILABLE)
        put_notice("good", "Everything that ran has passed, but some things were left out.",
                   stream);
    put_list("bad", "The study has not finished: ", &unfinished, stream);
    put_list("bad", "NCCL has no result in: ", &without_nccl, stream);
    LIST_FOR_EACH(sentence, sentences.entries)
        put_notice(sentence->value, sentence->name, stream);
    dictionary_free(&sentences);
    put_list("caution", "The last section has the doctor's warnings about: ", &checks, stream);
}

/* Says what the figures must not be taken for. */
static void put_cautions(const struct study *study, FILE *stream)
{
    struct dictionary devices = {0};
    bool is_gpu = true;
    bool shares_machine = false;
    for (unsigned id = 0; id < PARTS; id++)
        LIST_FOR_EACH(result, study->reports[id].results)
            LIST_FOR_EACH(rank, result->ranks) {
                const bool on_cpu = rank->device != THORRING_DEVICE_CUDA;
                dictionary_set(&devices, on_cpu ? "the CPU" : rank->gpu, "");
                is_gpu &= !on_cpu && !strstr(rank->gpu, "simulated");
            }
    LIST_FOR_EACH(host, study->doctor.hosts)
        for (const struct host_facts *other = study->doctor.hosts.items; other < host; other++)
            shares_machine |= *host->boot_id && strcmp(host->boot_id, other->boot_id) == 0;
    put_list(is_gpu ? "" : "caution",
             is_gpu ? "Measured on: " : "These are not a GPU's figures. Measured on: ", &devices,
             stream);
    if (shares_machine)
        put_notice("caution", "Hosts share a machine, so these are not a cluster's times.", stream);
    if (study->quick)
        put_notice("caution", "This is a rehearsal (--quick), with few steps and cases.", stream);
}

/* Links to a file in the study's folder, if the file exists. */
static void put_link(const struct study *study, const char *stem, const char *suffix, FILE *stream)
{
    const struct study_path path = study_path(study, stem, suffix);
    const char *name = path.text + strlen(study->folder) + 1;
    if (access(path.text, F_OK) == 0) {
        markup_between("<a href=\"", name, "\">", stream);
        markup_between("", name, "</a> ", stream);
    }
}

static void put_parts(const struct study *study, FILE *stream)
{
    static const char *const suffixes[] = {".html", ".json", ".csv", ".log"};
    struct table table = {stream, "<th>details</th>"};
    LIST_FOR_EACH(part, study->parts) {
        const char *style = part->outcome >= PART_FAILED ? "bad" : "caution";
        const struct cell cells[] = {
            cell_text("part", part_title(part->name)),
            cell_if(part->elapsed_s > 0, cell_seconds("took", part->elapsed_s)),
            {"outcome", part_outcome_name(part->outcome),
             .style = part->outcome == PART_OK ? "good" : style}};
        table_row(&table, cells, LENGTH(cells));
        fputs("<td>", stream);
        for (size_t i = 0; i < LENGTH(suffixes); i++)
            put_link(study, part_name(part->name), suffixes[i], stream);
        fputs("</td>", stream);
    }
    table_end(&table);
}

/* The fewest lanes on which any rank sent data. */
static uint64_t lanes_used(const struct result *result)
{
    uint64_t fewest = 0;
    LIST_FOR_EACH(rank, result->ranks) {
        uint64_t used = 0;
        LIST_FOR_EACH(lane, rank->lanes)
            used += lane->sent_bytes > rank->sent_bytes / UNUSED_LANE_DIVISOR;
        fewest = rank == result->ranks.items ? used : min_u64(fewest, used);
    }
    return fewest;
}

static void put_tuning(const struct study *study, FILE *stream)
{
    const struct result *best = best_tuning(study);
    struct table table = {stream};
    LIST_FOR_EACH(result, study->reports[PART_TUNE].results) {
        const struct remark flags = tuning_flags(result, DEFAULT_SETTINGS);
        const struct cell cells[] = {
            cell_text("nccl-tuned with", flags.text),
            cell_bytes("size", result->bytes),
            cell_count("lanes used", (int64_t)lanes_used(result)),
            cell_seconds("median", result->median_s),
            {"busbw GB/s", .number = quantity_printf("%.3f", result->busbw_GBps)},
            {"",
             result == best  ? "kept"
             : result->wrong ? "wrong"
                             : "",
             .style = result == best ? "good" : "bad"}};
        table_row(&table, cells, LENGTH(cells));
    }
    table_end(&table);
    struct text_buffer printed;
    print_tuning(best, text_buffer_open(&printed));
    markup_printed(&printed, stream);
    put_link(study, TOPOLOGY_FILE, "", stream);
}

/* A line for each engine and path, with a tag for each case. */
static void put_selftest(const struct report *report, FILE *stream)
{
    struct quantity last_way = {""};
    LIST_FOR_EACH(result, report->results) {
        const thorring_path path = result->ranks.count > 0 ? result->ranks.items[0].path : 0;
        const struct quantity way = quantity_printf("%s %s", thorring_engine_name(result->engine),
                                                    path ? thorring_path_name(path) : "");
        const struct quantity name = quantity_printf(
            "%s %s%s", result->dtype, thorring_op_name(result->op), result->wrong ? " wrong" : "");
        if (strcmp(way.text, last_way.text) != 0)
            markup_between("<h3>", way.text, "</h3>\n", stream);
        markup_tag(result->wrong ? "bad" : "good", name.text, stream);
        last_way = way;
    }
}

static void put_captures(const struct study *study, FILE *stream)
{
    struct dirent **files = NULL;
    const int count = scandir(study_path(study, "captures", "").text, &files, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        if (strstr(files[i]->d_name, ".nsys-rep"))
            put_link(study, "captures/", files[i]->d_name, stream);
        free(files[i]);
    }
    free(files);
}

/* Leaves out a section that has nothing in it. */
static void put_section(const struct study *study, enum part_id id, FILE *page)
{
    const struct report *report = &study->reports[id];
    struct text_buffer section;
    struct text_buffer printed;
    FILE *stream = text_buffer_open(&section);
    if (id == PART_SWEEP && report->results.count > 0)
        page_plots(report, stream);
    switch (id) {
    case PART_TUNE: put_tuning(study, stream); break;
    case PART_DRILL: page_drill_table(report, stream); break;
    case PART_CAPTURE: put_captures(study, stream); break;
    case PART_SELFTEST: put_selftest(report, stream); break;
    case PART_DOCTOR:
        if (study->doctor.header.schema) {
            print_doctor_report(&study->doctor, text_buffer_open(&printed));
            markup_printed(&printed, stream);
        }
        break;
    default: page_result_table(report, stream); break;
    }
    char *content = text_buffer_close(&section);
    if (*content)
        fprintf(page, "<h2>%s</h2>\n%s\n", part_title(id), content);
    free(content);
}

void write_study_page(const struct study *study, FILE *stream)
{
    static const enum part_id reading_order[] = {
        PART_STEP, PART_TUNE, PART_SWEEP, PART_DRILL, PART_CAPTURE, PART_SELFTEST, PART_DOCTOR};
    page_begin("study", study->label, stream);
    put_problems(study, stream);
    put_cautions(study, stream);
    fprintf(stream, "<p>%s on each rank.", format_bytes(study->bytes).text);
    markup_between(" Started ", study->started, ".", stream);
    fputs("</p>\n", stream);
    put_parts(study, stream);
    for (size_t i = 0; i < LENGTH(reading_order); i++)
        put_section(study, reading_order[i], stream);
    page_end(stream);
}

void print_study_conclusion(const struct study *study, FILE *stream)
{
    struct dictionary sentences = describe_problems(study);
    print_tuning(best_tuning(study), stream);
    LIST_FOR_EACH(sentence, sentences.entries)
        print_safely(stream, "%s\n", sentence->name);
    dictionary_free(&sentences);
}

void print_study(const struct study *study, FILE *stream)
{
    LIST_FOR_EACH(part, study->parts) {
        fprintf(stream, "== %s: %s\n", part_title(part->name), part_outcome_name(part->outcome));
        if (part->name == PART_DOCTOR && study->doctor.header.schema)
            print_doctor_report(&study->doctor, stream);
        print_report(&study->reports[part->name], stream);
        fputc('\n', stream);
    }
    print_study_conclusion(study, stream);
}
