#include "app/launch/network.h"

#include "scripts/network_join.h"
#include "scripts/network_switch.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Subnet n is 10.n.0.0/16, on the bridge "switch<n>". Lane k is subnet k + 1. */
enum { CONTROL_SUBNET = 0 };
/* Keeps the last byte of every address away from 0 and 255. */
enum { RANKS_PER_BLOCK = 250 };

static struct address_text address_of(unsigned subnet, unsigned rank)
{
    return address_text(htonl(10U << 24 | subnet << 16 | rank / RANKS_PER_BLOCK << 8 |
                              (rank % RANKS_PER_BLOCK + 1)));
}

struct address_text network_control_address(unsigned rank)
{
    return address_of(CONTROL_SUBNET, rank);
}

static unsigned count_lanes(const char *list)
{
    unsigned lanes = 1;
    for (const char *at = list; at && *at; at++)
        lanes += *at == ',';
    return lanes;
}

static thorring_status start_switches(struct script *holder, unsigned lanes, struct error *error)
{
    struct command_line command = {0};
    COMMAND_ADD(&command, "unshare", "--net");
    if (geteuid() != 0)
        COMMAND_ADD(&command, "--user", "--map-root-user");
    command_add_script(&command, NETWORK_SWITCH_SCRIPT);
    for (unsigned subnet = 0; subnet <= lanes; subnet++)
        command_add_format(&command, "switch%u", subnet);
    return script_start(holder, command.argv, error);
}

bool network_is_available(void)
{
    struct script holder;
    struct error ignored;
    if (start_switches(&holder, 0, &ignored) != THORRING_OK)
        return false;
    script_stop(&holder);
    return true;
}

thorring_status network_open(struct script *holder, const char *lanes, struct error *error)
{
    if (lanes && strcmp(lanes, "auto") != 0 && strcmp(lanes, "lo") != 0 && !strstr(lanes, "127."))
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "unknown lane '%s': a local job with --link-rate makes its own lanes, so give "
                    "--lanes a number",
                    lanes);
    if (count_lanes(lanes) > THORRING_MAX_LANES)
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "--lanes names more than the limit of %d lanes", THORRING_MAX_LANES);
    if (start_switches(holder, count_lanes(lanes), error) != THORRING_OK)
        return FAIL(error, THORRING_UNAVAILABLE, "cannot make a private network: %s",
                    error->message);
    return THORRING_OK;
}

/* Appends the five arguments that describe a cable to network_join.sh. */
static void add_cable(struct command_line *command, unsigned subnet, unsigned rank, uint64_t bps)
{
    if (subnet == CONTROL_SUBNET)
        COMMAND_ADD(command, "control");
    else
        command_add_format(command, "lane%u", subnet - 1);
    command_add_format(command, "%s/16", address_of(subnet, rank).text);
    command_add_format(command, "port%u-%u", rank, subnet);
    command_add_format(command, "switch%u", subnet);
    command_add_format(command, "%" PRIu64, bps);
}

void network_add_join_command(struct command_line *command, pid_t holder,
                              const struct job_options *job, unsigned rank)
{
    const uint64_t bps = shaping_rate_of(&job->caps, rank);
    if (geteuid() != 0) {
        COMMAND_ADD(command, "nsenter", "--user", "--preserve-credentials");
        command_add_format(command, "--target=%d", holder);
    }
    COMMAND_ADD(command, "unshare", "--net");
    command_add_script(command, NETWORK_JOIN_SCRIPT);
    command_add_format(command, "%d", holder);
    command_add_format(command, "%" PRIu64, shaping_burst_bytes(bps));
    add_cable(command, CONTROL_SUBNET, rank, 0);
    for (unsigned subnet = 1; subnet <= count_lanes(job->config.lanes); subnet++)
        add_cable(command, subnet, rank, bps);
    COMMAND_ADD(command, "--");
}
