/* Step times and checkpoint intervals that follow from sizes and rates alone. */
#include "app/analysis/plan.h"

#include <math.h>

static double link_seconds(const struct plan *plan, double bytes)
{
    return 8 * bytes / ((double)plan->link_rate_bps * (double)plan->lane_count);
}

static double slow_link_seconds(const struct plan *plan, double bytes)
{
    return 8 * bytes / ((double)plan->slow_link_rate_bps * (double)plan->lane_count);
}

static struct step_estimate estimate_ring(const struct plan *plan, double hosts)
{
    const double bytes = ring_share(hosts) * (double)plan->bytes;
    return (struct step_estimate){round(bytes), link_seconds(plan, bytes),
                                  .slow_step_s = slow_link_seconds(plan, bytes)};
}

/* The slow host sums a smaller share, possibly none, so that it finishes with the others. */
static struct step_estimate estimate_direct(const struct plan *plan, double hosts)
{
    const double size = (double)plan->bytes;
    const double rate_ratio = (double)plan->slow_link_rate_bps / (double)plan->link_rate_bps;
    struct step_estimate estimate = estimate_ring(plan, hosts);
    if (hosts >= 3)
        estimate.slow_step_s =
            fmax(link_seconds(plan, size * 2 * (hosts - 1) / (hosts - 1 + rate_ratio)),
                 slow_link_seconds(plan, size));
    return estimate;
}

/* Rank 0 receives while it sends. The slow link belongs to another rank. */
static struct step_estimate estimate_star(const struct plan *plan, double hosts)
{
    const double bytes = (hosts - 1) * (double)plan->bytes;
    const double step_s = link_seconds(plan, bytes);
    const double slow_s = slow_link_seconds(plan, fmin(bytes, (double)plan->bytes));
    return (struct step_estimate){bytes, step_s, .slow_step_s = fmax(step_s, slow_s)};
}

/* A separate host, with a link like the others', takes every gradient and returns the sum. */
static struct step_estimate estimate_coordinator(const struct plan *plan, double hosts)
{
    const double bytes = hosts * (double)plan->bytes;
    const double one_way_s = link_seconds(plan, bytes);
    const double slow_s = slow_link_seconds(plan, (double)plan->bytes);
    return (struct step_estimate){
        bytes, 2 * one_way_s, {true, one_way_s}, 2 * fmax(one_way_s, slow_s)};
}

/* Uses Young's interval. Each failure costs a restart and, on average, half an interval. */
static struct checkpoint_estimate *estimate_checkpoints(const struct plan *plan, double hosts)
{
    struct checkpoint_estimate *estimate = allocate_zeroed(sizeof *estimate);
    const double mtbf_s = plan->mtbf_s / hosts;
    const double interval_s = sqrt(2 * plan->checkpoint_s * mtbf_s);
    const double failure_s = plan->restart_s + interval_s / 2;
    *estimate = (struct checkpoint_estimate){
        mtbf_s, interval_s, fmin(plan->checkpoint_s / interval_s + failure_s / mtbf_s, 1)};
    return estimate;
}

struct plan plan_from_options(const struct plan_options *options)
{
    struct plan plan = {.header = report_header_for("plan"),
                        .bytes = options->bytes,
                        .lane_count = options->lanes,
                        .link_rate_bps = options->rate_bps,
                        .slow_link_rate_bps = options->slow_bps,
                        .checkpoint_s = (double)options->checkpoint_ms / 1e3,
                        .mtbf_s = (double)options->mtbf_ms / 1e3,
                        .restart_s = (double)options->restart_ms / 1e3};
    for (size_t i = 0; i < options->hosts.count; i++) {
        const double hosts = (double)options->hosts.items[i];
        struct cluster_plan *cluster = LIST_ADD(plan.clusters);
        cluster->hosts = options->hosts.items[i];
        cluster->steps[BY_RING] = estimate_ring(&plan, hosts);
        cluster->steps[BY_DIRECT] = estimate_direct(&plan, hosts);
        cluster->steps[BY_STAR] = estimate_star(&plan, hosts);
        cluster->steps[BY_COORDINATOR] = estimate_coordinator(&plan, hosts);
        if (plan.mtbf_s > 0)
            cluster->checkpoint = estimate_checkpoints(&plan, hosts);
    }
    return plan;
}
