/* Draws a report's plots as SVG, with gnuplot. */
#include "app/analysis/curves.h"
#include "app/io/console.h"
#include "app/render/page/gnuplot.h"
#include "app/render/page/markup.h"
#include "app/render/page/page.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The status when no result has the figures that a plot needs. */
#define NOTHING_TO_PLOT THORRING_INVALID_ARGUMENT
#define NOTHING(what) FAIL(error, NOTHING_TO_PLOT, "no result has " what " to plot")
/* Over a shorter range than this, marks at powers of ten alone would leave an axis nearly bare. */
#define WIDE_RANGE_RATIO 2000

/* Each axis reaches beyond the data by this factor, so that no point lies on the border. */
#define X_MARGIN 1.4
#define Y_MARGIN 1.6

/* Colours that readers with colour blindness can tell apart. */
static const char *const COLOURS[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                      "#e69f00", "#56b4e9", "#6a3d9a", "#555555"};

struct range {
    double least;
    double most;
};

static const struct range EMPTY_RANGE = {INFINITY, 0};

/* Both axes are logarithmic, so only positive values count. */
static void widen(struct range *range, double value)
{
    if (value > 0 && isfinite(value))
        *range = (struct range){fmin(range->least, value), fmax(range->most, value)};
}

/* Gnuplot's numbers for a filled circle, square, triangle, diamond and so on. */
static int point_type_of(thorring_engine engine)
{
    static const int types[] = {7, 5, 9, 13, 11, 15};
    return types[engine % LENGTH(types)];
}

static struct quantity name_of(const struct result *result)
{
    return quantity_printf("%s (%s)", thorring_engine_name(result->engine),
                           result_device_name(result->device));
}

const char *describe_devices(const struct report *report)
{
    static const char *const descriptions[] = {[THORRING_DEVICE_AUTO] = "an unrecorded device",
                                               [THORRING_DEVICE_CUDA] = "GPUs",
                                               [THORRING_DEVICE_CPU] = "the CPU, not a GPU",
                                               [DEVICE_MIXED] = "different devices"};
    const struct result *first = report->results.items;
    if (first->ranks.count > 0 && strstr(first->ranks.items[0].gpu, "simulated"))
        return "a simulator, not a GPU";
    LIST_FOR_EACH(result, report->results)
        if (result->device != first->device)
            return descriptions[DEVICE_MIXED];
    return descriptions[first->device];
}

static void begin_script(const struct report *report, const char *name, const char *title,
                         struct range x, struct range y, size_t curves, FILE *script)
{
    fprintf(script,
            "set terminal svg size 960,%" PRIu64
            " dynamic noenhanced font 'sans-serif,13' name '%s' "
            "background 'white'\n"
            "set title '%s, %u ranks, on %s' font ',15' offset 0,0.4\n"
            "set label '" GNUPLOT_LABEL "' at graph 0.5,1.025 center textcolor rgb '#666666'\n"
            "set logscale xy\nset xrange [%e:%e]\nset yrange [%e:%e]\n"
            "set border 3 linecolor rgb '#666666'\nset tics nomirror out scale 0.5,0\n"
            "set grid linetype 1 linecolor rgb '#e4e4e4'\nset rmargin 33\n"
            "set key at graph 1.02,1 top left Left reverse samplen 2 font ',12'\n",
            max_u64(460, 120 + 19 * curves), name, title, report->world, describe_devices(report),
            x.least / X_MARGIN, x.most * X_MARGIN, y.least / Y_MARGIN, y.most * Y_MARGIN);
}

static void put_tics(char axis, struct range range, double unit, FILE *script)
{
    static const double marks[] = {1, 2, 5};
    size_t count = range.most / range.least < WIDE_RANGE_RATIO ? LENGTH(marks) : 1;
    const char *separator = "";
    fprintf(script, "set %ctics (", axis);
    for (int power = (int)floor(log10(range.least)) - 1; power <= log10(range.most) + 1; power++)
        for (size_t i = 0; i < count; i++, separator = ", ")
            fprintf(script, "%s'%g' %e", separator, marks[i] * pow(10, power) / unit,
                    marks[i] * pow(10, power));
    fputs(")\n", script);
}

