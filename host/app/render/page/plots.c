#include "app/render/page/plots.h"

#include "app/io/units.h"
#include "app/records/report.h"
#include "app/records/saved.h"
#include "app/render/page/gnuplot.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NOTHING(what) FAIL(error, THORRING_INVALID_ARGUMENT, "no result has " what " to plot")

static const char *const COLOURS[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                      "#e69f00", "#56b4e9", "#6a3d9a", "#555555"};

struct range {
    double least;
    double most;
};

static void widen(struct range *range, double value)
{
    if (value > 0 && isfinite(value))
        *range = (struct range){fmin(range->least, value), fmax(range->most, value)};
}

static struct range range_of(const json_t *all, const char *key)
{
    struct range range = {INFINITY, 0};
    size_t i;
    const json_t *series;
    json_array_foreach(all, i, series)
        for (size_t j = 0; j < json_array_size(series); j++)
            widen(&range, saved_number(json_array_get(series, j), key));
    return range;
}

static unsigned engine_number(const json_t *result)
{
    unsigned engine = 0;
    while (thorring_engine_name(engine) &&
           strcmp(thorring_engine_name(engine), saved_engine(result)) != 0)
        engine++;
    return engine;
}

/* Gnuplot's filled circle, square, triangle, diamond and so on. */
static int point_of(const json_t *result)
{
    static const int points[] = {7, 5, 9, 13, 11, 15};
    return points[engine_number(result) % LENGTH(points)];
}

const char *plot_devices(const json_t *report)
{
    const json_t *results = json_object_get(report, "results");
    const char *device = saved_device(json_array_get(results, 0));
    for (size_t i = 1; i < json_array_size(results); i++)
        if (strcmp(saved_device(json_array_get(results, i)), device) != 0)
            device = "mixed";
    const json_t *rank = json_array_get(json_object_get(json_array_get(results, 0), "ranks"), 0);
    if (strstr(text_of(rank, "gpu"), "simulated"))
        return "a simulator, not a GPU";
    return strcmp(device, "cpu") == 0     ? "the CPU, not a GPU"
           : strcmp(device, "cuda") == 0  ? "GPUs"
           : strcmp(device, "mixed") == 0 ? "different devices"
                                          : "an unrecorded device";
}

static void begin(const json_t *report, const char *name, const char *title, struct range x,
                  struct range y, size_t curves, FILE *script)
{
    fprintf(script,
            "set terminal svg size 960,%" PRIu64
            " dynamic noenhanced font 'sans-serif,13' name '%s' "
            "background 'white'\n"
            "set title '%s, %" PRIu64 " ranks, on %s' font ',15' offset 0,0.4\n"
            "set label '" GNUPLOT_LABEL "' at graph 0.5,1.025 center textcolor rgb '#666666'\n"
            "set logscale xy\nset xrange [%e:%e]\nset yrange [%e:%e]\n"
            "set border 3 linecolor rgb '#666666'\nset tics nomirror out scale 0.5,0\n"
            "set grid linetype 1 linecolor rgb '#e4e4e4'\nset rmargin 33\n"
            "set key at graph 1.02,1 top left Left reverse samplen 2 font ',12'\n",
            max_u64(460, 120 + 19 * curves), name, title, saved_count(report, "world"),
            plot_devices(report), x.least / 1.4, x.most * 1.4, y.least / 1.6, y.most * 1.6);
}

/* Over a short range, powers of ten alone would leave the axis nearly bare. */
static void put_tics(char axis, struct range range, double unit, FILE *script)
{
    static const double marks[] = {1, 2, 5};
    size_t count = range.most / range.least < 2000 ? LENGTH(marks) : 1;
    const char *separator = "";
    fprintf(script, "set %ctics (", axis);
    for (int power = (int)floor(log10(range.least)) - 1; power <= log10(range.most) + 1; power++)
        for (size_t i = 0; i < count; i++, separator = ", ")
            fprintf(script, "%s'%g' %e", separator, marks[i] * pow(10, power) / unit,
                    marks[i] * pow(10, power));
    fputs(")\n", script);
}

