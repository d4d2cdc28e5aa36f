/* One row a rank and one bar an exchange. */
#include "app/records/failure.h"
#include "app/records/report.h"
#include "app/records/saved.h"
#include "app/render/page/markup.h"
#include "app/render/page/sections.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 960, LEFT = 70, SPAN = 860, AXIS = 26, NARROWEST = 3 };

struct chart {
    const json_t *rows[THORRING_MAX_RANKS]; /* NULL for a rank that gave no account */
    const json_t *failure;
    size_t world;
    bool ring;
    size_t exchanges;
    size_t row_height;
    double start_s;
    double span_s;
};

static double instant(const json_t *row, size_t index)
{
    return saved_value(json_array_get(json_object_get(row, "timeline"), index));
}

static size_t instant_count(const json_t *row)
{
    size_t count = 0;
    while (!isnan(instant(row, count)))
        count++;
    return count;
}

static double x_of(const struct chart *chart, double at_s)
{
    return LEFT + SPAN * fmin(fmax((at_s - chart->start_s) / chart->span_s, 0), 1);
}

/* Leaves the bar's title open. */
static void begin_bar(const struct chart *chart, size_t rank, const char *kind, double from_s,
                      double to_s, FILE *stream)
{
    double x = x_of(chart, from_s);
    fprintf(stream,
            "<rect class=\"%s\" x=\"%.1f\" y=\"%zu\" width=\"%.1f\" height=\"%zu\"><title>%s: ",
            kind, x, rank * chart->row_height + 2, fmax(x_of(chart, to_s) - x - 0.8, 0.6),
            chart->row_height - 4, format_seconds(fmax(to_s - from_s, 0)).text);
}

/* In a large world, bars too thin to see join the next of their phase, to keep the page small. */
static void put_exchanges(const struct chart *chart, size_t rank, size_t count, FILE *stream)
{
    const json_t *row = chart->rows[rank];
    size_t narrowest = chart->world <= 16 ? 0 : max_u64(NARROWEST, chart->world / 8);
    for (size_t first = 0, end = 1; end < count; end++) {
        double width = x_of(chart, instant(row, end)) - x_of(chart, instant(row, first));
        if (width < (double)narrowest && end + 1 < count && end != chart->world - 1)
            continue;
        const char *kind = !chart->ring ? "whole" : end < chart->world ? "scatter" : "gather";
        begin_bar(chart, rank, kind, instant(row, first), instant(row, end), stream);
        if (!chart->ring)
            fputs("the step", stream);
        else if (first + 1 == end)
            fprintf(stream, "exchange %zu", first);
        else
            fprintf(stream, "exchanges %zu to %zu", first, end - 1);
        fputs("</title></rect>\n", stream);
        first = end;
    }
}

static void put_row(const struct chart *chart, size_t rank, FILE *stream)
{
    const json_t *row = chart->rows[rank];
    size_t count = instant_count(row);
    size_t y = rank * chart->row_height + chart->row_height / 2 + 4;
    fprintf(stream, "<text%s x=\"%d\" y=\"%zu\" text-anchor=\"end\">rank %zu</text>\n",
            failure_blames(chart->failure, (unsigned)rank) ? " class=\"blamed\"" : "", LEFT - 8, y,
            rank);
    if (count == 0) {
        fprintf(stream, "<text x=\"%d\" y=\"%zu\">%s</text>\n", LEFT + 6, y,
                json_is_array(json_object_get(row, "timeline")) ? "never entered the step"
                                                                : "gave no timeline");
        return;
    }
    put_exchanges(chart, rank, count, stream);
    double verdict_s = saved_number(row, "verdict_s");
    if (count <= chart->exchanges && verdict_s >= instant(row, count - 1)) {
        begin_bar(chart, rank, "stall", instant(row, count - 1), verdict_s, stream);
        if (chart->ring)
            fprintf(stream, "exchange %zu, ", count - 1);
        fputs("unfinished at the verdict</title></rect>\n", stream);
    }
}

