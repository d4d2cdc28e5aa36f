/* Turns the evidence in the heartbeats into a finding. docs/failures.md lists the kinds. */
#pragma once

#include "lib/health/monitor_state.h"

/* Returns false while the evidence shows no failure. */
bool diagnose(const struct monitor *monitor, struct finding *finding);
