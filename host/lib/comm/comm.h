/* Creates and destroys a communicator. */
#pragma once

#include "lib/comm/state.h"

/* `parent` is the failed communicator's membership in a shrink, and NULL for a new job. A failure
 * is also stored as this thread's last error. */
thorring_status comm_make(const struct settings *settings, const struct membership *parent,
                          thorring_comm **made, struct error *error);