static void put_axis(const struct chart *chart, FILE *stream)
{
    size_t bottom = chart->world * chart->row_height;
    double step_s = pow(10, floor(log10(chart->span_s / 2)));
    step_s *= chart->span_s / step_s > 10 ? 2 : chart->span_s / step_s < 4 ? 0.5 : 1;
    double scale = chart->span_s >= 1 ? 1 : chart->span_s >= 1e-3 ? 1e3 : 1e6;
    for (unsigned i = 0; i * step_s <= chart->span_s; i++) {
        double x = LEFT + SPAN * i * step_s / chart->span_s;
        fprintf(stream,
                "<path d=\"M%.1f 0V%zu\"/>"
                "<text x=\"%.1f\" y=\"%zu\" text-anchor=\"middle\">%g %s</text>\n",
                x, bottom + 4, x, bottom + 18, i * step_s * scale,
                scale == 1     ? "s"
                : scale == 1e3 ? "ms"
                               : "us");
    }
}

static void put_picture(struct chart *chart, double span_s, FILE *stream)
{
    chart->span_s = fmax(span_s, 1e-6);
    fprintf(stream, "<svg class=\"timeline\" role=\"img\" viewBox=\"0 0 %d %zu\">\n", WIDTH,
            chart->world * chart->row_height + AXIS);
    put_axis(chart, stream);
    for (size_t rank = 0; rank < chart->world; rank++)
        put_row(chart, rank, stream);
    fputs("</svg>\n", stream);
}

static void put_chart(struct chart *chart, const json_t *owner, FILE *stream)
{
    double moved_s = NAN;
    double verdict_s = NAN;
    chart->ring = strcmp(text_of(owner, "engine"), "ring") == 0 ||
                  strcmp(text_of(owner, "chosen"), "ring") == 0;
    chart->exchanges = chart->ring ? 2 * (chart->world - 1) : 1;
    chart->row_height = chart->world <= 16 ? 24 : 14;
    chart->start_s = NAN;
    for (size_t rank = 0; rank < chart->world; rank++) {
        const json_t *row = chart->rows[rank];
        chart->start_s = fmin(chart->start_s, instant(row, 0));
        moved_s = fmax(moved_s, instant(row, instant_count(row) - 1));
        verdict_s = fmax(verdict_s, saved_number(row, "verdict_s"));
    }
    if (isnan(chart->start_s))
        return;
    fprintf(stream, "<h3>Timeline of the %s step</h3>\n<p class=\"key\">%s%s</p>\n",
            chart->failure ? "failed" : "last",
            chart->ring
                ? "<i class=\"scatter\"></i>reduce-scatter <i class=\"gather\"></i>all-gather"
                : "<i class=\"whole\"></i>the step; only the ring shows its exchanges",
            chart->failure ? " <i class=\"stall\"></i>unfinished, until the verdict" : "");
    double moving_s = moved_s - chart->start_s;
    double whole_s = fmax(moved_s, verdict_s) - chart->start_s;
    put_picture(chart, whole_s, stream);
    /* A timeout can be a thousand times as long as the exchanges before it. */
    if (chart->ring && moving_s > 0 && whole_s > 3 * moving_s) {
        fputs("<p class=\"key\">The start of it, enlarged:</p>\n", stream);
        put_picture(chart, moving_s * 1.25, stream);
    }
}

void page_result_timeline(const json_t *result, FILE *stream)
{
    const json_t *ranks = json_object_get(result, "ranks");
    struct chart chart = {.world = min_u64(json_array_size(ranks), THORRING_MAX_RANKS)};
    for (size_t rank = 0; rank < chart.world; rank++)
        chart.rows[rank] = json_array_get(ranks, rank);
    put_chart(&chart, result, stream);
}

void page_failure_timeline(const json_t *failure, uint64_t world, FILE *stream)
{
    size_t listed = json_array_size(json_object_get(failure, "ranks"));
    struct chart chart = {.failure = failure,
                          .world = min_u64(listed ? listed : world, THORRING_MAX_RANKS)};
    size_t index;
    const json_t *account;
    json_array_foreach(json_object_get(failure, "accounts"), index, account)
        if (saved_number(account, "rank") >= 0 && saved_count(account, "rank") < chart.world)
            chart.rows[saved_count(account, "rank")] = account;
    put_chart(&chart, failure, stream);
}
