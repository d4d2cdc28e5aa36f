/* A private network for a local job: a namespace for each rank, joined by bridges in one more. Each
 * lane is shaped in both directions, and control has a network of its own that is not. Nothing of
 * the machine's own networking changes, and it all ends with the processes. */
#pragma once

#include "app/config/options.h"
#include "app/launch/script.h"
#include "base/address.h"

#define NETWORK_LANES "lane*"

struct address_text network_control_address(unsigned rank);

bool network_is_available(void);
thorring_status network_open(struct script *holder, const struct options *options,
                             struct error *error);
/* For a child process: becomes `program rank --HOW RANK` inside a new namespace on that network. */
_Noreturn void network_enter(pid_t parent, pid_t holder, const struct options *options,
                             unsigned rank, char *program);
