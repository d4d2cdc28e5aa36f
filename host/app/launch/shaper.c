#include "app/launch/shaper.h"

#include "app/config/shaping.h"
#include "scripts/shape_lanes.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* The name goes to a script that runs as root, so it may hold only harmless characters. */
static bool can_shape(const char *lane)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    bool is_loopback = strcmp(lane, "lo") == 0 || strstr(lane, "127.") == lane;
    return !is_loopback && strspn(lane, allowed) == strlen(lane);
}

thorring_status shaper_start(struct script *shaper, const thorring_comm *comm, uint64_t bps,
                             bool same_on_all_ranks, struct error *error)
{
    struct command_line command = {0};
    if (geteuid() != 0)
        COMMAND_ADD(&command, "sudo", "-n");
    command_add_script(&command, SHAPE_LANES_SCRIPT);
    command_add_format(&command, "%" PRIu64, bps);
    command_add_format(&command, "%" PRIu64, shaping_burst_bytes(bps));
    COMMAND_ADD(&command, same_on_all_ranks ? "same" : "different");
    const thorring_lane *lane;
    for (int i = 0; (lane = thorring_comm_lane(comm, i)); i++) {
        if (!lane->chosen && !lane->receives)
            continue;
        if (!can_shape(lane->name))
            return FAIL(error, THORRING_UNAVAILABLE,
                        "the link rate cannot be enforced on lane %s; for ranks that share a host, "
                        "use -n or --shaping pacing",
                        lane->name);
        COMMAND_ADD(&command, lane->name);
    }
    if (script_start(shaper, command.argv, error) != THORRING_OK)
        return FAIL(error, THORRING_UNAVAILABLE,
                    "the link rate cannot be enforced with sudo and tc: %s", error->message);
    return THORRING_OK;
}
