#include "app/render/csv.h"

#include <string.h>

/* Each is a key of a result, or one that row_of() adds. */
static const char *const COLUMNS[] = {
    "label",        "world",       "engine",         "device",
    "dtype",        "op",          "bytes",          "link_rate_bps",
    "shaping",      "lane_count",  "lane_speed_bps", "total_rate_bps",
    "steps",        "median_s",    "min_s",          "max_s",
    "ideal_s",      "efficiency",  "algbw_GBps",     "busbw_GBps",
    "wrong",        "unreachable", "host_limited",   "slow_link_from",
    "slow_link_to", "late_rank",   "nccl_version",   "version",
    "hosts",        "compress",    "compressed",     "chosen"};

/* A spreadsheet takes some text for a formula even in quotes, unless an apostrophe comes first. */
static void put_text(const char *text, FILE *stream)
{
    const char first = text[strspn(text, " ")];
    fputs(first && strchr("=+-@\t\r\n", first) ? "\"'" : "\"", stream);
    for (; *text; text++) {
        bool is_control =
            ((unsigned char)*text < ' ' && !strchr("\t\r\n", *text)) || *text == '\x7f';
        if (*text == '"')
            fputc('"', stream);
        fputc(is_control ? '?' : *text, stream);
    }
    fputc('"', stream);
}

static void put_cell(const json_t *value, FILE *stream)
{
    if (json_string_length(value) > 0)
        put_text(json_string_value(value), stream);
    else if (json_is_real(value))
        fprintf(stream, "%.12g", json_real_value(value));
    else if (json_is_integer(value) || json_is_boolean(value))
        json_dumpf(value, stream, JSON_ENCODE_ANY);
}

static json_t *row_of(const struct report *report, const struct result *result)
{
    char hosts[THORRING_MAX_RANKS * HOST_NAME_BYTES] = "";
    LIST_FOR_EACH(rank, result->ranks)
        text_append(hosts, sizeof hosts, "%s%s", *hosts ? " " : "", rank->host);
    json_t *row = record_write(RESULT_FIELDS, result);
    const json_t *slow_link = json_object_get(row, "slow_link");
    json_object_set_new(row, "label", json_text(report->label, SIZE_MAX));
    json_object_set_new(row, "world", json_integer(report->world));
    json_object_set_new(row, "version", json_text(report->header.version, SIZE_MAX));
    json_object_set_new(row, "hosts", json_text(hosts, SIZE_MAX));
    json_object_set_new(row, "steps", json_integer((json_int_t)result->step_s.count));
    json_object_set(row, "slow_link_from", json_array_get(slow_link, 0));
    json_object_set(row, "slow_link_to", json_array_get(slow_link, 1));
    return row;
}

void write_csv(const struct report *report, FILE *stream)
{
    for (size_t i = 0; i < LENGTH(COLUMNS); i++)
        fprintf(stream, "%s%c", COLUMNS[i], i + 1 < LENGTH(COLUMNS) ? ',' : '\n');
    LIST_FOR_EACH(result, report->results) {
        json_t *row = row_of(report, result);
        for (size_t i = 0; i < LENGTH(COLUMNS); i++) {
            put_cell(json_object_get(row, COLUMNS[i]), stream);
            fputc(i + 1 < LENGTH(COLUMNS) ? ',' : '\n', stream);
        }
        json_decref(row);
    }
}
