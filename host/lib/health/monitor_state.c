#include "lib/health/monitor_state.h"

uint64_t monitor_beat_ns(const struct monitor *monitor)
{
    return max_u64(min_u64(monitor->settings->timeout_ns / 20, 50 * MS), 100 * US);
}

uint64_t monitor_silence_ns(const struct monitor *monitor, unsigned rank)
{
    const struct watched_rank *watched = &monitor->ranks[rank];
    return rank == monitor->own->rank
               ? 0
               : monitor->now_ns - max_u64(watched->said_ns, watched->direct_ns);
}

bool monitor_is_fresh(const struct monitor *monitor, unsigned rank)
{
    uint64_t said_ns = monitor->ranks[rank].said_ns;
    return rank == monitor->own->rank ||
           (said_ns && monitor->now_ns - said_ns <= monitor->settings->timeout_ns / 3);
}

uint64_t monitor_patience_ns(const struct monitor *monitor, uint64_t call)
{
    const struct settings *settings = monitor->settings;
    return call <= 1 ? settings->join_timeout_ns + 2 * SECOND : settings->timeout_ns;
}
