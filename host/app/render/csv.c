#include "app/render/csv.h"

#include <inttypes.h>
#include <string.h>

/* The heading row and the other rows come from the one list of columns in put_row(). */
struct row {
    FILE *stream;
    bool is_heading;
    unsigned columns;
};

/* Starts a cell, and returns whether the caller should write its value. */
static bool begin_cell(struct row *row, const char *heading, bool has_value)
{
    fprintf(row->stream, "%s%s", row->columns++ ? "," : "", row->is_heading ? heading : "");
    return has_value && !row->is_heading;
}

/* A spreadsheet takes some text for a formula even in quotes, unless an apostrophe comes first. */
static void put_text(struct row *row, const char *heading, const char *text)
{
    if (!begin_cell(row, heading, text && *text))
        return;
    const char first = text[strspn(text, " ")];
    fputs(first && strchr("=+-@\t\r\n", first) ? "\"'" : "\"", row->stream);
    for (; *text; text++) {
        bool is_control =
            ((unsigned char)*text < ' ' && !strchr("\t\r\n", *text)) || *text == '\x7f';
        if (*text == '"')
            fputc('"', row->stream);
        fputc(is_control ? '?' : *text, row->stream);
    }
    fputc('"', row->stream);
}

static void put_integer(struct row *row, const char *heading, uint64_t value, bool is_known)
{
    if (begin_cell(row, heading, is_known))
        fprintf(row->stream, "%" PRIu64, value);
}

static void put_real(struct row *row, const char *heading, double value, bool is_known)
{
    if (begin_cell(row, heading, is_known))
        fprintf(row->stream, "%.12g", value);
}

static void put_flag(struct row *row, const char *heading, bool value)
{
    if (begin_cell(row, heading, true))
        fputs(value ? "true" : "false", row->stream);
}

static void put_row(const struct report *report, const struct result *result, struct row *row)
{
    char hosts[THORRING_MAX_RANKS * HOST_NAME_BYTES] = "";
    LIST_FOR_EACH(rank, result->ranks)
        text_append(hosts, sizeof hosts, "%s%s", *hosts ? " " : "", rank->host);
    put_text(row, "label", report->label);
    put_integer(row, "world", report->world, true);
    put_text(row, "engine", thorring_engine_name(result->engine));
    put_text(row, "device", result_device_name(result->device));
    put_text(row, "dtype", result->dtype);
    put_text(row, "op", thorring_op_name(result->op));
    put_integer(row, "bytes", result->bytes, true);
    put_integer(row, "link_rate_bps", result->link_rate_bps, result->link_rate_bps > 0);
    put_text(row, "shaping", result->shaping);
    put_integer(row, "lane_count", result->lane_count, true);
    put_integer(row, "lane_speed_bps", result->lane_speed_bps, result->lane_speed_bps > 0);
    put_integer(row, "total_rate_bps", result->total_rate_bps, result->total_rate_bps > 0);
    put_integer(row, "steps", result->step_s.count, true);
    put_real(row, "median_s", result->median_s, true);
    put_real(row, "min_s", result->min_s, true);
    put_real(row, "max_s", result->max_s, true);
    put_real(row, "ideal_s", result->ideal_s, result->ideal_s > 0);
    put_real(row, "efficiency", result->efficiency, result->efficiency > 0);
    put_real(row, "algbw_GBps", result->algbw_GBps, true);
    put_real(row, "busbw_GBps", result->busbw_GBps, true);
    put_integer(row, "wrong", result->wrong, true);
    put_flag(row, "unreachable", result->unreachable);
    put_flag(row, "host_limited", result->host_limited);
    put_integer(row, "slow_link_from", result->slow_link.from, result->slow_link.known);
    put_integer(row, "slow_link_to", result->slow_link.to, result->slow_link.known);
    put_integer(row, "late_rank", result->late_rank.value, result->late_rank.known);
    put_text(row, "nccl_version", result->nccl_version);
    put_text(row, "version", report->header.version);
    put_text(row, "hosts", hosts);
    put_text(row, "compress", thorring_compress_name(result->compress));
    put_flag(row, "compressed", result->compressed);
    put_text(row, "chosen", thorring_engine_name(result->chosen));
    fputc('\n', row->stream);
}

void write_csv(const struct report *report, FILE *stream)
{
    put_row(report, &(struct result){0}, &(struct row){stream, .is_heading = true});
    LIST_FOR_EACH(result, report->results)
        put_row(report, result, &(struct row){stream});
}
