/* The report, for people. */
#include "app/io/console.h"
#include "app/io/units.h"
#include "app/records/report.h"
#include "app/records/saved.h"

#include <stdlib.h>
#include <string.h>

const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static struct quantity bytes_of(const json_t *object, const char *key)
{
    return format_bytes((uint64_t)json_integer_value(json_object_get(object, key)));
}

static void print_example(const json_t *result, const char *when, FILE *stream)
{
    size_t index;
    const json_t *rank;
    fprintf(stream, "%s %s:\n", when, text_of(result, "engine"));
    json_array_foreach(json_object_get(result, "ranks"), index, rank) {
        const json_t *values = json_object_get(rank, when);
        const json_t *chunks = json_object_get(rank, "sent_chunks");
        fprintf(stream, "  rank %zu:", index);
        for (size_t i = 0; i < json_array_size(values); i++)
            fprintf(stream, " %" JSON_INTEGER_FORMAT,
                    json_integer_value(json_array_get(values, i)));
        if (strcmp(when, "after") == 0 && json_is_integer(chunks))
            fprintf(stream, "   (sent %" JSON_INTEGER_FORMAT " chunks, %.3g times its gradient)",
                    json_integer_value(chunks),
                    number_of(rank, "sent_bytes") / number_of(result, "bytes"));
        fputc('\n', stream);
    }
    fputc('\n', stream);
}

static void print_row(const json_t *result, FILE *stream)
{
    const json_t *ranks = json_object_get(result, "ranks");
    const char *path = text_of(json_array_get(ranks, 0), "path");
    size_t index;
    const json_t *item;
    json_array_foreach(ranks, index, item)
        if (strcmp(text_of(item, "path"), path) != 0)
            path = "mixed";
    double least = number_of(result, "median_s");
    double most = least;
    json_array_foreach(json_object_get(result, "step_s"), index, item) {
        least = json_number_value(item) < least ? json_number_value(item) : least;
        most = json_number_value(item) > most ? json_number_value(item) : most;
    }
    char device[32];
    snprintf(device, sizeof device, "%s%s%s", text_of(result, "device"), *path ? "/" : "", path);
    fprintf(stream, "%-11s %-14s %10s %10s %10s %11.3f %11.3f %6.0f\n", text_of(result, "engine"),
            device, format_seconds(number_of(result, "median_s")).text, format_seconds(least).text,
            format_seconds(most).text, number_of(result, "algbw_GBps"),
            number_of(result, "busbw_GBps"), number_of(result, "wrong"));
}

/* With many ranks the first few stand for all; the JSON has the rest. */
static void print_lanes(const json_t *result, FILE *stream)
{
    const json_t *ranks = json_object_get(result, "ranks");
    for (size_t index = 0; index < min_u64(json_array_size(ranks), 8); index++) {
        const json_t *rank = json_array_get(ranks, index);
        char line[1024];
        snprintf(line, sizeof line,
                 "  %-11s rank %zu (%s):", index ? "" : text_of(result, "engine"), index,
                 text_of(rank, "host"));
        size_t i;
        const json_t *lane;
        json_array_foreach(json_object_get(rank, "lanes"), i, lane)
            text_append(line, sizeof line, "%s %s %s", i ? "," : "", text_of(lane, "name"),
                        bytes_of(lane, "sent_bytes").text);
        console_put(stream, line);
        fputc('\n', stream);
    }
}

static void remark_on_method(const json_t *result, char *text, size_t capacity)
{
    const json_t *ranks = json_object_get(result, "ranks");
    double sent_bytes = 0;
    size_t least = 0;
    for (size_t rank = 0; rank < json_array_size(ranks); rank++) {
        sent_bytes += number_of(json_array_get(ranks, rank), "sent_bytes");
        if (number_of(json_array_get(ranks, rank), "share") <
            number_of(json_array_get(ranks, least), "share"))
            least = rank;
    }
    const double world = (double)json_array_size(ranks);
    const double share = number_of(json_array_get(ranks, least), "share");
    if (*text_of(result, "reason"))
        text_append(text, capacity, "; chose %s: %s", text_of(result, "chosen"),
                    text_of(result, "reason"));
    if (saved_flag(result, "compressed") && sent_bytes > 0)
        text_append(text, capacity, "; compressed %.2f times",
                    2 * (world - 1) * number_of(result, "bytes") / sent_bytes);
    else if (strcmp(text_of(result, "compress"), "auto") == 0)
        text_append(text, capacity, "; not compressed");
    if (strcmp(text_of(result, "chosen"), "direct") == 0 && share * world < 0.99)
        text_append(text, capacity, "; rank %zu is slow, and owns %.0f%%", least, 100 * share);
}

