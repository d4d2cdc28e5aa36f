/* Each lane's state and settings. */
#include "app/analysis/doctor/findings.h"
#include "app/io/units.h"
#include "app/records/result.h"
#include "base/address.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#define WARN(check, fix, ...) \
    findings_add(report, (struct finding){check, text_of(host, "host"), fix}, __VA_ARGS__)

/* A Thor that is asked for an MTU of 9000 may settle on 8966. */
enum { JUMBO_MTU = 9000, MTU_SLACK = 64, DEEP_RX_RING = 16384, SHORT_RX_USECS = 8 };

static uint32_t address_of(const json_t *port)
{
    struct in_addr address = {0};
    inet_pton(AF_INET, text_of(port, "address"), &address);
    return ntohl(address.s_addr);
}

static uint32_t subnet_of(const json_t *port, uint32_t address)
{
    return address & (uint32_t)(UINT64_MAX << (32 - min_u64(saved_count(port, "prefix"), 32)));
}

static bool share_subnet(const json_t *port, const json_t *other)
{
    return address_of(port) && address_of(other) && address_of(port) != address_of(other) &&
           subnet_of(port, address_of(port)) == subnet_of(port, address_of(other));
}

/* Spare ports are down too, so there must be a sign that this one is meant to be a lane. */
static bool is_missed(const json_t *report, const json_t *host, const json_t *port)
{
    if (json_object_get(port, "named"))
        return saved_flag(port, "named");
    size_t namesakes = 0;
    bool has_qsfp_lane = false;
    for (size_t i = 0; i < host_count(report); i++) {
        const json_t *other_host = host_at(report, i);
        size_t index;
        const json_t *other;
        json_array_foreach(json_object_get(other_host, "interfaces"), index, other) {
            if (other_host != host && share_subnet(port, other))
                return true;
            has_qsfp_lane |= other_host == host && port_is_qsfp(other) && saved_flag(other, "lane");
        }
        namesakes += saved_flag(port_named(other_host, text_of(port, "name")), "lane");
    }
    return (port_is_qsfp(port) && (saved_flag(port, "carrier") || !has_qsfp_lane)) ||
           (2 * namesakes >= host_count(report) && strcmp(text_of(report, "cabling"), "ring") != 0);
}

/* A free one on the subnet of the same lane elsewhere, or else a subnet for each lane's number. */
static void suggest_address(const json_t *report, size_t host, const char *lane, char text[32])
{
    const json_t *highest = NULL;
    for (size_t i = 0; i < host_count(report); i++) {
        const json_t *other = port_named(host_at(report, i), lane);
        highest = address_of(other) > address_of(highest) ? other : highest;
    }
    uint32_t address = address_of(highest) + 1 + (uint32_t)host;
    const char *digit = lane + strcspn(lane, "0123456789");
    if (highest && subnet_of(highest, address + 1) == subnet_of(highest, address_of(highest)))
        snprintf(text, 32, "%s/%.0f", address_text(htonl(address)).text,
                 number_of(highest, "prefix"));
    else
        snprintf(text, 32, "10.100.%c.%zu/24", *digit ? *digit : '0', host % 254 + 1);
}

static void diagnose_idle_port(json_t *report, size_t index, const json_t *port)
{
    const json_t *host = host_at(report, index);
    const char *name = text_of(port, "name");
    char fix[2048];
    char address[32];
    if (!saved_flag(port, "up")) {
        snprintf(fix, sizeof fix, "sudo ip link set %s up", shell_word(name).text);
        WARN("lane-down", fix, "lane %s is down", name);
    } else if (!saved_flag(port, "carrier")) {
        snprintf(fix, sizeof fix,
                 "ethtool %s   # then check the cable, and the speed at its far end",
                 shell_word(name).text);
        WARN("lane-down", fix, "lane %s is down: it has no carrier", name);
    } else {
        suggest_address(report, index, name, address);
        snprintf(
            fix, sizeof fix,
            "sudo nmcli connection add type ethernet ifname %s connection.autoconnect-priority "
            "1 ipv4.method manual ipv4.addresses %s con-name lane-%s && sudo nmcli connection "
            "up lane-%s",
            shell_word(name).text, address, shell_word(name).text, shell_word(name).text);
        WARN("lane-down", fix, "lane %s has no IPv4 address", name);
    }
}

/* The upper median of a figure over the cluster's lanes, or over those of one speed. */
static double usual(const json_t *report, const char *key, const json_t *as_fast_as)
{
    static double values[THORRING_MAX_RANKS * THORRING_MAX_LANES];
    size_t count = 0;
    for (size_t i = 0; i < host_count(report); i++) {
        size_t index;
        const json_t *port;
        json_array_foreach(json_object_get(host_at(report, i), "interfaces"), index, port)
            if (saved_flag(port, "lane") && count < LENGTH(values) &&
                (!as_fast_as || number_of(port, "speed_bps") == number_of(as_fast_as, "speed_bps")))
                values[count++] = number_of(port, key);
    }
    sort_ascending(values, count);
    return values[count / 2];
}

