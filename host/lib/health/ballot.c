#include "lib/health/ballot.h"

#include "lib/common/log.h"

#include <inttypes.h>

/* A rank lets at most this many lower ranks start a ballot first, which bounds its wait. */
enum { MAX_RANKS_AHEAD = 4 };

static bool is_majority(const struct monitor *monitor, unsigned count)
{
    return 2 * count > monitor->settings->world;
}

static void note_move(struct monitor *monitor)
{
    monitor->ballot_ns = monitor->now_ns;
    monitor->must_send = true;
}

static void accept_finding(struct monitor *monitor, const struct finding *finding)
{
    monitor->own->finding = *finding;
    monitor->own->accepted = monitor->own->promised;
    LOG(DEBUG, monitor->settings, "accepted the finding '%s' in ballot %" PRIu64,
        thorring_failure_name(finding->error.kind), monitor->own->accepted);
    note_move(monitor);
}

/* Promises any higher ballot that another rank has promised, and accepts its finding. */
static void follow(struct monitor *monitor)
{
    struct heartbeat *own = monitor->own;
    FOR_EACH_RANK(rank, monitor) {
        const struct heartbeat *heartbeat = heartbeat_of(monitor, rank);
        if (heartbeat->promised > own->promised) {
            own->promised = heartbeat->promised;
            note_move(monitor);
        }
        if (heartbeat->accepted == own->promised && heartbeat->accepted > own->accepted)
            accept_finding(monitor, &heartbeat->finding);
    }
}

static bool can_vote(const struct monitor *monitor, unsigned rank)
{
    return !is_gone(monitor, rank) && !set_has(&monitor->own->closed, rank) &&
           monitor_silence_ns(monitor, rank) <= monitor->settings->timeout_ns;
}

/* Starts a ballot once the lower ranks have had their turn. The wait grows with each round, so that
 * even on a slow network one ballot finally gets the time to finish. */
static void start_ballot(struct monitor *monitor)
{
    struct heartbeat *own = monitor->own;
    uint64_t round = own->promised / THORRING_MAX_RANKS;
    uint64_t ahead = 0;
    for (unsigned rank = 0; rank < own->rank && ahead < MAX_RANKS_AHEAD; rank++)
        ahead += can_vote(monitor, rank) && monitor_is_fresh(monitor, rank);
    uint64_t wait_ns = 2 * monitor_beat_ns(monitor) * (round ? (ahead + 1) * round : ahead);
    if (monitor->now_ns < max_u64(monitor->suspected_ns, monitor->ballot_ns) + wait_ns)
        return;
    own->promised = (round + 1) * THORRING_MAX_RANKS + own->rank;
    LOG(DEBUG, monitor->settings, "starting ballot %" PRIu64, own->promised);
    note_move(monitor);
}

/* If this rank leads the current ballot and a majority has promised, proposes a finding. */
static void lead(struct monitor *monitor, const struct finding *found)
{
    struct heartbeat *own = monitor->own;
    if (own->promised % THORRING_MAX_RANKS != own->rank || own->accepted == own->promised)
        return;
    unsigned promises = 0;
    uint64_t latest = 0;
    FOR_EACH_RANK(rank, monitor) {
        const struct heartbeat *heartbeat = heartbeat_of(monitor, rank);
        promises += heartbeat->promised == own->promised;
        if (heartbeat->promised == own->promised && heartbeat->accepted > latest) {
            latest = heartbeat->accepted;
            found = &heartbeat->finding;
        }
    }
    if (found && is_majority(monitor, promises))
        accept_finding(monitor, found);
}

/* Ends the vote. The rank withdraws from all ballots, because without a majority its verdict may
 * differ from the finding that it accepted. */
static void conclude(struct monitor *monitor, const struct finding *finding, bool agreed)
{
    struct heartbeat *own = monitor->own;
    own->finding = *finding;
    own->promised = own->accepted = 0;
    own->flags |= HAS_VERDICT | (agreed ? HAS_MAJORITY : 0);
}

/* Ends the vote if a majority has accepted one finding. Returns whether it did. */
static bool learn(struct monitor *monitor)
{
    const struct heartbeat *own = monitor->own;
    unsigned accepting = 0;
    FOR_EACH_RANK(rank, monitor) {
        const struct heartbeat *heartbeat = heartbeat_of(monitor, rank);
        accepting += own->accepted && heartbeat->accepted == own->accepted;
        if (heartbeat->flags & HAS_MAJORITY || is_majority(monitor, accepting)) {
            conclude(monitor, &heartbeat->finding, true);
            return true;
        }
    }
    return false;
}

/* Whether too few ranks are left for a majority, or the vote has taken too long. */
static bool is_hopeless(const struct monitor *monitor)
{
    unsigned voters = 0;
    FOR_EACH_RANK(rank, monitor)
        voters += can_vote(monitor, rank);
    uint64_t longest_ns = SECOND + 4 * monitor_beat_ns(monitor) * MAX_RANKS_AHEAD;
    return !is_majority(monitor, voters) || monitor->now_ns - monitor->suspected_ns > longest_ns;
}

void ballot_advance(struct monitor *monitor, const struct finding *found)
{
    struct heartbeat *own = monitor->own;
    follow(monitor);
    if (learn(monitor))
        return;
    if (found && found->error.kind == THORRING_FAILURE_EXCLUDED) {
        conclude(monitor, found, false);
        return;
    }
    bool wanted = found || own->accepted;
    if (!wanted || !monitor->suspected_ns)
        monitor->suspected_ns = wanted ? monitor->now_ns : 0;
    if (wanted)
        start_ballot(monitor);
    lead(monitor, found);
    if (!learn(monitor) && wanted && is_hopeless(monitor))
        conclude(monitor, own->accepted ? &own->finding : found, false);
}
