#include "app/analysis/step_time.h"

#include "base/error.h"
#include "base/job.h"

#include <math.h>

/* Below this, a delay is the scheduler's noise. */
#define LATE_S 0.05
#define EFFICIENT 0.85

enum { FEWEST_LOOKS = 10 };

struct link_rates {
    unsigned lanes;
    uint64_t lane_speed_bps; /* the slowest lane's; 0 if unknown */
    uint64_t cap_bps;
    uint64_t total_bps;    /* at the cap, or with none at the lanes' speed */
    uint64_t physical_bps; /* 0 if unknown */
    uint64_t usable_bps;   /* on the lanes that the engine really used */
};

static uint64_t least_known(uint64_t a, uint64_t b)
{
    return a && b ? min_u64(a, b) : a + b;
}

static bool follows_ring(const struct result *result)
{
    return engine_is_nccl(result->engine) || result->method.engine == THORRING_ENGINE_RING;
}

static struct link_rates rates_of(const struct result *result, unsigned rank)
{
    const struct rank_record *record = &result->ranks[rank];
    struct link_rates link = {
        .cap_bps = least_known(
            record->link_rate_bps,
            follows_ring(result) ? result->ranks[right_of(rank, result->world)].link_rate_bps : 0)};
    bool known = true;
    for (unsigned i = 0; i < min_u64(record->lane_count, LENGTH(record->lanes)); i++) {
        if (!record->lanes[i].chosen)
            continue;
        link.lanes++;
        if (record->lanes[i].sent_bytes > result->bytes / 100)
            link.usable_bps += least_known(link.cap_bps, record->lanes[i].speed_bps);
        link.lane_speed_bps = least_known(link.lane_speed_bps, record->lanes[i].speed_bps);
        link.physical_bps += record->lanes[i].speed_bps;
        known &= record->lanes[i].speed_bps > 0;
    }
    link.physical_bps = known ? link.physical_bps : 0;
    link.total_bps = link.cap_bps ? link.cap_bps * link.lanes : link.physical_bps;
    return link;
}

/* The share of the steps for which data queued for a rank's link; negative if they were too short
 * to tell. A rank that came late was looked at less, and that time counts as idle. */
static double busy_share(const struct result *result, unsigned rank)
{
    uint64_t looks = 0;
    for (unsigned other = 0; other < result->world; other++)
        looks = max_u64(looks, result->ranks[other].link_looks);
    return looks < FEWEST_LOOKS || result->world == 1
               ? -1
               : (double)result->ranks[rank].link_busy_looks / (double)looks;
}

/* Every link of a ring carries the same bytes in the same time, but only the slowest always has
 * more waiting. A slow host makes two links slow, and the one out of it is named. */
static int find_slow_link(const struct result *result)
{
    double shares[THORRING_MAX_RANKS];
    if (!follows_ring(result))
        return -1;
    for (unsigned rank = 0; rank < result->world; rank++)
        shares[rank] = busy_share(result, rank);
    sort_ascending(shares, result->world);
    double least = fmax(0.6, shares[(result->world - 1) / 2] / 0.55);
    int slow = -1;
    for (unsigned rank = 0; rank < result->world; rank++) {
        if (busy_share(result, rank) < least)
            continue;
        if (busy_share(result, left_of(rank, result->world)) >= least)
            return (int)rank;
        slow = slow < 0 || busy_share(result, rank) > busy_share(result, (unsigned)slow) ? (int)rank
                                                                                         : slow;
    }
    return slow;
}

static int find_late_rank(const struct result *result)
{
    unsigned latest = 0;
    for (unsigned rank = 1; rank < result->world; rank++)
        latest = result->ranks[rank].late_s > result->ranks[latest].late_s ? rank : latest;
    return result->ranks[latest].late_s > LATE_S ? (int)latest : -1;
}

static json_t *if_known(uint64_t value)
{
    return value ? json_integer((json_int_t)value) : json_null();
}

/* Copying and adding overlap the wire, which gets the time that is left. */
static void add_to_rank(const struct result *result, unsigned rank, double median_s, json_t *json)
{
    const struct rank_record *record = &result->ranks[rank];
    const double steps = (double)result->steps;
    const bool ours = !engine_is_nccl(result->engine);
    double busy = busy_share(result, rank);
    double wire_s =
        fmax(record->in_calls_s - record->waiting_s - record->copy_s - record->add_s, 0);
    double sent_bytes = json_number_value(json_object_get(json, "sent_bytes"));
    json_object_update_new(
        json, json_pack("{so sf so? sf s{sf sf so? so?} sf so}", "link_rate_bps",
                        if_known(record->link_rate_bps), "sent_bps",
                        median_s > 0 ? 8 * sent_bytes / median_s : 0, "link_busy",
                        busy < 0 ? NULL : json_real(busy), "late_s", record->late_s, "time",
                        "waiting_s", record->waiting_s / steps, "wire_s", wire_s / steps, "copy_s",
                        ours ? json_real(record->copy_s / steps) : NULL, "add_s",
                        ours ? json_real(record->add_s / steps) : NULL, "clock_offset_s",
                        (double)(int64_t)(record->utc_ns - result->ranks[0].utc_ns) / 1e9,
                        "timeline", timeline_to_json(&record->timeline)));
}

void analysis_add(const struct result *result, double median_s, json_t *json)
{
    struct link_rates slowest = rates_of(result, 0);
    const double bits = 16.0 * (result->world - 1) / result->world * (double)result->bytes;
    double wire_s = 0; /* that the busiest rank needs for what it sends */
    bool unreachable = false;
    double busiest = -1;
    for (unsigned rank = 0; rank < result->world; rank++) {
        struct link_rates link = rates_of(result, rank);
        if (link.total_bps && (!slowest.total_bps || link.total_bps < slowest.total_bps))
            slowest = link;
        json_t *own = json_array_get(json_object_get(json, "ranks"), rank);
        double sent_bits = engine_is_nccl(result->engine)
                               ? bits
                               : 8 * json_number_value(json_object_get(own, "sent_bytes"));
        wire_s = fmax(wire_s, link.usable_bps ? sent_bits / (double)link.usable_bps : 0);
        unreachable |= link.lane_speed_bps && link.cap_bps > link.lane_speed_bps;
        busiest = fmax(busiest, busy_share(result, rank));
        add_to_rank(result, rank, median_s, own);
    }
    bool has_ideal = slowest.total_bps && bits > 0 && median_s > 0;
    double ideal_s = has_ideal ? bits / (double)slowest.total_bps : 0;
    int slow = result->world > 1 ? find_slow_link(result) : -1;
    int late = find_late_rank(result);
    /* With no cap, the network may be slower than its lanes, and then shows as a queue. */
    bool fills_links =
        (wire_s > 0 && wire_s >= EFFICIENT * median_s) || (!slowest.cap_bps && busiest >= 0.75);
    json_object_update_new(
        json,
        json_pack("{si so so so? so? sb sb so? so?}", "lane_count", (int)slowest.lanes,
                  "lane_speed_bps", if_known(slowest.lane_speed_bps), "total_rate_bps",
                  if_known(slowest.total_bps), "ideal_s", has_ideal ? json_real(ideal_s) : NULL,
                  "efficiency", has_ideal ? json_real(ideal_s / median_s) : NULL, "unreachable",
                  unreachable, "host_limited", !fills_links && slow < 0 && late < 0, "slow_link",
                  slow < 0 ? NULL
                           : json_pack("[ii]", slow, (int)right_of((unsigned)slow, result->world)),
                  "late_rank", late < 0 ? NULL : json_integer(late)));
}
