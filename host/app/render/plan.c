/* The plan, for people. */
#include "app/analysis/plan.h"
#include "app/io/units.h"
#include "app/records/report.h"
#include "app/records/saved.h"

#define TRAFFIC_ROW "%7s  %-11s %13s %10s %11s %14s\n"
#define FIT_ROW "%-11s %-7s %12s %10s %13s %9s %7s %15s\n"

static struct quantity whole(const json_t *object, const char *key)
{
    struct quantity result;
    snprintf(result.text, sizeof result.text, "%.0f", number_of(object, key));
    return result;
}

static struct quantity traffic(const json_t *way)
{
    double bytes = number_of(way, "link_bytes");
    struct quantity result;
    if (bytes < 1e15)
        return format_bytes((uint64_t)bytes);
    snprintf(result.text, sizeof result.text, "%.4g PB", bytes / 1e15);
    return result;
}

static struct quantity duration(const json_t *object, const char *key)
{
    double seconds = number_of(object, key);
    struct quantity result = {"-"};
    if (seconds >= 2 * 86400)
        snprintf(result.text, sizeof result.text, "%.1f d", seconds / 86400);
    else if (seconds >= 600)
        snprintf(result.text, sizeof result.text, "%.0f min", seconds / 60);
    else if (seconds >= 1)
        snprintf(result.text, sizeof result.text, "%.1f s", seconds);
    else if (json_is_number(json_object_get(object, key)))
        result = format_seconds(seconds);
    return result;
}

static void print_traffic(const json_t *plan, FILE *stream)
{
    uint64_t lanes = saved_count(plan, "lane_count");
    fprintf(stream, "%s on each host, over %s lane%s of %s, with no latency or overhead\n\n",
            format_bytes(saved_count(plan, "bytes")).text, whole(plan, "lane_count").text,
            lanes == 1 ? "" : "s", format_rate(saved_count(plan, "link_rate_bps")).text);
    fprintf(stream, TRAFFIC_ROW, "hosts", "", "busiest link", "step", "overlapped",
            "one slow link");
    size_t index;
    const json_t *cluster;
    json_array_foreach(json_object_get(plan, "clusters"), index, cluster) {
        for (const char *const *name =
                 (const char *const[]){"ring", "direct", "star", "coordinator", NULL};
             *name; name++) {
            const json_t *way = json_object_get(cluster, *name);
            fprintf(stream, TRAFFIC_ROW, whole(cluster, "hosts").text, *name, traffic(way).text,
                    duration(way, "step_s").text, duration(way, "overlapped_step_s").text,
                    duration(way, "slow_step_s").text);
        }
    }
    fprintf(stream,
            "\nThe busiest link carries that much each way. The coordinator is a separate host, "
            "which\nreceives and then sends; overlapped, it does both at once. The slow link has "
            "%s a lane.\n",
            format_rate(saved_count(plan, "slow_link_rate_bps")).text);
}

static void print_checkpoints(const json_t *plan, FILE *stream)
{
    bool rough = false;
    fprintf(stream, "\nA checkpoint takes %s, ", duration(plan, "checkpoint_s").text);
    if (number_of(plan, "restart_s") > 0)
        fprintf(stream, "a restart %s, ", duration(plan, "restart_s").text);
    fprintf(stream, "and a host fails every %s\n\n%7s %16s %17s %10s\n",
            duration(plan, "mtbf_s").text, "hosts", "a failure every", "checkpoint every",
            "time lost");
    size_t index;
    const json_t *cluster;
    json_array_foreach(json_object_get(plan, "clusters"), index, cluster) {
        const json_t *checkpoint = json_object_get(cluster, "checkpoint");
        fprintf(stream, "%7s %16s %17s %9.1f%%\n", whole(cluster, "hosts").text,
                duration(checkpoint, "cluster_mtbf_s").text,
                duration(checkpoint, "interval_s").text, 100 * number_of(checkpoint, "lost"));
        rough |= number_of(checkpoint, "lost") > 0.3;
    }
    if (rough)
        fputs("\nAbove 30% the figures are rough: Young's formula takes failures to be rare.\n",
              stream);
}

static void print_fits(const json_t *plan, const json_t *fits, FILE *stream)
{
    bool inseparable = false;
    fprintf(stream, "\nPredictions for %s, not measurements, from a fit to %s ranks\n\n",
            format_bytes(saved_count(plan, "bytes")).text,
            whole(json_array_get(fits, 0), "measured_hosts").text);
    fprintf(stream, FIT_ROW, "engine", "device", "lane cap", "latency", "bandwidth", "fit up to",
            "hosts", "predicted step");
    size_t index;
    const json_t *fit;
    json_array_foreach(fits, index, fit) {
        size_t i;
        const json_t *prediction;
        json_array_foreach(json_object_get(fit, "predictions"), i, prediction)
            fprintf(stream, FIT_ROW, text_of(fit, "engine"), text_of(fit, "device"),
                    format_rate(saved_count(fit, "link_rate_bps")).text,
                    duration(fit, "latency_s").text,
                    format_rate(saved_count(fit, "bandwidth_bps")).text,
                    format_bytes(saved_count(fit, "largest_bytes")).text,
                    whole(prediction, "hosts").text, duration(prediction, "predicted_step_s").text);
        inseparable |= json_is_null(json_object_get(fit, "latency_s"));
    }
    if (inseparable)
        fputs(
            "\nWith no latency, a row only scales its largest size. Sweep more and larger sizes.\n",
            stream);
}

void plan_print(const json_t *plan, FILE *stream)
{
    const json_t *fits = json_object_get(plan, "fits");
    print_traffic(plan, stream);
    if (number_of(plan, "mtbf_s") > 0)
        print_checkpoints(plan, stream);
    if (json_array_size(fits) > 0)
        print_fits(plan, fits, stream);
}
