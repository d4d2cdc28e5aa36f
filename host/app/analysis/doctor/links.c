/* What the probes met between the lanes. */
#include "app/analysis/doctor/findings.h"
#include "app/io/units.h"
#include "app/records/result.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SLOW_SHARE 0.25
#define LOSSY_SHARE 0.02

enum trouble { SOUND, UNREACHED, SLOW, LOSSY, TROUBLES };

struct edge {
    const json_t *link;
    const json_t *hosts[2]; /* from, to */
    const json_t *ports[2];
    double usual_bps;
    enum trouble trouble;
    bool told;
};

struct edges {
    size_t count;
    struct edge *list;
};

static double speed_of(const struct edge *edge)
{
    return fmin(number_of(edge->ports[0], "speed_bps"), number_of(edge->ports[1], "speed_bps"));
}

/* Hosts may be slower than their links, so a link is held against others of its speed. */
static void diagnose(const struct edges *edges, struct edge *edge, double *rates_bps)
{
    size_t count = 0;
    for (const struct edge *other = edges->list; other < edges->list + edges->count; other++)
        if (speed_of(other) == speed_of(edge) && saved_flag(other->link, "reached"))
            rates_bps[count++] = number_of(other->link, "rate_bps");
    sort_ascending(rates_bps, count);
    edge->usual_bps = count ? rates_bps[count / 2] : 0;
    double retransmits = number_of(edge->link, "retransmits");
    if (!saved_flag(edge->link, "reached"))
        edge->trouble = UNREACHED;
    else if (number_of(edge->link, "rate_bps") < SLOW_SHARE * edge->usual_bps)
        edge->trouble = SLOW;
    else if (retransmits >= 100 && retransmits > LOSSY_SHARE * number_of(edge->link, "segments"))
        edge->trouble = LOSSY;
}

static void tell(json_t *report, const struct edge *edge, unsigned end, const char *where)
{
    const char *name = text_of(edge->ports[end], "name");
    const json_t *link = edge->link;
    char fix[1024];
    struct finding finding = {.host = text_of(edge->hosts[end], "host"), .fix = fix};
    if (edge->trouble == UNREACHED) {
        finding.check = "reach";
        snprintf(fix, sizeof fix,
                 "ping -c 3 -I %s %s   # then check the cable, the switch port and any firewall",
                 shell_word(name).text, shell_word(text_of(edge->ports[!end], "address")).text);
        findings_add(report, finding, "lane %s carries nothing %s: %s", name, where,
                     text_of(link, "error"));
        return;
    }
    snprintf(fix, sizeof fix,
             "tc qdisc show dev %s; ethtool -S %s   # remove a cap; with errors, change the cable",
             shell_word(name).text, shell_word(name).text);
    finding.check = edge->trouble == SLOW ? "link-rate" : "retransmissions";
    if (edge->trouble == SLOW)
        findings_add(report, finding, "lane %s is slow %s: it carries %s, where others carry %s",
                     name, where, format_rate(max_u64(saved_count(link, "rate_bps"), 1)).text,
                     format_rate((uint64_t)edge->usual_bps).text);
    else
        findings_add(report, finding, "lane %s loses packets %s: %.1f%% are sent again", name,
                     where, 100 * number_of(link, "retransmits") / number_of(link, "segments"));
}

/* Where all of several links at one end of a lane have the same trouble, that lane is the cause. */
static void blame_lane(json_t *report, struct edges *edges, const struct edge *edge, unsigned end)
{
    unsigned count[2] = {0};
    unsigned alike[2] = {0};
    for (const struct edge *other = edges->list; other < edges->list + edges->count; other++) {
        for (unsigned side = 0; side < 2; side++) {
            /* A link that is already explained says nothing of this lane. */
            bool counts = other->ports[side] == edge->ports[end] && !other->told;
            count[side] += counts;
            alike[side] += counts && other->trouble == edge->trouble;
        }
    }
    if (count[end] < 2 || alike[end] < count[end])
        return;
    bool both_ways = count[!end] > 0 && alike[!end] == count[!end];
    tell(report, edge, end,
         both_ways ? "in either direction"
         : end     ? "from the other hosts"
                   : "to the other hosts");
    for (struct edge *other = edges->list; other < edges->list + edges->count; other++)
        other->told |= other->trouble == edge->trouble &&
                       (other->ports[0] == edge->ports[end] || other->ports[1] == edge->ports[end]);
}

