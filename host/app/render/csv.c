/* The report, for spreadsheets. */
#include "app/records/report.h"
#include "app/render/render.h"

#include <string.h>

static const char *const COLUMNS[] = {
    "label",        "world",       "engine",         "device",
    "dtype",        "op",          "bytes",          "link_rate_bps",
    "shaping",      "lane_count",  "lane_speed_bps", "total_rate_bps",
    "steps",        "median_s",    "min_s",          "max_s",
    "ideal_s",      "efficiency",  "algbw_GBps",     "busbw_GBps",
    "wrong",        "unreachable", "host_limited",   "slow_link_from",
    "slow_link_to", "late_rank",   "nccl_version",   "version",
    "hosts",        "compress",    "compressed",     "chosen"};

/* A spreadsheet takes some texts for formulas even in quotes, unless an apostrophe leads. */
static void put_text(const char *text, FILE *stream)
{
    char first = text[strspn(text, " ")];
    fputs(first && strchr("=+-@\t\r\n", first) ? "\"'" : "\"", stream);
    for (; *text; text++) {
        bool control = ((unsigned char)*text < ' ' && !strchr("\t\r\n", *text)) || *text == '\x7f';
        if (*text == '"')
            fputc('"', stream);
        fputc(control ? '?' : *text, stream);
    }
    fputc('"', stream);
}

static void put_value(const json_t *value, FILE *stream)
{
    if (json_is_string(value))
        put_text(json_string_value(value), stream);
    else if (json_is_integer(value))
        fprintf(stream, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        fprintf(stream, "%.12g", json_real_value(value));
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "true" : "false", stream);
}

/* The columns that are not keys of the result. */
static json_t *other_columns(const json_t *report, const json_t *result)
{
    char hosts[THORRING_MAX_RANKS * 80] = "";
    size_t index;
    const json_t *rank;
    json_array_foreach(json_object_get(result, "ranks"), index, rank)
        text_append(hosts, sizeof hosts, "%s%s", index ? " " : "", text_of(rank, "host"));
    const json_t *link = json_object_get(result, "slow_link");
    return json_pack("{sO? sO? sO? sI sO? sO? so?}", "label", json_object_get(report, "label"),
                     "world", json_object_get(report, "world"), "version",
                     json_object_get(report, "version"), "steps",
                     (json_int_t)json_array_size(json_object_get(result, "step_s")),
                     "slow_link_from", json_array_get(link, 0), "slow_link_to",
                     json_array_get(link, 1), "hosts", json_string(hosts));
}

thorring_status report_csv(const json_t *report, FILE *stream, struct error *error)
{
    for (size_t i = 0; i < LENGTH(COLUMNS); i++)
        fprintf(stream, "%s%c", COLUMNS[i], i + 1 < LENGTH(COLUMNS) ? ',' : '\n');
    size_t index;
    const json_t *result;
    json_array_foreach(json_object_get(report, "results"), index, result) {
        json_t *others = other_columns(report, result);
        if (!others)
            return FAIL_MEMORY(error);
        for (size_t i = 0; i < LENGTH(COLUMNS); i++) {
            const json_t *other = json_object_get(others, COLUMNS[i]);
            put_value(other ? other : json_object_get(result, COLUMNS[i]), stream);
            fputc(i + 1 < LENGTH(COLUMNS) ? ',' : '\n', stream);
        }
        json_decref(others);
    }
    return ferror(stream) ? FAIL_ERRNO(error, "cannot write the CSV") : THORRING_OK;
}