static bool same_curve(const json_t *result, const json_t *other)
{
    return engine_number(result) == engine_number(other) &&
           strcmp(saved_device(result), saved_device(other)) == 0;
}

/* Rate, median, least, most, and whether the rate is unreachable. */
static void put_step_data(size_t number, const json_t *series, FILE *script)
{
    size_t index;
    const json_t *result;
    fprintf(script, "$d%zu << END\n", number);
    json_array_foreach(series, index, result) {
        double median_s = saved_number(result, "median_s");
        double min_s = saved_number(result, "min_s");
        if (saved_count(result, "total_rate_bps") > 0)
            fprintf(script, "%e %e %e %e %d\n", saved_number(result, "total_rate_bps"), median_s,
                    min_s > 0 ? min_s : median_s, fmax(saved_number(result, "max_s"), median_s),
                    saved_flag(result, "unreachable"));
    }
    fputs("END\n", script);
}

/* A result with no known rate has no place on the axis, and becomes a level line. */
static void put_step_curve(size_t number, const json_t *series, FILE *script)
{
    const json_t *first = json_array_get(series, 0);
    const char *colour = COLOURS[engine_number(first) % LENGTH(COLOURS)];
    bool rated = false;
    size_t index;
    const json_t *result;
    json_array_foreach(series, index, result) {
        if (saved_count(result, "total_rate_bps") > 0)
            rated = true;
        else
            fprintf(script, ", %e lc rgb '%s' dashtype 3 lw 1.5 title '%s (%s), no cap'",
                    saved_number(result, "median_s"), colour, saved_engine(first),
                    saved_device(first));
    }
    if (rated)
        fprintf(script,
                ", $d%zu using 1:2:3:4 with yerrorbars lc rgb '%s' pt 0 notitle"
                ", $d%zu using 1:2 with linespoints lc rgb '%s' lw 2 pt %d ps 0.8 title '%s (%s)'",
                number, colour, number, colour, point_of(first), saved_engine(first),
                saved_device(first));
}

static void put_unreachable(const json_t *all, FILE *script)
{
    const char *title = "title 'unreachable cap'";
    size_t i;
    const json_t *series;
    json_array_foreach(all, i, series) {
        bool any = false;
        for (size_t j = 0; j < json_array_size(series); j++)
            any |= saved_flag(json_array_get(series, j), "unreachable");
        if (!any)
            continue;
        fprintf(script, ", $d%zu using 1:($5 > 0 ? $2 : NaN) with points lc 'black' pt 2 ps 1.8 %s",
                i, title);
        title = "notitle";
    }
}

/* In order of rate, with the unknown ones first. */
static json_t *step_series(const json_t *report)
{
    uint64_t bytes = saved_largest_size(report);
    json_t *largest = json_array();
    size_t index;
    json_t *result;
    json_array_foreach(json_object_get(report, "results"), index, result) {
        if (saved_count(result, "bytes") != bytes)
            continue;
        json_t *copy = json_copy(result);
        json_object_set_new(copy, "order",
                            json_integer((json_int_t)saved_count(result, "total_rate_bps") + 1));
        json_array_append_new(largest, copy);
    }
    json_t *all = saved_series(largest, same_curve, "order");
    json_decref(largest);
    return all;
}

static thorring_status script_step_time(const json_t *report, const json_t *all, FILE *script,
                                        struct error *error)
{
    uint64_t bytes = saved_largest_size(report);
    double bits = 8 * (double)bytes * ring_share(saved_number(report, "world"));
    struct range x = range_of(all, "total_rate_bps");
    struct range y = range_of(all, "median_s");
    if (x.most < 1)
        return NOTHING("a link rate");
    widen(&y, bits / x.least);
    widen(&y, bits / x.most);
    if (y.most == 0)
        return NOTHING("a step time");
    char title[64];
    snprintf(title, sizeof title, "Step time for %s", format_bytes(bytes).text);
    begin(report, "step_time", title, x, y, json_array_size(all), script);
    put_tics('x', x, 1e9, script);
    put_tics('y', y, 1, script);
    size_t index;
    const json_t *series;
    json_array_foreach(all, index, series)
        put_step_data(index, series, script);
    fprintf(script,
            "set xlabel 'link rate, all lanes together (Gbit/s)'\nset ylabel 'step time (s)'\n"
            "plot %e / x lc rgb '#888888' dashtype 2 lw 2 %s",
            bits, bits > 0 ? "title 'ideal'" : "notitle");
    json_array_foreach(all, index, series)
        put_step_curve(index, series, script);
    put_unreachable(all, script);
    return THORRING_OK;
}