/* Empty where there is nothing to remark on. */
static void remark(const json_t *result, char *text, size_t capacity)
{
    const json_t *link = json_object_get(result, "slow_link");
    const json_t *late = json_object_get(result, "late_rank");
    *text = '\0';
    remark_on_method(result, text, capacity);
    if (json_is_true(json_object_get(result, "unreachable")))
        text_append(text, capacity, "; unreachable: the cap is above the lanes' speed");
    if (json_is_array(link))
        text_append(text, capacity, "; slow link %.0f->%.0f",
                    json_number_value(json_array_get(link, 0)),
                    json_number_value(json_array_get(link, 1)));
    if (json_is_integer(late))
        text_append(text, capacity, "; rank %.0f is %s late", json_number_value(late),
                    format_seconds(number_of(json_array_get(json_object_get(result, "ranks"),
                                                            (size_t)json_integer_value(late)),
                                             "late_s"))
                        .text);
    if (json_is_true(json_object_get(result, "host_limited")))
        text_append(text, capacity, "; the hosts are the limit, not the links");
    if (number_of(result, "wrong") > 0)
        text_append(text, capacity, "; WRONG RESULT");
}

static void print_split(const json_t *result, FILE *stream)
{
    static const char *const parts[][2] = {{"waiting_s", "waiting for late ranks"},
                                           {"wire_s", "wire"},
                                           {"copy_s", "copies"},
                                           {"add_s", "adding"}};
    const json_t *ranks = json_object_get(result, "ranks");
    char line[1024];
    snprintf(line, sizeof line, "  %-11s", text_of(result, "engine"));
    for (size_t part = 0; part < LENGTH(parts); part++) {
        double seconds = 0;
        for (size_t rank = 0; rank < json_array_size(ranks); rank++)
            seconds +=
                number_of(json_object_get(json_array_get(ranks, rank), "time"), parts[part][0]) /
                (double)json_array_size(ranks);
        if (seconds > 0 || part < 2)
            text_append(line, sizeof line, "%s %s %s", part ? "," : "", parts[part][1],
                        format_seconds(seconds).text);
    }
    char remarks[400];
    remark(result, remarks, sizeof remarks);
    if (number_of(result, "efficiency") > 0)
        text_append(line, sizeof line, "\n%14s%.1f%% of the ideal rate for %s%s", "",
                    100 * number_of(result, "efficiency"),
                    format_rate(saved_count(result, "total_rate_bps")).text, remarks);
    else if (*remarks)
        text_append(line, sizeof line, "\n%14s%s", "", remarks + 2);
    console_put(stream, line);
    fputc('\n', stream);
}

#define SWEEP_FORMAT "%-10s %9s %12s %5s %10s %10s %7s %10s %6s %10s  %s\n"

void report_print_sweep_heading(const json_t *result, unsigned world, FILE *stream)
{
    fprintf(stream, "%u ranks on %s, %s, %s\n\n" SWEEP_FORMAT, world, text_of(result, "device"),
            text_of(result, "dtype"), text_of(result, "op"), "engine", "size", "cap", "lanes",
            "lane speed", "median", "spread", "ideal", "effic.", "busbw GB/s", "");
}

void report_print_sweep_row(const json_t *result, FILE *stream)
{
    char cells[4][16];
    char remarks[400];
    double median_s = number_of(result, "median_s");
    double speed_bps = number_of(result, "lane_speed_bps");
    bool has_ideal = number_of(result, "ideal_s") > 0;
    snprintf(cells[0], sizeof cells[0], "%.0f", number_of(result, "lane_count"));
    snprintf(cells[1], sizeof cells[1], "%.1f%%",
             100 * (number_of(result, "max_s") - number_of(result, "min_s")) / median_s);
    snprintf(cells[2], sizeof cells[2], "%.1f%%", 100 * number_of(result, "efficiency"));
    snprintf(cells[3], sizeof cells[3], "%.3f", number_of(result, "busbw_GBps"));
    remark(result, remarks, sizeof remarks);
    fprintf(stream, SWEEP_FORMAT, text_of(result, "engine"), bytes_of(result, "bytes").text,
            format_rate(saved_count(result, "link_rate_bps")).text, cells[0],
            speed_bps > 0 ? format_rate(saved_count(result, "lane_speed_bps")).text : "-",
            format_seconds(median_s).text, cells[1],
            has_ideal ? format_seconds(number_of(result, "ideal_s")).text : "-",
            has_ideal ? cells[2] : "-", cells[3], *remarks ? remarks + 2 : "");
    fflush(stream);
}

static void print_sweep(const json_t *results, unsigned world, FILE *stream)
{
    report_print_sweep_heading(json_array_get(results, 0), world, stream);
    for (size_t index = 0; index < json_array_size(results); index++)
        report_print_sweep_row(json_array_get(results, index), stream);
}

