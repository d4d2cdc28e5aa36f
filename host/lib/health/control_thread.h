/* The control thread. It reads and writes the control connections, and drives the monitor. It holds
 * the control lock except while it sleeps in poll() or calls the user's on_verdict. */
#pragma once

#include "lib/health/control_state.h"

void *control_thread_main(void *control);
/* The monitor's `send` function. */
void control_send_heartbeat(void *control, unsigned rank, const struct heartbeat *heartbeat,
                            size_t bytes, bool urgent);
