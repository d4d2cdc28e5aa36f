/* Writes the message of a finding: what happened, who waited for whom, and what to try. */
#pragma once

#include "lib/health/monitor_state.h"

/* Gives a finding, whose kind and culprits are known, its status and its message. */
void describe_finding(const struct monitor *monitor, struct finding *finding);
/* Describes how rank `odd` differs from rank `usual`, whose call `alike` ranks made. */
void describe_mismatch(const struct monitor *monitor, unsigned odd, unsigned usual, unsigned alike,
                       struct finding *finding);
/* Replaces a finding that blames this rank with one that says that it was excluded. */
void describe_exclusion(const struct monitor *monitor, struct finding *finding);