static void blame_all(json_t *report, struct edges *edges)
{
    struct edge *end = edges->list + edges->count;
    for (unsigned side = 0; side < 2; side++)
        for (struct edge *edge = edges->list; edge < end; edge++)
            if (edge->trouble && !edge->told)
                blame_lane(report, edges, edge, side);
    for (struct edge *edge = edges->list; edge < end; edge++) {
        char where[256];
        snprintf(where, sizeof where, "to %s on %s", text_of(edge->ports[1], "name"),
                 text_of(edge->hosts[1], "host"));
        if (edge->trouble && !edge->told)
            tell(report, edge, 0, where);
    }
}

/* A route that leads nowhere is no link: it is only the default route. */
static void collect(const json_t *report, struct edges *edges)
{
    for (size_t i = 0; i < host_count(report); i++) {
        const json_t *host = host_at(report, i);
        size_t index;
        const json_t *link;
        json_array_foreach(json_object_get(host, "links"), index, link)
            if (link_is_on_lanes(report, host, link) &&
                (!saved_flag(link, "routed") ||
                 (saved_flag(link, "reached") && !strcmp(text_of(report, "cabling"), "routed"))))
                edges->list[edges->count++] = (struct edge){
                    link,
                    {host, host_at(report, saved_count(link, "to"))},
                    {port_named(host, text_of(link, "lane")), port_reached(report, link)}};
    }
}

static double rate_to_next(const json_t *report, size_t from, bool on_lanes)
{
    const json_t *host = host_at(report, from);
    double total_bps = 0;
    size_t index;
    const json_t *link;
    json_array_foreach(json_object_get(host, "links"), index, link)
        if (saved_count(link, "to") == (from + 1) % host_count(report) &&
            link_is_on_lanes(report, host, link) == on_lanes)
            total_bps += number_of(link, "rate_bps");
    return total_bps;
}

double slowest_ring_link_bps(const json_t *report)
{
    double slowest_bps = host_count(report) > 0 ? INFINITY : 0;
    for (size_t i = 0; i < host_count(report); i++) {
        double bps = rate_to_next(report, i, true);
        slowest_bps = fmin(slowest_bps, bps > 0 ? bps : rate_to_next(report, i, false));
    }
    return slowest_bps;
}

void diagnose_links(json_t *report)
{
    size_t most = 1;
    for (size_t i = 0; i < host_count(report); i++)
        most += json_array_size(json_object_get(host_at(report, i), "links"));
    struct edges edges = {0, calloc(most, sizeof *edges.list)};
    double *rates_bps = calloc(most, sizeof *rates_bps);
    if (edges.list && rates_bps) {
        collect(report, &edges);
        for (size_t i = 0; i < edges.count; i++)
            diagnose(&edges, &edges.list[i], rates_bps);
        blame_all(report, &edges);
    }
    free(rates_bps);
    free(edges.list);

    for (size_t i = 0; i < host_count(report) && *text_of(report, "cabling"); i++) {
        const json_t *host = host_at(report, i);
        if (rate_to_next(report, i, true) == 0 && json_array_size(json_object_get(host, "links")))
            findings_add(report,
                         (struct finding){"ring", text_of(host, "host"),
                                          "ip -br address   # the two need a cable and a subnet"},
                         "no lane leads to %s, the next host in the ring",
                         text_of(host_at(report, (i + 1) % host_count(report)), "host"));
    }
}
