#include "app/launch/cabling.h"

#include "app/io/console.h"
#include "app/records/report.h"
#include "lib/transport/pairing.h"

#include <string.h>

struct search {
    unsigned count;
    uint64_t merits[THORRING_MAX_RANKS][THORRING_MAX_RANKS];
    uint64_t steps_left;
};

json_t *cabling_describe(void)
{
    struct interfaces ours = {0};
    struct error ignored;
    interfaces_find("", &ours, &ignored);
    json_t *list = json_array();
    for (const struct interface *at = ours.list; at < ours.list + ours.count; at++)
        json_array_append_new(list, json_pack("[III]", (json_int_t)at->address,
                                              (json_int_t)at->netmask, (json_int_t)at->speed_mbps));
    return list;
}

void cabling_read(const json_t *hello, struct nameplate *plate)
{
    const json_t *list = json_object_get(hello, "interfaces");
    COPY_TEXT(plate->machine, text_of(hello, "machine"));
    plate->interfaces.count = (uint32_t)min_u64(json_array_size(list), MAX_INTERFACES);
    for (unsigned i = 0; i < plate->interfaces.count; i++) {
        json_int_t values[3] = {0};
        json_unpack(json_array_get(list, i), "[III]", &values[0], &values[1], &values[2]);
        struct interface *interface = &plate->interfaces.list[i];
        *interface = (struct interface){"", (in_addr_t)values[0], (in_addr_t)values[1],
                                        (uint32_t)values[2], true};
        snprintf(interface->name, sizeof interface->name, "%u", i);
    }
}

/* The speed of the lanes that `--lanes auto` would take, and above 0 if there are any. */
static uint64_t merit_of(const struct nameplate *from, const struct nameplate *to)
{
    if (strcmp(from->machine, to->machine) == 0)
        return UINT64_MAX;
    struct pairing pairings[MAX_INTERFACES];
    unsigned count = pair_across_hosts(&from->interfaces, &to->interfaces, NULL, pairings);
    uint64_t fastest = 0;
    uint64_t total = 0;
    for (unsigned i = 0; i < count; i++)
        fastest = max_u64(fastest, pairings[i].speed_mbps);
    for (unsigned i = 0; i < count; i++)
        total += pairings[i].speed_mbps == fastest ? fastest + 1 : 0;
    return total;
}

static uint64_t merit_after(const struct search *search, const unsigned *order, unsigned place)
{
    return search->merits[order[place]][order[(place + 1) % search->count]];
}

static unsigned weakest_place(const struct search *search, const unsigned *order)
{
    unsigned weakest = 0;
    for (unsigned place = 1; place < search->count; place++)
        if (merit_after(search, order, place) < merit_after(search, order, weakest))
            weakest = place;
    return weakest;
}

/* Looks, by backtracking, for a ring from host 0 whose every link is better than `floor`. */
static bool find_ring(struct search *search, uint64_t floor, unsigned *order)
{
    bool taken[THORRING_MAX_RANKS] = {true};
    order[0] = order[1] = 0;
    for (unsigned place = 1; place > 0 && search->steps_left > 0; search->steps_left--) {
        unsigned host = ++order[place];
        if (host == search->count) {
            taken[order[--place]] = false;
        } else if (taken[host] || merit_after(search, order, place - 1) <= floor) {
            continue;
        } else if (place + 1 < search->count) {
            taken[host] = true;
            order[++place] = 0;
        } else if (merit_after(search, order, place) > floor) {
            return true;
        }
    }
    return false;
}

static bool improve(struct search *search, unsigned *order)
{
    bool improved = false;
    unsigned found[THORRING_MAX_RANKS];
    for (; find_ring(search, merit_after(search, order, weakest_place(search, order)), found);
         improved = true)
        memcpy(order, found, search->count * sizeof *order);
    return improved;
}

static bool has_named_lanes(const struct hosts *hosts, const struct options *options)
{
    bool named = options->config.lanes && strcmp(options->config.lanes, "auto") != 0;
    for (unsigned i = 0; i < hosts->count; i++)
        named |= *hosts->places[i].lanes != '\0';
    return named;
}

bool cabling_arrange(struct hosts *hosts, const struct nameplate *plates,
                     const struct options *options)
{
    static struct search search;
    static struct hosts listed;
    if (hosts->arranged || hosts->count < 4 || has_named_lanes(hosts, options))
        return false;
    hosts->arranged = true;
    search.count = hosts->count;
    search.steps_left = 10000000;
    unsigned order[THORRING_MAX_RANKS] = {0};
    for (unsigned from = 0; from < hosts->count; from++) {
        order[from] = from;
        for (unsigned to = 0; to < hosts->count; to++)
            search.merits[from][to] = merit_of(&plates[from], &plates[to]);
    }
    unsigned weakest = weakest_place(&search, order);
    if (!improve(&search, order))
        return false;

    char names[2048] = "";
    for (unsigned place = 0; place < hosts->count; place++)
        text_append(names, sizeof names, "%s%s", place ? ", " : "",
                    place_name(&hosts->places[order[place]]));
    /* Each host holds the file of the rank that it was listed as. */
    bool is_fixed = options->input && path_names_rank(options->input);
    console_say("%s and %s are neighbours in the list, but not by their lanes; %s %s",
                place_name(&hosts->places[weakest]),
                place_name(&hosts->places[(weakest + 1) % hosts->count]),
                is_fixed ? "--input ties the ranks to the list, so for full speed list them as"
                         : "the ranks follow the cables:",
                names);
    listed = *hosts;
    for (unsigned place = 0; place < hosts->count && !is_fixed; place++)
        hosts->places[place] = listed.places[order[place]];
    return !is_fixed;
}
