#include "lib/engine/pipeline/tuner.h"

#include "base/sort.h"

#include <math.h>

/* Up to this size the cost per message dominates, and the star sends the fewest. */
#define FEW_MESSAGES_BYTES (32 * KIB)
/* Up to this size latency dominates, and the direct engine takes only two hops. */
#define FEW_HOPS_BYTES MIB
/* Smaller calls are not measured: their times are noisy, and exchanging the readings would slow
 * them noticeably. */
#define MIN_MEASURED_BYTES (4 * MIB)
/* Links are judged over at least this long, because the kernel counts a socket's busy time in ticks
 * of up to 10 ms. */
#define WATCH_NS (100 * MS)
/* Shares are made uneven only if some host's links are busy for this fraction of the time. */
#define SATURATED 0.7
/* New shares are adopted only if they are predicted to cut the time to this fraction. */
#define WORTHWHILE 0.95
/* A link that is busy for this fraction of the time is the ring's bottleneck. */
#define BOTTLENECK 0.9
/* Rates or busy times that differ by less than this factor count as equal, to ignore noise. */
#define SIGNIFICANT_RATIO 1.4

/* The shares add up to WHOLE. The slower of compression and none is tried again at least every
 * LONGEST_BETWEEN_TRIALS calls. */
enum { WHOLE = 1 << 14, LONGEST_BETWEEN_TRIALS = 256 };

static const uint16_t STAR_SHARES[THORRING_MAX_RANKS] = {WHOLE};

static uint64_t bytes_of(const struct signature *call)
{
    return call->count * thorring_dtype_bytes(call->dtype);
}

static unsigned size_class(const struct signature *call)
{
    return (unsigned)min_u64((63 - __builtin_clzll(bytes_of(call) / MIN_MEASURED_BYTES)) / 2,
                             SIZE_CLASSES - 1);
}

double share_of(const struct method *method, unsigned world, unsigned rank)
{
    return method->shares ? (double)schedule_share(WHOLE, world, method->shares, rank).count / WHOLE
                          : 1.0 / world;
}

static thorring_engine choose_engine(const struct tuner *tuner, uint64_t bytes, const char **reason)
{
    if (tuner->cabling == CABLING_RING) {
        *reason = "the fastest lanes join only neighbours, or the ranks are too many to join all";
        return THORRING_ENGINE_RING;
    }
    if (bytes <= FEW_MESSAGES_BYTES && tuner->settings->world > 2) {
        *reason = "a small buffer takes the fewest messages through rank 0";
        return THORRING_ENGINE_STAR;
    }
    *reason = bytes <= FEW_HOPS_BYTES          ? "a buffer of this size gains from taking two hops"
              : tuner->cabling == CABLING_MESH ? "on a mesh, a ring would leave lanes idle"
              : tuner->has_left_ring           ? "one link was measured to hold the ring up"
                                               : NULL;
    if (*reason)
        return THORRING_ENGINE_DIRECT;
    *reason = "the peers share their lanes, and no link was measured to be slow";
    return THORRING_ENGINE_RING;
}

/* Tries both with and without compression, then uses the faster. The slower is tried again at
 * growing intervals. */
static bool should_pack(const struct compression_times *times)
{
    const double *pace = times->ns_per_byte;
    if (pace[0] == 0 || pace[1] == 0)
        return pace[1] == 0;
    const uint64_t calls = times->calls;
    const bool is_trial =
        calls >= 8 && ((calls & (calls - 1)) == 0 || calls % LONGEST_BETWEEN_TRIALS == 0);
    return (pace[1] < pace[0]) != is_trial;
}

struct method tuner_choose(const struct tuner *tuner, const struct signature *call,
                           const char **reason)
{
    const struct settings *settings = tuner->settings;
    const uint64_t bytes = bytes_of(call);
    const bool reduces = call->kind == CALL_ALL_REDUCE && settings->world > 1;
    struct method method = {reduces ? settings->engine : THORRING_ENGINE_RING};
    *reason = NULL;
    if (method.engine == THORRING_ENGINE_AUTO)
        method.engine = choose_engine(tuner, bytes, reason);
    if (method.engine == THORRING_ENGINE_STAR)
        method.shares = STAR_SHARES;
    if (method.engine == THORRING_ENGINE_DIRECT && tuner->is_uneven && bytes > 0)
        method.shares = tuner->shares;
    method.packs = bytes / TILE_BYTES < MAX_PARKED_TILES && settings->world > 1 &&
                   (settings->compress == THORRING_COMPRESS_AUTO
                        ? reduces && bytes >= MIN_MEASURED_BYTES &&
                              should_pack(&tuner->compression[call->dtype][size_class(call)])
                        : settings->compress == THORRING_COMPRESS_ON);
    return method;
}

static bool watches_links(const struct tuner *tuner)
{
    return tuner->cabling != CABLING_RING && tuner->settings->world > 2 &&
           tuner->settings->engine != THORRING_ENGINE_STAR;
}

bool tuner_wants_readings(const struct tuner *tuner, const struct signature *call)
{
    return call->kind == CALL_ALL_REDUCE && bytes_of(call) >= MIN_MEASURED_BYTES &&
           tuner->settings->world > 1 &&
           (tuner->settings->compress == THORRING_COMPRESS_AUTO || watches_links(tuner));
}

static double busy_share(const struct tuner *tuner, const uint32_t *readings, unsigned from,
                         unsigned to)
{
    const double busy_ns = 1e3 * readings[from * (1 + tuner->settings->world) + 1 + to];
    return fmin(fmax(busy_ns / (double)tuner->watched_ns, 0.01), 1);
}

