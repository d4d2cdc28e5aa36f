#include "app/launch/cabling.h"

#include "app/io/console.h"
#include "app/io/files.h"

#include <string.h>

/* With fewer hosts, every host is next to every other in any order. */
enum { FEWEST_HOSTS_TO_ORDER = 4 };
/* Finding a ring can take exponential time. This many steps take a fraction of a second. */
enum { SEARCH_STEPS = 10000000 };

struct search {
    unsigned count;
    uint64_t scores[THORRING_MAX_RANKS][THORRING_MAX_RANKS]; /* of the link between two hosts */
    uint64_t steps_left;
};

json_t *cabling_describe(void)
{
    thorring_interfaces ours = {sizeof ours};
    thorring_list_interfaces(NULL, &ours);
    json_t *list = json_array();
    for (const thorring_interface *at = ours.list; at < ours.list + ours.count; at++)
        json_array_append_new(list, json_pack("[III]", (json_int_t)at->address,
                                              (json_int_t)at->netmask, (json_int_t)at->speed_mbps));
    return list;
}

void cabling_read(const struct hello *hello, struct host_network *network)
{
    const json_t *list = hello->interfaces;
    COPY_TEXT(network->machine, hello->machine);
    network->interfaces.struct_bytes = sizeof network->interfaces;
    network->interfaces.count = (int)min_u64(json_array_size(list), THORRING_MAX_INTERFACES);
    for (int i = 0; i < network->interfaces.count; i++) {
        json_int_t values[3] = {0};
        json_unpack(json_array_get(list, i), "[III]", &values[0], &values[1], &values[2]);
        thorring_interface *interface = &network->interfaces.list[i];
        *interface = (thorring_interface){"", (uint32_t)values[0], (uint32_t)values[1],
                                          (uint32_t)values[2], .allowed = true};
        /* The hello event has no names, and pairing needs only that they differ. */
        snprintf(interface->name, sizeof interface->name, "%d", i);
    }
}

/* The total speed of the lanes between two hosts. A lane of unknown speed counts as 1. */
static uint64_t score_link(const struct host_network *from, const struct host_network *to)
{
    if (strcmp(from->machine, to->machine) == 0)
        return UINT64_MAX;
    int lanes = 0;
    uint32_t speed_mbps = 0;
    thorring_pair_interfaces(&from->interfaces, &to->interfaces, &lanes, &speed_mbps);
    return lanes * (speed_mbps + UINT64_C(1));
}

static uint64_t score_to_next(const struct search *search, const unsigned *order, unsigned place)
{
    return search->scores[order[place]][order[(place + 1) % search->count]];
}

static unsigned weakest_place(const struct search *search, const unsigned *order)
{
    unsigned weakest = 0;
    for (unsigned place = 1; place < search->count; place++)
        if (score_to_next(search, order, place) < score_to_next(search, order, weakest))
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
        } else if (taken[host] || score_to_next(search, order, place - 1) <= floor) {
            continue;
        } else if (place + 1 < search->count) {
            taken[host] = true;
            order[++place] = 0;
        } else if (score_to_next(search, order, place) > floor) {
            return true;
        }
    }
    return false;
}

/* Raises the ring's weakest link until no better ring is found. Returns true if `order` changed. */
static bool improve(struct search *search, unsigned *order)
{
    bool improved = false;
    unsigned found[THORRING_MAX_RANKS];
    for (; find_ring(search, score_to_next(search, order, weakest_place(search, order)), found);
         improved = true)
        memcpy(order, found, search->count * sizeof *order);
    return improved;
}

static bool has_named_lanes(const struct hosts *hosts, const struct job_options *job)
{
    bool named = job->config.lanes && strcmp(job->config.lanes, "auto") != 0;
    for (unsigned i = 0; i < hosts->count; i++)
        named |= *hosts->places[i].lanes != '\0';
    return named;
}

bool cabling_arrange(struct hosts *hosts, const struct host_network *networks,
                     const struct job_options *job)
{
    static struct search search;
    static struct hosts listed;
    if (hosts->in_cable_order || hosts->count < FEWEST_HOSTS_TO_ORDER ||
        has_named_lanes(hosts, job))
        return false;
    hosts->in_cable_order = true;
    search.count = hosts->count;
    search.steps_left = SEARCH_STEPS;
    unsigned order[THORRING_MAX_RANKS] = {0};
    for (unsigned from = 0; from < hosts->count; from++) {
        order[from] = from;
        for (unsigned to = 0; to < hosts->count; to++)
            search.scores[from][to] = score_link(&networks[from], &networks[to]);
    }
    unsigned weakest = weakest_place(&search, order);
    if (!improve(&search, order))
        return false;

    char names[2048] = "";
    for (unsigned place = 0; place < hosts->count; place++)
        text_append(names, sizeof names, "%s%s", place ? ", " : "",
                    place_name(&hosts->places[order[place]]));
    /* With {rank} in --input, each host may have only the file of its listed rank. */
    bool is_fixed = job->gradient.input && path_names_rank(job->gradient.input);
    console_say("%s and %s are next to each other in the host list, but another order has faster "
                "lanes; %s %s",
                place_name(&hosts->places[weakest]),
                place_name(&hosts->places[(weakest + 1) % hosts->count]),
                is_fixed ? "--input fixes each host's rank, so for full speed list the hosts as"
                         : "the ranks follow the cables:",
                names);
    listed = *hosts;
    for (unsigned place = 0; place < hosts->count && !is_fixed; place++)
        hosts->places[place] = listed.places[order[place]];
    return !is_fixed;
}
