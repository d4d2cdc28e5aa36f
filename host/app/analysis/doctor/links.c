/* Checks the measured links, and finds the lane at fault where several links have one problem. */
#include "app/analysis/doctor/findings.h"
#include "base/job.h"
#include "base/sort.h"

#include <math.h>
#include <stdlib.h>

/* A link is slow below this share of the median rate. A short test varies a lot on busy hosts. */
#define SLOW_SHARE 0.25
/* A link is lossy above both of these. TCP itself causes a few losses as it seeks the rate. */
#define LOSSY_SHARE 0.02
enum { LOSSY_RETRANSMITS = 100 };

enum problem { NO_PROBLEM, UNREACHED, SLOW, LOSSY };
enum end { SENDER, RECEIVER };

/* A link between two lanes, with its ends looked up. */
struct edge {
    const struct host_link *link;
    const struct host_facts *hosts[2]; /* by enum end, as are the lanes */
    const struct host_interface *lanes[2];
    double median_bps;
    enum problem problem;
    bool reported;
};

typedef LIST(struct edge) edge_list;

static void collect_edges(const struct doctor_report *report, edge_list *edges)
{
    LIST_FOR_EACH(host, report->hosts)
        LIST_FOR_EACH(link, host->links)
            if (joins_lanes(report, host, link) && (!link->routed || link_is_usable(report, link)))
                *LIST_ADD(*edges) =
                    (struct edge){link,
                                  {host, &report->hosts.items[link->to]},
                                  {find_interface(host, link->lane), far_end(report, link)}};
}

static uint64_t speed_of(const struct edge *edge)
{
    return min_u64(edge->lanes[SENDER]->speed_bps, edge->lanes[RECEIVER]->speed_bps);
}

/* A host's CPU may be too slow to fill a link. So a link's rate is compared with the rates of other
 * links of the same speed, and not with that speed. */
static void find_problem(const edge_list *edges, struct edge *edge)
{
    double *rates_bps = allocate_zeroed(edges->count * sizeof *rates_bps);
    size_t count = 0;
    LIST_FOR_EACH(other, *edges)
        if (speed_of(other) == speed_of(edge) && other->link->reached)
            rates_bps[count++] = other->link->rate_bps;
    sort_ascending(rates_bps, count);
    edge->median_bps = rates_bps[count / 2];
    free(rates_bps);

    const struct host_link *link = edge->link;
    if (!link->reached)
        edge->problem = UNREACHED;
    else if (link->rate_bps < SLOW_SHARE * edge->median_bps)
        edge->problem = SLOW;
    else if (link->retransmits >= LOSSY_RETRANSMITS &&
             (double)link->retransmits > LOSSY_SHARE * (double)link->segments)
        edge->problem = LOSSY;
}

/* Warns about the lane at one end of the edge. `direction` is a phrase such as "to the others". */
static void warn(struct doctor_report *report, const struct edge *edge, enum end end,
                 const char *direction)
{
    const struct host_link *link = edge->link;
    const char *host = edge->hosts[end]->host;
    const char *lane = edge->lanes[end]->name;
    char fix[4096];
    if (edge->problem == UNREACHED) {
        snprintf(fix, sizeof fix,
                 "ping -c 3 -I %s %s   # then check the cable, the switch port and any firewall",
                 shell_word(lane).text, shell_word(edge->lanes[!end]->address).text);
        add_warning(report, "reach", host, fix, "on lane %s, connections %s fail: %s", lane,
                    direction, link->error);
        return;
    }
    snprintf(fix, sizeof fix,
             "tc qdisc show dev %s; ethtool -S %s   # remove any rate limit; if there are errors, "
             "replace the cable",
             shell_word(lane).text, shell_word(lane).text);
    if (edge->problem == SLOW)
        add_warning(report, "link-rate", host, fix,
                    "lane %s is slow %s: it carries %s; the other lanes carry %s", lane, direction,
                    format_rate((uint64_t)fmax(link->rate_bps, 1)).text,
                    format_rate((uint64_t)edge->median_bps).text);
    else
        add_warning(report, "retransmissions", host, fix,
                    "lane %s loses packets %s: TCP retransmitted %.1f%% of its segments", lane,
                    direction, 100 * (double)link->retransmits / (double)link->segments);
}

/* Blames the lane at one end of the edge if that lane has several links in that direction, and all
 * have the same problem. Links that an earlier warning explains are not counted. */
static void blame_lane(struct doctor_report *report, edge_list *edges, const struct edge *edge,
                       enum end end)
{
    const struct host_interface *lane = edge->lanes[end];
    unsigned links[2] = {0};
    unsigned affected[2] = {0};
    LIST_FOR_EACH(other, *edges)
        for (enum end side = SENDER; side <= RECEIVER; side++)
            if (other->lanes[side] == lane && !other->reported) {
                links[side]++;
                affected[side] += other->problem == edge->problem;
            }
    if (links[end] < 2 || affected[end] < links[end])
        return;
    const bool both_ways = links[!end] > 0 && affected[!end] == links[!end];
    warn(report, edge, end,
         both_ways       ? "in both directions"
         : end == SENDER ? "to the other hosts"
                         : "from the other hosts");
    LIST_FOR_EACH(other, *edges)
        other->reported |= other->problem == edge->problem &&
                           (other->lanes[SENDER] == lane || other->lanes[RECEIVER] == lane);
}

static void report_problems(struct doctor_report *report, edge_list *edges)
{
    for (enum end end = SENDER; end <= RECEIVER; end++)
        LIST_FOR_EACH(edge, *edges)
            if (edge->problem && !edge->reported)
                blame_lane(report, edges, edge, end);
    LIST_FOR_EACH(edge, *edges) {
        char direction[2 * FACT_BYTES];
        snprintf(direction, sizeof direction, "to %s on %s", edge->lanes[RECEIVER]->name,
                 edge->hosts[RECEIVER]->host);
        if (edge->problem && !edge->reported)
            warn(report, edge, SENDER, direction);
    }
}

/* Sums the rates to the next host in the ring, over the lanes or over the other interfaces. */
static double rate_to_next(const struct doctor_report *report, unsigned from, bool over_lanes)
{
    const struct host_facts *host = &report->hosts.items[from];
    double total_bps = 0;
    LIST_FOR_EACH(link, host->links)
        if (link->to == right_of(from, (unsigned)report->hosts.count) &&
            joins_lanes(report, host, link) == over_lanes)
            total_bps += link->rate_bps;
    return total_bps;
}

double slowest_ring_link_bps(const struct doctor_report *report)
{
    double slowest_bps = report->hosts.count > 0 ? INFINITY : 0;
    for (unsigned i = 0; i < report->hosts.count; i++) {
        double bps = rate_to_next(report, i, true);
        slowest_bps = fmin(slowest_bps, bps > 0 ? bps : rate_to_next(report, i, false));
    }
    return slowest_bps;
}

void diagnose_links(struct doctor_report *report)
{
    edge_list edges = {0};
    collect_edges(report, &edges);
    LIST_FOR_EACH(edge, edges)
        find_problem(&edges, edge);
    report_problems(report, &edges);
    free(edges.items);

    const struct host_facts *hosts = report->hosts.items;
    for (unsigned i = 0; i < report->hosts.count; i++)
        if (hosts[i].links.count > 0 && rate_to_next(report, i, true) == 0)
            add_warning(report, "ring", hosts[i].host,
                        "ip -br address   # the two hosts need a cable and a common subnet",
                        "no lane leads to %s, the next host in the ring",
                        hosts[right_of(i, (unsigned)report->hosts.count)].host);
}