/* The columns are the rate, the median, least and greatest times, and whether the cap is
 * unreachable. */
static void put_step_data(size_t number, const curve *points, FILE *script)
{
    fprintf(script, "$d%zu << END\n", number);
    for (size_t i = 0; i < points->count; i++) {
        const struct result *result = points->items[i];
        if (result->total_rate_bps > 0)
            fprintf(script, "%e %e %e %e %d\n", (double)result->total_rate_bps, result->median_s,
                    result->min_s > 0 ? result->min_s : result->median_s,
                    fmax(result->max_s, result->median_s), result->unreachable);
    }
    fputs("END\n", script);
}

/* A result with no known rate has no place on the axis, and becomes a level line. */
static void put_step_curve(size_t number, const curve *points, FILE *script)
{
    const struct result *last = points->items[points->count - 1];
    const char *colour = COLOURS[last->engine % LENGTH(COLOURS)];
    for (size_t i = 0; i < points->count && points->items[i]->total_rate_bps == 0; i++)
        fprintf(script, ", %e lc rgb '%s' dashtype 3 lw 1.5 title '%s, no cap'",
                points->items[i]->median_s, colour, name_of(last).text);
    if (last->total_rate_bps > 0)
        fprintf(script,
                ", $d%zu using 1:2:3:4 with yerrorbars lc rgb '%s' pt 0 notitle"
                ", $d%zu using 1:2 with linespoints lc rgb '%s' lw 2 pt %d ps 0.8 title '%s'",
                number, colour, number, colour, point_type_of(last->engine), name_of(last).text);
}

static void mark_unreachable_caps(const curve_list *curves, FILE *script)
{
    const char *title = "title 'unreachable cap'";
    for (size_t i = 0; i < curves->count; i++) {
        bool has_any = false;
        LIST_FOR_EACH(point, curves->items[i])
            has_any |= (*point)->unreachable;
        if (!has_any)
            continue;
        fprintf(script, ", $d%zu using 1:($5 > 0 ? $2 : NaN) with points lc 'black' pt 2 ps 1.8 %s",
                i, title);
        title = "notitle";
    }
}

static thorring_status script_step_time(const struct report *report, const curve_list *curves,
                                        FILE *script, struct error *error)
{
    const uint64_t bytes = report_largest_size(report);
    const double bits = 8 * (double)bytes * ring_share(report->world);
    struct range x = EMPTY_RANGE;
    struct range y = EMPTY_RANGE;
    LIST_FOR_EACH(points, *curves)
        LIST_FOR_EACH(point, *points) {
            widen(&x, (double)(*point)->total_rate_bps);
            widen(&y, (*point)->median_s);
        }
    if (x.most == 0)
        return NOTHING("a link rate");
    widen(&y, bits / x.least);
    widen(&y, bits / x.most);
    const struct quantity title = quantity_printf("Step time for %s", format_bytes(bytes).text);
    begin_script(report, "step_time", title.text, x, y, curves->count, script);
    put_tics('x', x, 1e9, script);
    put_tics('y', y, 1, script);
    for (size_t i = 0; i < curves->count; i++)
        put_step_data(i, &curves->items[i], script);
    fprintf(script,
            "set xlabel 'link rate, all lanes together (Gbit/s)'\nset ylabel 'step time (s)'\n"
            "plot %e / x lc rgb '#888888' dashtype 2 lw 2 %s",
            bits, bits > 0 ? "title 'ideal'" : "notitle");
    for (size_t i = 0; i < curves->count; i++)
        put_step_curve(i, &curves->items[i], script);
    mark_unreachable_caps(curves, script);
    return THORRING_OK;
}

