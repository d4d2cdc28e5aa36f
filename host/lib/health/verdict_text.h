/* Findings in words: what happened, who waited for whom, and what to try. */
#pragma once

#include "lib/health/monitor_state.h"

/* Gives a finding, whose kind and culprits are known, its status and its message. */
void word_finding(const struct monitor *monitor, struct finding *finding);
/* `alike` ranks made the same call as `usual`. */
void word_mismatch(const struct monitor *monitor, unsigned odd, unsigned usual, unsigned alike,
                   struct finding *finding);
/* Turns a finding that this rank was lost into its own account of that. */
void word_exclusion(const struct monitor *monitor, struct finding *finding);
