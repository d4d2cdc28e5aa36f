/* Which interfaces are lanes, how they are cabled, and the routes that NCCL needs over them. */
#include "app/analysis/doctor/findings.h"

#include <math.h>
#include <string.h>

/* Of a host's interfaces that lead to another host, or with no other host of all that run. */
static double top_speed_of(const json_t *report, const json_t *host)
{
    double top_bps = 0;
    size_t index;
    const json_t *item;
    json_array_foreach(json_object_get(host, "links"), index, item)
        top_bps = fmax(top_bps, number_of(port_named(host, text_of(item, "lane")), "speed_bps"));
    json_array_foreach(host_count(report) == 1 ? json_object_get(host, "interfaces") : NULL, index,
                       item)
        top_bps = fmax(top_bps, number_of(item, "speed_bps"));
    return top_bps;
}

/* One that has come up slow is still a lane, by the speed of those that it leads to. */
static bool is_lane(const json_t *report, const json_t *host, const json_t *port, double top_bps)
{
    if (json_object_get(port, "named"))
        return saved_flag(port, "named") && saved_flag(port, "carrier");
    bool is_fastest = number_of(port, "speed_bps") == top_speed_of(report, host);
    size_t index;
    const json_t *link;
    json_array_foreach(json_object_get(host, "links"), index, link)
        if (strcmp(text_of(link, "lane"), text_of(port, "name")) == 0 &&
            (is_fastest || (!saved_flag(link, "routed") &&
                            number_of(port_reached(report, link), "speed_bps") == top_bps)))
            return true;
    return host_count(report) == 1 && is_fastest && saved_flag(port, "carrier") &&
           *text_of(port, "address");
}

static bool is_cable(const json_t *report, const json_t *host, const json_t *link)
{
    return saved_flag(link, "reached") && !saved_flag(link, "routed") &&
           link_is_on_lanes(report, host, link);
}

static unsigned peers_of(const json_t *report, const json_t *host, const char *lane)
{
    unsigned peers = 0;
    size_t index;
    const json_t *link;
    json_array_foreach(json_object_get(host, "links"), index, link)
        peers += strcmp(text_of(link, "lane"), lane) == 0 && is_cable(report, host, link);
    return peers;
}

/* Counts the hosts to which this one has a cable of their own. */
static unsigned count_neighbours(const json_t *report, const json_t *host)
{
    bool seen[THORRING_MAX_RANKS] = {false};
    unsigned count = 0;
    size_t index;
    const json_t *link;
    json_array_foreach(json_object_get(host, "links"), index, link) {
        size_t peer = saved_count(link, "to") % THORRING_MAX_RANKS;
        if (is_cable(report, host, link) && peers_of(report, host, text_of(link, "lane")) == 1) {
            count += !seen[peer];
            seen[peer] = true;
        }
    }
    return count;
}

static const char *name_cabling(const json_t *report)
{
    unsigned cables = 0;
    unsigned switched = 0;
    bool is_mesh = true;
    bool is_ring = true;
    bool was_probed = false;
    for (size_t i = 0; i < host_count(report); i++) {
        const json_t *host = host_at(report, i);
        size_t index;
        const json_t *port;
        json_array_foreach(json_object_get(host, "interfaces"), index, port) {
            cables += peers_of(report, host, text_of(port, "name")) == 1;
            switched += peers_of(report, host, text_of(port, "name")) > 1;
        }
        is_mesh &= count_neighbours(report, host) + 1 == host_count(report);
        is_ring &= count_neighbours(report, host) == 2;
        was_probed |= json_array_size(json_object_get(host, "links")) > 0;
    }
    return !was_probed               ? NULL
           : cables + switched == 0  ? "routed"
           : host_count(report) == 2 ? "pair"
           : switched > cables       ? "switch"
           : is_mesh                 ? "mesh"
           : is_ring                 ? "ring"
                                     : "partial";
}

void diagnose_cabling(json_t *report)
{
    double top_bps = 0;
    for (size_t i = 0; i < host_count(report); i++)
        top_bps = fmax(top_bps, top_speed_of(report, host_at(report, i)));
    for (size_t i = 0; i < host_count(report); i++) {
        size_t index;
        json_t *port;
        json_array_foreach(json_object_get(host_at(report, i), "interfaces"), index, port)
            json_object_set_new(port, "lane",
                                json_boolean(is_lane(report, host_at(report, i), port, top_bps)));
    }
    json_object_set_new(report, "cabling", json_pack("s?", name_cabling(report)));
}

/* Breadth first: for each host, the link by which the shortest way to it leaves `start`. */
static void find_ways(const json_t *report, size_t start, const json_t **first_links)
{
    size_t queue[THORRING_MAX_RANKS] = {start};
    for (size_t next = 0, end = 1; next < end; next++) {
        const json_t *host = host_at(report, queue[next]);
        size_t index;
        const json_t *link;
        json_array_foreach(json_object_get(host, "links"), index, link) {
            size_t peer = saved_count(link, "to") % THORRING_MAX_RANKS;
            if (peer == start || first_links[peer] || !is_cable(report, host, link) ||
                peers_of(report, host, text_of(link, "lane")) > 1)
                continue;
            first_links[peer] = next == 0 ? link : first_links[queue[next]];
            queue[end++] = peer;
        }
    }
}

/* A reply may come back by the other side of a ring, which a strict rp_filter would drop. */
static void advise_routes(json_t *report, size_t start)
{
    const json_t *host = host_at(report, start);
    const json_t *first_links[THORRING_MAX_RANKS] = {NULL};
    char fix[16384] = "";
    find_ways(report, start, first_links);
    size_t index;
    const json_t *lost;
    json_array_foreach(json_object_get(host, "unroutable"), index, lost) {
        const json_t *link = first_links[saved_count(lost, "to") % THORRING_MAX_RANKS];
        if (link && saved_flag(port_reached(report, lost), "lane"))
            text_append(fix, sizeof fix, "%ssudo ip route replace %s via %s", *fix ? "\n" : "",
                        shell_word(text_of(lost, "address")).text,
                        shell_word(text_of(link, "address")).text);
    }
    if (!*fix)
        return;
    if (strcmp(text_of(report, "cabling"), "mesh") != 0)
        text_append(fix, sizeof fix,
                    "\nsudo sysctl -w net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=2");
    findings_add(report,
                 (struct finding){"routes", text_of(host, "host"), fix, !*text_of(host, "gpu")},
                 "NCCL needs a route to every lane of every host, and some are missing; our own "
                 "engines need none");
}

void diagnose_routes(json_t *report)
{
    for (size_t i = 0; i < host_count(report); i++)
        if (strcmp(text_of(report, "cabling"), "switch") != 0)
            advise_routes(report, i);
}