static void put_size_tics(struct range range, FILE *script)
{
    int first = (int)floor(log2(fmax(range.least, 1)));
    int last = (int)ceil(log2(range.most));
    fputs("set xtics (", script);
    for (int power = first; power <= last; power += (last - first) / 9 + 1)
        fprintf(script, "%s'%s' %e", power == first ? "" : ", ",
                format_bytes(UINT64_C(1) << power).text, ldexp(1, power));
    fputs(")\n", script);
}

/* Series under one cap share a colour. */
static const char *colour_of_cap(const json_t *all, uint64_t cap_bps)
{
    uint64_t seen[LENGTH(COLOURS)];
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(all) && count < LENGTH(seen) - 1; i++) {
        uint64_t bps = saved_count(json_array_get(json_array_get(all, i), 0), "link_rate_bps");
        if (bps == cap_bps)
            break;
        size_t place = 0;
        while (place < count && seen[place] != bps)
            place++;
        if (place == count)
            seen[count++] = bps;
    }
    return COLOURS[count];
}

static thorring_status script_busbw(const json_t *report, const json_t *all, FILE *script,
                                    struct error *error)
{
    struct range x = range_of(all, "bytes");
    struct range y = range_of(all, "busbw_GBps");
    if (x.most < 1 || y.most == 0)
        return NOTHING("a bandwidth");
    begin(report, "busbw", "Bus bandwidth", x, y, json_array_size(all), script);
    put_size_tics(x, script);
    put_tics('y', y, 1, script);
    size_t index;
    const json_t *series;
    json_array_foreach(all, index, series) {
        fprintf(script, "$d%zu << END\n", index);
        for (size_t i = 0; i < json_array_size(series); i++)
            fprintf(script, "%e %e\n", number_of(json_array_get(series, i), "bytes"),
                    number_of(json_array_get(series, i), "busbw_GBps"));
        fputs("END\n", script);
    }
    fputs("set xlabel 'gradient size'\nset ylabel 'busbw (GB/s)'\nset key maxcols 1\nplot ",
          script);
    json_array_foreach(all, index, series) {
        const json_t *first = json_array_get(series, 0);
        uint64_t cap_bps = saved_count(first, "link_rate_bps");
        fprintf(script,
                "%s$d%zu with linespoints lc rgb '%s' lw 1.5 dashtype %u pt %d ps 0.7 "
                "title '%s (%s), %s'",
                index ? ", " : "", index, colour_of_cap(all, cap_bps), engine_number(first) + 1,
                point_of(first), saved_engine(first), saved_device(first),
                cap_bps ? format_rate(cap_bps).text : "no cap");
    }
    return THORRING_OK;
}

typedef thorring_status script_writer(const json_t *report, const json_t *all, FILE *script,
                                      struct error *error);

/* Takes `all`. */
static thorring_status plot(const json_t *report, json_t *all, script_writer *write_script,
                            FILE *stream, struct error *error)
{
    char *text = NULL;
    size_t length;
    FILE *script = open_memstream(&text, &length);
    thorring_status status = script ? write_script(report, all, script, error) : FAIL_MEMORY(error);
    if (script) {
        fputc('\n', script);
        if (fclose(script) != 0)
            status = FAIL_MEMORY(error);
    }
    if (status == THORRING_OK)
        status = gnuplot_draw(text, text_of(report, "label"), stream, error);
    free(text);
    json_decref(all);
    return status;
}

thorring_status plot_step_time(const json_t *report, FILE *stream, struct error *error)
{
    return plot(report, step_series(report), script_step_time, stream, error);
}

thorring_status plot_busbw(const json_t *report, FILE *stream, struct error *error)
{
    json_t *all = saved_series(json_object_get(report, "results"), saved_same_setup, "bytes");
    return plot(report, all, script_busbw, stream, error);
}
