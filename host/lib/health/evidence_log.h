/* Logs a verdict, and the evidence from which it was drawn. */
#pragma once

#include "lib/health/monitor_state.h"

/* The verdict is a warning. At the info level, every rank's last heartbeat follows it. */
void log_verdict(const struct monitor *monitor, const thorring_verdict *verdict);