/* At most ten marks, at powers of two. */
static void put_size_tics(struct range range, FILE *script)
{
    int first = (int)floor(log2(range.least));
    int last = (int)ceil(log2(range.most));
    fputs("set xtics (", script);
    for (int power = first; power <= last; power += (last - first) / 9 + 1)
        fprintf(script, "%s'%s' %e", power == first ? "" : ", ",
                format_bytes(UINT64_C(1) << power).text, ldexp(1, power));
    fputs(")\n", script);
}

/* Caps take the colours in order of first appearance. Any caps left over share the last colour. */
static const char *colour_of_cap(const curve_list *curves, uint64_t cap_bps)
{
    struct dictionary earlier = {0};
    for (const curve *points = curves->items; points->items[0]->link_rate_bps != cap_bps; points++)
        dictionary_set(&earlier, quantity_printf("%" PRIu64, points->items[0]->link_rate_bps).text,
                       "");
    const size_t place = min_u64(earlier.entries.count, LENGTH(COLOURS) - 1);
    dictionary_free(&earlier);
    return COLOURS[place];
}

static thorring_status script_busbw(const struct report *report, const curve_list *curves,
                                    FILE *script, struct error *error)
{
    struct range x = EMPTY_RANGE;
    struct range y = EMPTY_RANGE;
    for (size_t i = 0; i < curves->count; i++) {
        fprintf(script, "$d%zu << END\n", i);
        LIST_FOR_EACH(point, curves->items[i]) {
            widen(&x, (double)(*point)->bytes);
            widen(&y, (*point)->busbw_GBps);
            fprintf(script, "%e %e\n", (double)(*point)->bytes, (*point)->busbw_GBps);
        }
        fputs("END\n", script);
    }
    if (y.most == 0)
        return NOTHING("a bandwidth");
    begin_script(report, "busbw", "Bus bandwidth", x, y, curves->count, script);
    put_size_tics(x, script);
    put_tics('y', y, 1, script);
    fputs("set xlabel 'gradient size'\nset ylabel 'busbw (GB/s)'\nset key maxcols 1\nplot ",
          script);
    for (size_t i = 0; i < curves->count; i++) {
        const struct result *first = curves->items[i].items[0];
        const uint64_t cap_bps = first->link_rate_bps;
        fprintf(
            script,
            "%s$d%zu with linespoints lc rgb '%s' lw 1.5 dashtype %u pt %d ps 0.7 title '%s, %s'",
            i ? ", " : "", i, colour_of_cap(curves, cap_bps), first->engine + 1,
            point_type_of(first->engine), name_of(first).text,
            cap_bps ? format_rate(cap_bps).text : "no cap");
    }
    return THORRING_OK;
}

static thorring_status plot(const struct report *report, enum curve_axis axis, FILE *stream,
                            struct error *error)
{
    struct text_buffer buffer;
    FILE *script = text_buffer_open(&buffer);
    curve_list curves = curves_of(report, axis);
    thorring_status status =
        (axis == BY_RATE ? script_step_time : script_busbw)(report, &curves, script, error);
    curves_free(&curves);
    fputc('\n', script);
    char *text = text_buffer_close(&buffer);
    if (status == THORRING_OK)
        status = gnuplot_draw(text, report->label ? report->label : "", stream, error);
    free(text);
    return status;
}

thorring_status plot_step_time(const struct report *report, FILE *stream, struct error *error)
{
    return plot(report, BY_RATE, stream, error);
}

void page_plots(const struct report *report, FILE *stream)
{
    static bool has_warned; /* a sweep writes its page again after every row */
    struct error error;
    if (plot(report, BY_RATE, stream, &error) == THORRING_OK || error.status == NOTHING_TO_PLOT)
        if (plot(report, BY_SIZE, stream, &error) == THORRING_OK || error.status == NOTHING_TO_PLOT)
            return;
    markup_between("<p class=\"key\">Plots are missing: ", error.message,
                   ". <code>thorring render</code> can draw them later from the JSON report.</p>\n",
                   stream);
    if (!has_warned)
        console_say("thorring: the page lacks plots: %s", error.message);
    has_warned = true;
}
