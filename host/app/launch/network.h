/* A private network, on which the kernel can cap the lanes of a local job.
 *
 * Each rank has a network namespace, and one more namespace holds the bridges that join them. Each
 * lane has its own bridge and is capped in both directions. Control traffic has a separate bridge
 * with no cap. The machine's real network is not touched, and the namespaces disappear with their
 * processes. */
#pragma once

#include "app/config/job_options.h"
#include "app/launch/script.h"
#include "base/address.h"

/* The glob that matches a rank's lanes on the private network. */
#define NETWORK_LANES "lane*"

struct address_text network_control_address(unsigned rank);

/* Whether this user can make a private network on this machine. */
bool network_is_available(void);
/* Starts the process that holds the bridges. script_stop() ends it. */
thorring_status network_open(struct script *holder, const char *lanes, struct error *error);
/* Appends the words that run the rest of `command` in a new namespace, as `rank` of the network. */
void network_add_join_command(struct command_line *command, pid_t holder,
                              const struct job_options *job, unsigned rank);
