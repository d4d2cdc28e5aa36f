#include "app/launch/shaper.h"

#include "app/config/shaping.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Each direction of a lane is sent through an ifb device with the cap, which leaves the lane's own
 * queues as they are. A kernel with no ifb can cap only what is sent, and only by replacing a
 * default queue; with one cap for all, that bounds what a ring receives too. The lock is on the
 * network namespace, and lets an earlier job's script finish undoing. What a script that was killed
 * outright has left is removed first. */
static char shape[] = SCRIPT_PATH
    "queue=\"root tbf rate $1bit burst $2 latency 50ms\" alike=$3 undo=:; shift 3\n"
    "trap 'trap \"\" HUP INT TERM; set +e; eval \"$undo\" >/dev/null 2>&1' EXIT\n"
    "trap exit HUP INT TERM; trap '' PIPE\n"
    "exec 9</proc/self/ns/net\n"
    "flock -w 5 9 || { echo another rank or job is shaping this host; exit 1; }\n"
    "divert() {\n"
    "  undo=\"ip link del $3; $undo\"\n"
    "  tc qdisc add dev $3 $queue\n"
    "  if ! tc qdisc show dev $1 | grep -q '^qdisc clsact'; then\n"
    "    tc qdisc add dev $1 clsact; undo=\"tc qdisc del dev $1 clsact; $undo\"\n"
    "  fi\n"
    "  tc filter add dev $1 $2 pref 49999 protocol all u32 match u32 0 0 action mirred egress "
    "redirect dev $3\n"
    "  undo=\"tc filter del dev $1 $2 pref 49999; $undo\"\n"
    "}\n"
    "count=0\n"
    "for lane; do\n"
    "  count=$((count + 1))\n"
    "  for side in ingress egress; do\n"
    "    tc filter del dev $lane $side pref 49999 2>/dev/null || true\n"
    "    ip link del thorring$count${side%\"${side#?}\"} 2>/dev/null || true\n"
    "  done\n"
    "  if ip link add name thorring${count}i up type ifb; then\n"
    "    divert $lane ingress thorring${count}i\n"
    "    ip link add name thorring${count}e up type ifb\n"
    "    divert $lane egress thorring${count}e\n"
    "  elif [ $alike = 1 ] && tc qdisc show dev $lane root | grep -q '^qdisc [a-z_]* 0:'; then\n"
    "    tc qdisc add dev $lane $queue; undo=\"tc qdisc del dev $lane root; $undo\"\n"
    "  else\n"
    "    echo with no ifb module, every rank needs the same rate and $lane its default queue; exit "
    "1\n"
    "  fi\n"
    "done\n"
    "echo ready; read -r nothing";

static bool is_plain_name(const char *name)
{
    return strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") ==
           strlen(name);
}

thorring_status shaper_start(struct script *shaper, const thorring_comm *comm, uint64_t bps,
                             bool all_alike, struct error *error)
{
    char rate[24];
    char burst[24];
    snprintf(rate, sizeof rate, "%" PRIu64, bps);
    snprintf(burst, sizeof burst, "%" PRIu64, shaping_burst_bytes(bps));
    char *argv[THORRING_MAX_LANES + 12] = {
        "sudo", "-n", "sh", "-ec", shape, "sh", rate, burst, all_alike ? "1" : "0"};
    unsigned count = 9;
    const thorring_lane *lane;
    for (int i = 0; (lane = thorring_comm_lane(comm, i)); i++) {
        if (!lane->chosen && !lane->receives)
            continue;
        if (strcmp(lane->name, "lo") == 0 || strstr(lane->name, "127.") == lane->name ||
            !is_plain_name(lane->name))
            return FAIL(error, THORRING_UNAVAILABLE,
                        "the link rate cannot be enforced on lane %s; for ranks that share a host, "
                        "use -n or --shaping pacing",
                        lane->name);
        argv[count++] = (char *)lane->name;
    }
    if (script_start(shaper, geteuid() == 0 ? argv + 2 : argv, error) != THORRING_OK)
        return FAIL(error, THORRING_UNAVAILABLE,
                    "the link rate cannot be enforced with sudo and tc: %s", error->message);
    return THORRING_OK;
}
