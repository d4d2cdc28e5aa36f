/* time = hops x latency + load x bytes / bandwidth, fitted to a sweep.
 *
 * Small steps ride a shaper's burst and seem faster than the link, and large ones bury the latency
 * in noise. So the bandwidth comes from the large sizes alone, and the latency from the smallest.
 */
#include "app/analysis/plan.h"
#include "app/records/report.h"
#include "app/records/saved.h"

#include <math.h>
#include <string.h>

#define LARGE_SPAN 8

/* By the schedule of a series' largest size: gradients on the busiest link, and hops in a row. */
static double load_of(const json_t *result, double hosts)
{
    return strcmp(text_of(result, "chosen"), "star") == 0 ? hosts - 1 : ring_share(hosts);
}

static double hops_of(const json_t *result, double hosts)
{
    const char *chosen = text_of(result, "chosen");
    return strcmp(chosen, "star") == 0 || strcmp(chosen, "direct") == 0 ? 2 : 2 * (hosts - 1);
}

static double bytes_at(const json_t *series, size_t index)
{
    return number_of(json_array_get(series, index), "bytes");
}

static double seconds_at(const json_t *series, size_t index)
{
    return number_of(json_array_get(series, index), "median_s");
}

/* Seconds for each further byte, by least squares. 0 if the sizes are too close to tell. */
static double slope_of(const json_t *series)
{
    size_t count = json_array_size(series);
    double largest = bytes_at(series, count - 1);
    size_t first = count - 1;
    while (first > 0 && (bytes_at(series, first - 1) * LARGE_SPAN >= largest ||
                         bytes_at(series, first) * 1.5 > largest))
        first--;
    if (bytes_at(series, first) * 1.5 > largest)
        return 0;
    double mean = 0;
    for (size_t i = first; i < count; i++)
        mean += bytes_at(series, i) / (double)(count - first);
    double covariance = 0;
    double variance = 0;
    for (size_t i = first; i < count; i++) {
        double distance = bytes_at(series, i) - mean;
        covariance += distance * (seconds_at(series, i) - seconds_at(series, first));
        variance += distance * distance;
    }
    return covariance / variance;
}

static json_t *predict(const struct plan_options *options, const json_t *result, double latency_s,
                       double bandwidth_bps)
{
    json_t *predictions = json_array();
    for (size_t i = 0; i < options->host_counts; i++) {
        double hosts = (double)options->hosts[i];
        double step_s = hops_of(result, hosts) * latency_s +
                        load_of(result, hosts) * 8 * (double)options->bytes / bandwidth_bps;
        json_array_append_new(
            predictions, json_pack("{sI sI sf}", "hosts", (json_int_t)options->hosts[i], "bytes",
                                   (json_int_t)options->bytes, "predicted_step_s", step_s));
    }
    return predictions;
}

static json_t *fit(const struct plan_options *options, const json_t *series, double world)
{
    size_t last = json_array_size(series) - 1;
    const json_t *largest = json_array_get(series, last);
    double slope = slope_of(series);
    bool separable = slope > 0;
    if (!separable)
        slope = seconds_at(series, last) / bytes_at(series, last);
    /* Noise must not make the bandwidth more than the link has, as compression and unequal chunks
     * may. */
    if (saved_count(largest, "total_rate_bps") > 0 && !saved_flag(largest, "compressed") &&
        strcmp(text_of(largest, "chosen"), "direct") != 0)
        slope = fmax(slope, 8 * load_of(largest, world) / number_of(largest, "total_rate_bps"));
    double fixed_s = separable ? seconds_at(series, 0) - slope * bytes_at(series, 0) : 0;
    double latency_s = fmax(fixed_s, 0) / hops_of(largest, world);
    double bandwidth_bps = 8 * load_of(largest, world) / slope;
    json_int_t cap_bps = (json_int_t)saved_count(largest, "link_rate_bps");
    return json_pack("{ss ss so sI sI sI so sf so}", "engine", saved_engine(largest), "device",
                     saved_device(largest), "link_rate_bps",
                     cap_bps ? json_integer(cap_bps) : json_null(), "measured_hosts",
                     (json_int_t)world, "sizes", (json_int_t)last + 1, "largest_bytes",
                     (json_int_t)saved_count(largest, "bytes"), "latency_s",
                     separable ? json_real(latency_s) : json_null(), "bandwidth_bps", bandwidth_bps,
                     "predictions", predict(options, largest, latency_s, bandwidth_bps));
}

thorring_status plan_add_fits(json_t *plan, const struct plan_options *options,
                              const json_t *report, struct error *error)
{
    uint64_t world = saved_count(report, "world");
    if (world < 2)
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "%s is not from two or more ranks, so it says nothing of a link",
                    options->from);
    json_t *fits = json_object_get(plan, "fits");
    json_t *all = saved_series(json_object_get(report, "results"), saved_same_setup, "bytes");
    size_t index;
    const json_t *series;
    json_array_foreach(all, index, series)
        json_array_append_new(fits, fit(options, series, (double)world));
    json_decref(all);
    if (json_array_size(fits) == 0)
        return FAIL(error, THORRING_INVALID_ARGUMENT, "%s has no result with a size and a time",
                    options->from);
    return THORRING_OK;
}