static void diagnose_lane(json_t *report, const json_t *host, const json_t *port)
{
    const char *name = text_of(port, "name");
    const double speed_bps = usual(report, "speed_bps", NULL);
    const double mtu = usual(report, "mtu", port);
    char fix[1024];
    snprintf(fix, sizeof fix, "ethtool %s   # %s", shell_word(name).text,
             port_is_qsfp(port) ? "a Thor's lane speed is set when it is flashed"
                                : "then check the cable, and the speed at its far end");
    if (number_of(port, "speed_bps") > 0 && number_of(port, "speed_bps") < speed_bps)
        WARN("lane-speed", fix, "lane %s is slow: its link is %s, where others have %s", name,
             format_rate(saved_count(port, "speed_bps")).text,
             format_rate((uint64_t)speed_bps).text);
    snprintf(fix, sizeof fix, "sudo ip link set %s mtu %.0f", shell_word(name).text, mtu);
    if (number_of(port, "mtu") + MTU_SLACK < mtu)
        WARN("mtu", fix, "lane %s has an MTU of %.0f, where others have %.0f", name,
             number_of(port, "mtu"), mtu);

    size_t index;
    const json_t *other;
    json_array_foreach(json_object_get(host, "interfaces"), index, other) {
        if (other == port || saved_flag(port, "arp_ignore"))
            break;
        if (!saved_flag(other, "lane") || !share_subnet(port, other))
            continue;
        WARN("subnet", "sudo sysctl -w net.ipv4.conf.all.arp_ignore=1",
             "%s and %s share a subnet, so a switch may deliver both to one of them, and NCCL "
             "sends on one alone",
             text_of(other, "name"), name);
        break;
    }
}

static bool lacks_jumbo_frames(const json_t *report, const json_t *port)
{
    return usual(report, "mtu", port) + MTU_SLACK < JUMBO_MTU;
}

static bool has_shallow_ring(const json_t *report, const json_t *port)
{
    (void)report;
    return number_of(port, "rx_ring") < DEEP_RX_RING &&
           number_of(port, "rx_ring_max") >= DEEP_RX_RING;
}

static bool holds_frames_back(const json_t *report, const json_t *port)
{
    (void)report;
    return number_of(port, "rx_usecs") > 4 * SHORT_RX_USECS && number_of(port, "rx_frames") != 1;
}

/* The driver takes a new MTU or coalescing only while the lane is down. */
static const struct {
    const char *check;
    bool (*applies)(const json_t *report, const json_t *port);
    const char *trouble;
    const char *command;
} THOR_SETTINGS[] = {
    {"mtu", lacks_jumbo_frames,
     "small frames cost CPU time; where every host and switch allows it, use jumbo frames",
     "ip link set $lane mtu 9000"},
    {"rx-ring", has_shallow_ring, "the RX ring is short, and overflows into TCP stalls of seconds",
     "ethtool -G $lane rx 16384"},
    {"coalescing", holds_frames_back, "interrupt coalescing holds frames back, which stalls NCCL",
     "ethtool -C $lane rx-usecs 8 rx-frames 1"}};

static void diagnose_thor_settings(json_t *report, const json_t *host)
{
    for (size_t i = 0; i < LENGTH(THOR_SETTINGS); i++) {
        char lanes[512] = "";
        char fix[1024];
        size_t index;
        const json_t *port;
        json_array_foreach(json_object_get(host, "interfaces"), index, port)
            if (saved_flag(port, "lane") && port_is_qsfp(port) &&
                THOR_SETTINGS[i].applies(report, port))
                text_append(lanes, sizeof lanes, " %s", shell_word(text_of(port, "name")).text);
        snprintf(fix, sizeof fix,
                 "for lane in%s; do sudo ip link set $lane down; sudo %s; sudo ip link set $lane "
                 "up; done",
                 lanes, THOR_SETTINGS[i].command);
        if (*lanes)
            WARN(THOR_SETTINGS[i].check, fix, "on%s, %s", lanes, THOR_SETTINGS[i].trouble);
    }
}

/* An interrupt that is open to several cores goes to the first. */
static void diagnose_interrupts(json_t *report, const json_t *host)
{
    char fix[2048] = "";
    long core = -1;
    unsigned lanes = 0;
    size_t index;
    const json_t *port;
    json_array_foreach(json_object_get(host, "interfaces"), index, port) {
        const json_t *interrupts = json_object_get(port, "interrupts");
        if (!saved_flag(port, "lane") || json_array_size(interrupts) == 0)
            continue;
        text_append(fix, sizeof fix, "%sfor irq in", lanes++ ? "\n" : "");
        for (size_t i = 0; i < json_array_size(interrupts); i++) {
            long first = strtol(text_of(json_array_get(interrupts, i), "cores"), NULL, 10);
            if (core >= 0 && first != core)
                return;
            core = first;
            text_append(fix, sizeof fix, " %.0f", number_of(json_array_get(interrupts, i), "irq"));
        }
        text_append(fix, sizeof fix,
                    "; do echo %u | sudo tee /proc/irq/$irq/smp_affinity_list; done",
                    lanes % (unsigned)max_u64(saved_count(host, "cores"), 1));
    }
    if (lanes > 1 && number_of(host, "cores") > 1)
        WARN("interrupts", fix, "every lane's interrupts go to core %ld", core);
}

void diagnose_lanes(json_t *report)
{
    for (size_t i = 0; i < host_count(report); i++) {
        const json_t *host = host_at(report, i);
        bool has_stock_speed = false;
        size_t index;
        const json_t *port;
        json_array_foreach(json_object_get(host, "interfaces"), index, port) {
            if (!(saved_flag(port, "carrier") && *text_of(port, "address"))) {
                if (is_missed(report, host, port))
                    diagnose_idle_port(report, i, port);
            } else if (saved_flag(port, "lane")) {
                diagnose_lane(report, host, port);
            }
            has_stock_speed |= port_is_qsfp(port) && number_of(port, "speed_bps") == 1e10;
        }
        diagnose_thor_settings(report, host);
        diagnose_interrupts(report, host);
        if (has_stock_speed)
            findings_add(report, (struct finding){"lane-speed", text_of(host, "host"), NULL, true},
                         "the QSFP lanes run at 10 Gbit/s; 25 Gbit/s needs a reflash");
    }
}