/* A slow host keeps its two ring links busy, while the other links have time to spare. */
static bool ring_is_held_up(const struct tuner *tuner, const uint32_t *readings)
{
    const unsigned world = tuner->settings->world;
    double most = 0;
    unsigned busy = 0;
    for (unsigned rank = 0; rank < world; rank++)
        most = fmax(most, busy_share(tuner, readings, rank, right_of(rank, world)));
    for (unsigned rank = 0; rank < world; rank++)
        busy += SIGNIFICANT_RATIO * busy_share(tuner, readings, rank, right_of(rank, world)) > most;
    return most >= BOTTLENECK && busy <= max_u64(2, world / 2);
}

/* Returns how much a host with this share sends (and receives), in multiples of the buffer's
 * size. */
static double load_at(double share, unsigned world)
{
    return 1 + (world - 2) * share;
}

/* Returns how busy a host is. All links of a slow host are busy, but another host has only one busy
 * link, so the median link is used, in the busier direction. */
static double utilisation(const struct tuner *tuner, const struct method *method,
                          const uint32_t *readings, unsigned host)
{
    double sending[THORRING_MAX_RANKS];
    double receiving[THORRING_MAX_RANKS];
    size_t links = 0;
    for (unsigned peer = 0; peer < tuner->settings->world; peer++) {
        if (peer == host || (method->shares && method->shares[host] + method->shares[peer] == 0))
            continue;
        sending[links] = busy_share(tuner, readings, host, peer);
        receiving[links++] = busy_share(tuner, readings, peer, host);
    }
    sort_ascending(sending, links);
    sort_ascending(receiving, links);
    return links ? fmax(sending[(links - 1) / 2], receiving[(links - 1) / 2]) : 1;
}

/* Estimates each host's rate, in buffers per call. The rate of a fast host is only roughly known,
 * so all are capped at the second best rate, which is returned. */
static double measure_rates(const struct tuner *tuner, const struct method *method,
                            const uint32_t *readings, double *rates, double *busiest)
{
    const unsigned world = tuner->settings->world;
    double best = 0;
    double second = 0;
    for (unsigned host = 0; host < world; host++) {
        double busy = utilisation(tuner, method, readings, host);
        *busiest = fmax(*busiest, busy);
        rates[host] = load_at(share_of(method, world, host), world) / busy;
        second = fmax(second, fmin(best, rates[host]));
        best = fmax(best, rates[host]);
    }
    for (unsigned host = 0; host < world; host++)
        rates[host] = SIGNIFICANT_RATIO * rates[host] > second ? second : rates[host];
    return second;
}

static double fill_shares(const double *rates, unsigned world, double time, double *shares)
{
    double total = 0;
    for (unsigned host = 0; host < world; host++)
        total += shares[host] = fmax((time * rates[host] - 1) / (world - 2), 0);
    return total;
}

/* Finds the shares with which the slowest host finishes soonest, by bisection on that time. Returns
 * whether the shares have changed. */
static bool balance(struct tuner *tuner, const struct method *method, const uint32_t *readings)
{
    const unsigned world = tuner->settings->world;
    double rates[THORRING_MAX_RANKS];
    double shares[THORRING_MAX_RANKS];
    double busiest = 0;
    const double top = measure_rates(tuner, method, readings, rates, &busiest);
    double early = 0;
    double late = load_at(1, world) / top;
    for (unsigned round = 0; round < 30; round++)
        *(fill_shares(rates, world, (early + late) / 2, shares) < 1 ? &early : &late) =
            (early + late) / 2;
    fill_shares(rates, world, late, shares);
    bool is_uneven = false;
    double predicted = 0;
    for (unsigned host = 0; host < world; host++) {
        is_uneven |= rates[host] < top;
        predicted = fmax(predicted, load_at(shares[host], world) / rates[host]);
    }
    if (is_uneven ? busiest < SATURATED || predicted > WORTHWHILE * busiest : !tuner->is_uneven)
        return false;
    tuner->is_uneven = is_uneven;
    for (unsigned host = 0; host < world; host++)
        tuner->shares[host] = (uint16_t)lround(shares[host] * WHOLE);
    return true;
}

/* The rank that entered last waited for nobody, so the shortest time is the call's true
 * duration. */
bool tuner_learn(struct tuner *tuner, const struct signature *call, const struct method *method,
                 const uint32_t *readings)
{
    const unsigned world = tuner->settings->world;
    uint64_t call_ns = UINT64_MAX;
    for (size_t rank = 0; rank < world; rank++)
        call_ns = min_u64(call_ns, max_u64(readings[rank * (1 + world)], 1) * US);
    struct compression_times *times = &tuner->compression[call->dtype][size_class(call)];
    double *pace = &times->ns_per_byte[method->packs];
    const double measured = (double)call_ns / (double)bytes_of(call);
    /* Noise can only slow a call down, so a faster time is taken at once, and a slower one
     * averaged. */
    *pace = *pace == 0 || measured < *pace ? measured : (3 * *pace + measured) / 4;
    times->calls++;

    if (watches_links(tuner) && (tuner->watched_ns += call_ns) < WATCH_NS)
        return false;
    bool changed = false;
    if (watches_links(tuner) && method->engine == THORRING_ENGINE_RING)
        changed = tuner->has_left_ring = ring_is_held_up(tuner, readings);
    else if (watches_links(tuner))
        changed = balance(tuner, method, readings);
    if (changed)
        memset(tuner->compression, 0, sizeof tuner->compression);
    tuner->watched_ns = 0;
    return true;
}
