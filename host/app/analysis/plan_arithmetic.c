/* What follows from the sizes and rates alone. */
#include "app/analysis/plan.h"
#include "app/records/saved.h"

#include <math.h>

static double seconds_for(const struct plan_options *options, double bytes, uint64_t lane_bps)
{
    return 8 * bytes / ((double)lane_bps * (double)options->lanes);
}

static json_t *plan_ring(const struct plan_options *options, double hosts)
{
    double bytes = ring_share(hosts) * (double)options->bytes;
    return json_pack("{sf sf sf}", "link_bytes", round(bytes), "step_s",
                     seconds_for(options, bytes, options->rate_bps), "slow_step_s",
                     seconds_for(options, bytes, options->slow_bps));
}

/* The slow host owns as much as lets it finish with the others, which may be nothing. */
static json_t *plan_direct(const struct plan_options *options, double hosts)
{
    const double size = (double)options->bytes;
    const double slowness = (double)options->slow_bps / (double)options->rate_bps;
    json_t *plan = plan_ring(options, hosts);
    if (hosts < 3)
        return plan;
    double shared_s =
        seconds_for(options, size * 2 * (hosts - 1) / (hosts - 1 + slowness), options->rate_bps);
    json_object_set_new(plan, "slow_step_s",
                        json_real(fmax(shared_s, seconds_for(options, size, options->slow_bps))));
    return plan;
}

/* Rank 0 receives while it sends, and the slow link is another rank's. */
static json_t *plan_star(const struct plan_options *options, double hosts)
{
    double bytes = (hosts - 1) * (double)options->bytes;
    double step_s = seconds_for(options, bytes, options->rate_bps);
    double slow_s = seconds_for(options, fmin(bytes, (double)options->bytes), options->slow_bps);
    return json_pack("{sf sf sf}", "link_bytes", bytes, "step_s", step_s, "slow_step_s",
                     fmax(step_s, slow_s));
}

/* A separate host, with a link like the others', takes every gradient and returns the sum. */
static json_t *plan_coordinator(const struct plan_options *options, double hosts)
{
    double bytes = hosts * (double)options->bytes;
    double one_way_s = seconds_for(options, bytes, options->rate_bps);
    double slow_s = seconds_for(options, (double)options->bytes, options->slow_bps);
    return json_pack("{sf sf sf sf}", "link_bytes", bytes, "step_s", 2 * one_way_s,
                     "overlapped_step_s", one_way_s, "slow_step_s", 2 * fmax(one_way_s, slow_s));
}

/* Time is lost to the checkpoints, and at each failure to the restart and half an interval's work.
 */
static json_t *plan_checkpoint(const struct plan_options *options, double hosts)
{
    if (options->mtbf_ms == 0)
        return json_null();
    double cost_s = (double)options->checkpoint_ms / 1e3;
    double mtbf_s = (double)options->mtbf_ms / 1e3 / hosts;
    double interval_s = sqrt(2 * cost_s * mtbf_s);
    double failure_s = (double)options->restart_ms / 1e3 + interval_s / 2;
    return json_pack("{sf sf sf}", "cluster_mtbf_s", mtbf_s, "interval_s", interval_s, "lost",
                     fmin(cost_s / interval_s + failure_s / mtbf_s, 1));
}

static json_t *seconds_or_null(uint64_t ms)
{
    return ms ? json_real((double)ms / 1e3) : json_null();
}

json_t *plan_new(const struct plan_options *options)
{
    json_t *clusters = json_array();
    for (size_t i = 0; i < options->host_counts; i++) {
        double hosts = (double)options->hosts[i];
        json_array_append_new(
            clusters,
            json_pack("{sI so so so so so}", "hosts", (json_int_t)options->hosts[i], "ring",
                      plan_ring(options, hosts), "direct", plan_direct(options, hosts), "star",
                      plan_star(options, hosts), "coordinator", plan_coordinator(options, hosts),
                      "checkpoint", plan_checkpoint(options, hosts)));
    }
    return json_pack(
        "{si ss ss sI sI sI sI so so so so s[]}", "schema", 1, "version", thorring_version(),
        "command", "plan", "bytes", (json_int_t)options->bytes, "lane_count",
        (json_int_t)options->lanes, "link_rate_bps", (json_int_t)options->rate_bps,
        "slow_link_rate_bps", (json_int_t)options->slow_bps, "checkpoint_s",
        seconds_or_null(options->checkpoint_ms), "mtbf_s", seconds_or_null(options->mtbf_ms),
        "restart_s", seconds_or_null(options->restart_ms), "clusters", clusters, "fits");
}
