#include "app/launch/network.h"

#include "app/config/shaping.h"
#include "app/launch/process.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static char make_switch[] =
    SCRIPT_PATH "for net in $(seq 0 \"$1\"); do ip link add name switch$net up type bridge; done\n"
                "ip link add name probe type veth\n"
                "tc qdisc add dev probe root tbf rate 1gbit burst 256k latency 50ms\n"
                "echo ready; exec cat";

/* Network 0 is for control. The kernel may take a moment to notice a new cable. */
static char plug_in[] =
    SCRIPT_PATH "holder=$1 lanes=$2 rank=$3 rate=$4 burst=$5; shift 5\n"
                "outside() { nsenter -t $holder -n \"$@\"; }\n"
                "ip link set lo up\n"
                "for net in $(seq 0 $lanes); do\n"
                "  port=port$rank-$net name=lane$((net - 1))\n"
                "  [ $net != 0 ] || name=control\n"
                "  ip link add name $name up type veth peer name $port netns $holder\n"
                "  ip address add 10.$net.$((rank / 250)).$((rank % 250 + 1))/16 dev $name\n"
                "  outside ip link set $port master switch$net up\n"
                "  [ $net != 0 ] && [ $rate != 0 ] || continue\n"
                "  queue=\"root tbf rate ${rate}bit burst $burst latency 50ms\"\n"
                "  tc qdisc add dev $name $queue\n"
                "  outside tc qdisc add dev $port $queue\n"
                "done\n"
                "while { ip -br link; outside ip -br link | grep \"^port$rank-\"; } | grep @ | "
                "grep -qv ' UP '\n"
                "do sleep 0.02; done\n"
                "exec \"$@\"";

struct address_text network_control_address(unsigned rank)
{
    return address_text(htonl(10U << 24 | rank / 250 << 8 | (rank % 250 + 1)));
}

static unsigned count_lanes(const struct options *options)
{
    unsigned lanes = 1;
    for (const char *at = options->config.lanes; at && *at; at++)
        lanes += *at == ',';
    return lanes;
}

static thorring_status hold(struct script *holder, unsigned lanes, struct error *error)
{
    char number[16];
    snprintf(number, sizeof number, "%u", lanes);
    char *argv[] = {
        "unshare", geteuid() == 0 ? "-n" : "-Urn", "sh", "-ec", make_switch, "sh", number, NULL};
    return script_start(holder, argv, error);
}

bool network_is_available(void)
{
    struct script holder;
    struct error ignored;
    if (hold(&holder, 0, &ignored) != THORRING_OK)
        return false;
    script_stop(&holder);
    return true;
}

thorring_status network_open(struct script *holder, const struct options *options,
                             struct error *error)
{
    const char *lanes = options->config.lanes;
    if (lanes && strcmp(lanes, "auto") != 0 && strcmp(lanes, "lo") != 0 && !strstr(lanes, "127."))
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "unknown lane '%s': a shaped local job makes its own, so give their number",
                    lanes);
    if (hold(holder, count_lanes(options), error) != THORRING_OK)
        return FAIL(error, THORRING_UNAVAILABLE, "cannot make a private network: %s",
                    error->message);
    return THORRING_OK;
}

void network_enter(pid_t parent, pid_t holder, const struct options *options, unsigned rank,
                   char *program)
{
    uint64_t bps = shaping_rate_of(options, rank);
    const uint64_t values[] = {(uint64_t)holder, count_lanes(options), rank, bps,
                               shaping_burst_bytes(bps)};
    char text[LENGTH(values)][24];
    for (size_t i = 0; i < LENGTH(values); i++)
        snprintf(text[i], sizeof text[i], "%" PRIu64, values[i]);
    char *argv[] = {"nsenter",
                    "-t",
                    text[0],
                    "-U",
                    "--preserve-credentials",
                    "unshare",
                    "-n",
                    "sh",
                    "-ec",
                    plug_in,
                    "sh",
                    text[0],
                    text[1],
                    text[2],
                    text[3],
                    text[4],
                    program,
                    "rank",
                    process_role(options, false),
                    text[2],
                    NULL};
    become_child(options->nsys ? 0 : parent, geteuid() == 0 ? argv + 5 : argv);
}
