/* Makes the ranks agree on one finding, by single-decree Paxos carried in the heartbeats.
 *
 * A ballot's number is its round times THORRING_MAX_RANKS, plus the rank that leads it. A rank
 * starts a ballot by promising that number, and the other ranks promise it too. Once a majority has
 * promised, the leader accepts the finding from the highest ballot that any of them has accepted,
 * or else its own finding. The other ranks then accept the leader's finding. When a majority has
 * accepted the same ballot, that finding is the verdict.
 *
 * The lowest live rank starts first. The next rank starts a higher ballot if the first one stalls.
 */
#pragma once

#include "lib/health/monitor_state.h"

/* Takes the protocol one step further. `found` is this rank's own finding, or NULL if it has none.
 * Sets HAS_VERDICT in this rank's heartbeat when the vote is over. */
void ballot_advance(struct monitor *monitor, const struct finding *found);