static void print_results(const json_t *results, unsigned world, FILE *stream)
{
    const json_t *first = json_array_get(results, 0);
    size_t steps = json_array_size(json_object_get(first, "step_s"));
    size_t index;
    const json_t *result;
    if (json_object_get(json_array_get(json_object_get(first, "ranks"), 0), "before")) {
        print_example(first, "before", stream);
        json_array_foreach(results, index, result)
            print_example(result, "after", stream);
    }
    fprintf(stream, "%u rank%s, %s of %s each, %s, %zu timed step%s\n\n", world,
            world == 1 ? "" : "s", bytes_of(first, "bytes").text, text_of(first, "dtype"),
            text_of(first, "op"), steps, steps == 1 ? "" : "s");
    fprintf(stream, "%-11s %-14s %10s %10s %10s %11s %11s %6s\n", "engine", "device", "median",
            "min", "max", "algbw GB/s", "busbw GB/s", "wrong");
    json_array_foreach(results, index, result)
        print_row(result, stream);
    if (world == 1)
        return;
    if (json_object_get(first, "slow_link")) {
        fputs("\na rank's time in one step:\n", stream);
        json_array_foreach(results, index, result)
            print_split(result, stream);
    }
    fputs("\nsent on each lane in one step:\n", stream);
    json_array_foreach(results, index, result)
        print_lanes(result, stream);
}

void report_print_skipped(const json_t *report, FILE *stream)
{
    size_t index;
    const json_t *skipped;
    json_array_foreach(json_object_get(report, "skipped"), index, skipped) {
        fprintf(stream, "%s%s was left out: ", index ? "" : "\n", text_of(skipped, "engine"));
        console_put(stream, text_of(skipped, "reason"));
        fputc('\n', stream);
    }
}

static void print_rank_state(const json_t *rank, const json_t *accounts, FILE *stream)
{
    const json_t *own = NULL;
    size_t index;
    const json_t *account;
    json_array_foreach(accounts, index, account)
        if (number_of(account, "rank") == number_of(rank, "rank"))
            own = account;
    fprintf(stream, "%4.0f", number_of(rank, "rank"));
    for (const char *const *key = (const char *const[]){"exchanges_done", "waiting_for", NULL};
         *key; key++) {
        if (json_is_integer(json_object_get(rank, *key)))
            fprintf(stream, " %15.0f", number_of(rank, *key));
        else
            fprintf(stream, " %15s", "-");
    }
    bool hung = json_is_true(json_object_get(own, "abort_hung"));
    fprintf(stream, "  %-13s %10s %10s\n", own ? text_of(own, "kind") : "-",
            json_is_number(json_object_get(own, "detect_s"))
                ? format_seconds(number_of(own, "detect_s")).text
                : "-",
            hung                            ? "hung"
            : number_of(own, "abort_s") > 0 ? format_seconds(number_of(own, "abort_s")).text
                                            : "-");
}

static void print_failure(const json_t *failure, FILE *stream)
{
    const json_t *ranks = json_object_get(failure, "ranks");
    fprintf(stream, "%s failed", text_of(failure, "engine"));
    if (number_of(failure, "step") > 0)
        fprintf(stream, " in step %.0f", number_of(failure, "step"));
    fprintf(stream, "\n\n%4s %15s %15s  %-13s %10s %10s\n", "rank", "exchanges done", "waiting for",
            "its verdict", "detect", "abort");
    for (size_t index = 0; index < min_u64(json_array_size(ranks), 16); index++)
        print_rank_state(json_array_get(ranks, index), json_object_get(failure, "accounts"),
                         stream);
    fputc('\n', stream);
}

static void print_table(const json_t *report, FILE *stream)
{
    const json_t *results = json_object_get(report, "results");
    const json_t *failure = json_object_get(report, "failure");
    if (json_array_size(results) > 0) {
        if (strcmp(text_of(report, "command"), "sweep") == 0)
            print_sweep(results, (unsigned)saved_count(report, "world"), stream);
        else
            print_results(results, (unsigned)saved_count(report, "world"), stream);
        report_print_skipped(report, stream);
    }
    if (json_array_size(json_object_get(failure, "ranks")) > 0) {
        fputs(json_array_size(results) > 0 ? "\n" : "", stream);
        print_failure(failure, stream);
    }
}

/* A saved report may hold any text at all. */
void report_print_table(const json_t *report, FILE *stream)
{
    char *text;
    size_t bytes;
    FILE *draft = open_memstream(&text, &bytes);
    if (!draft)
        return;
    print_table(report, draft);
    fclose(draft);
    console_put(stream, text);
    free(text);
}
