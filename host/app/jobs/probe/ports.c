/* The kernel is asked, because /sys may show another network namespace. */
#include "app/jobs/probe/probe.h"
#include "app/records/result.h"
#include "base/machine.h"
#include "base/thread.h"
#include "lib/transport/interfaces.h"

#include <fnmatch.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

static bool ask(int fd, const char *name, unsigned long what, struct ifreq *request)
{
    COPY_TEXT(request->ifr_name, name);
    return ioctl(fd, what, request) == 0;
}

static bool ask_driver(int fd, const char *name, void *command)
{
    return ask(fd, name, SIOCETHTOOL, &(struct ifreq){.ifr_data = command});
}

static void add_driver_settings(int fd, const char *name, json_t *port)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    struct ethtool_ringparam ring = {.cmd = ETHTOOL_GRINGPARAM};
    struct ethtool_coalesce coalescing = {.cmd = ETHTOOL_GCOALESCE};
    if (ask_driver(fd, name, &driver))
        json_object_set_new(port, "driver", json_text(driver.driver, sizeof driver.driver));
    if (ask_driver(fd, name, &ring))
        json_object_update_new(port, json_pack("{si si}", "rx_ring", (int)ring.rx_pending,
                                               "rx_ring_max", (int)ring.rx_max_pending));
    if (ask_driver(fd, name, &coalescing))
        json_object_update_new(port,
                               json_pack("{si si}", "rx_usecs", (int)coalescing.rx_coalesce_usecs,
                                         "rx_frames", (int)coalescing.rx_max_coalesced_frames));
}

/* Drivers name their queues' interrupts like "mgbe0_0.vm1" or "eth0-rx-1". The counts date from
 * boot, so the affinity is read instead. */
static void add_interrupts(const char *name, json_t *port)
{
    json_t *interrupts = json_array();
    char *table = strdup(system_text("/proc/interrupts"));
    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        const char *owner = strrchr(line, ' ');
        if (!owner || strncmp(++owner, name, strlen(name)) != 0 ||
            !strchr(".-", owner[strlen(name)]) || strstr(owner, "common"))
            continue;
        long number = strtol(line, NULL, 10);
        const char *cores = system_text("/proc/irq/%ld/effective_affinity_list", number);
        if (!*cores)
            cores = system_text("/proc/irq/%ld/smp_affinity_list", number);
        json_array_append_new(
            interrupts, json_pack("{si so}", "irq", (int)number, "cores", json_text(cores, 64)));
    }
    free(table);
    json_object_set_new(port, "interrupts", interrupts);
}

static bool is_named(const char *lanes, const char *name, const struct interfaces *allowed)
{
    char patterns[1024];
    COPY_TEXT(patterns, lanes);
    bool named = false;
    for (char *rest = patterns, *pattern; (pattern = strsep(&rest, ", "));)
        named |= fnmatch(pattern, name, 0) == 0;
    for (unsigned i = 0; i < allowed->count; i++)
        named |= allowed->list[i].is_lane && strcmp(allowed->list[i].name, name) == 0;
    return named;
}

static in_addr_t address_in(const struct ifreq *request)
{
    struct sockaddr_in address;
    memcpy(&address, &request->ifr_addr, sizeof address);
    return address.sin_addr.s_addr;
}

/* NULL for loopback. */
static json_t *describe(int fd, const char *name, const struct interfaces *running)
{
    struct ifreq flags = {0};
    struct ifreq mtu = {0};
    struct ifreq address = {0};
    struct ifreq netmask = {0};
    if (!ask(fd, name, SIOCGIFFLAGS, &flags) || flags.ifr_flags & IFF_LOOPBACK ||
        !ask(fd, name, SIOCGIFMTU, &mtu))
        return NULL;
    json_t *port = json_pack("{so sb sb si sb}", "name", json_text(name, IF_NAMESIZE), "up",
                             flags.ifr_flags & IFF_UP, "carrier", flags.ifr_flags & IFF_RUNNING,
                             "mtu", mtu.ifr_mtu, "arp_ignore", machine_keeps_arp_apart(name));
    if (ask(fd, name, SIOCGIFADDR, &address) && ask(fd, name, SIOCGIFNETMASK, &netmask))
        json_object_update_new(port, json_pack("{ss si}", "address",
                                               address_text(address_in(&address)).text, "prefix",
                                               __builtin_popcount(address_in(&netmask))));
    const struct interface *interface = interfaces_with_address(running, address_in(&address));
    if (interface && interface->speed_mbps)
        json_object_set_new(port, "speed_bps", json_integer(interface->speed_mbps * 1000000LL));
    add_driver_settings(fd, name, port);
    add_interrupts(name, port);
    return port;
}

json_t *probe_ports(const char *lanes)
{
    struct interfaces running = {0};
    struct error ignored;
    bool has_names = lanes && strcmp(lanes, "auto") != 0;
    interfaces_find(has_names ? lanes : "", &running, &ignored);
    json_t *ports = json_array();
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct if_nameindex *all = if_nameindex();
    for (const struct if_nameindex *at = all; at && at->if_name; at++) {
        json_t *port = describe(fd, at->if_name, &running);
        if (has_names)
            json_object_set_new(port, "named",
                                json_boolean(is_named(lanes, at->if_name, &running)));
        json_array_append_new(ports, port);
    }
    if (all)
        if_freenameindex(all);
    close_fd(&fd);
    return ports;
}
