/* In turn k every host probes the one k places on, a lane at a time. So each sends and receives at
 * once, as in a step, and no two share a receiver. */
#include "app/jobs/probe/probe.h"
#include "app/jobs/probe/stream.h"
#include "app/records/result.h"
#include "lib/transport/pairing.h"

#include <math.h>
#include <stdlib.h>

/* In a large cluster a host probes only this many on each side of it. */
enum { NEAREST = 8 };

/* Hosts exchange these. */
struct card {
    struct interfaces interfaces;
    uint32_t port;
};

struct prober {
    struct job *job;
    struct settings settings;
    struct sink sink;
    struct card cards[THORRING_MAX_RANKS];
    json_t *links;
    json_t *unroutable;

    unsigned peer;
    unsigned count;
    struct pairing pairings[MAX_INTERFACES];
    /* One bound to each pairing's lane, then one to each address by the routing table. */
    struct handshake calls[2 * MAX_INTERFACES];
};

static struct route route_of(const struct prober *prober, unsigned index)
{
    struct route route = prober->pairings[index].route;
    route.port = (uint16_t)prober->cards[prober->peer].port;
    return route;
}

static void try_all(struct prober *prober)
{
    const struct interfaces *ours = &prober->cards[prober->job->rank].interfaces;
    const struct card *card = &prober->cards[prober->peer];
    struct handshake *routed = prober->calls + MAX_INTERFACES;
    prober->count = pair_across_hosts(ours, &card->interfaces, route_source, prober->pairings);
    for (unsigned i = 0; i < prober->count; i++) {
        struct route route = route_of(prober, i);
        stream_call(&prober->calls[i], &prober->settings, &route, prober->peer);
    }
    for (unsigned i = 0; i < card->interfaces.count; i++) {
        struct route route = {card->interfaces.list[i].address, (uint16_t)card->port};
        if (!interfaces_with_address(ours, route.address) && !address_is_loopback(route.address))
            stream_call(&routed[i], &prober->settings, &route, prober->peer);
    }
    stream_await(prober->calls, LENGTH(prober->calls));
    for (unsigned i = 0; i < card->interfaces.count; i++) {
        const struct interface *theirs = &card->interfaces.list[i];
        if (routed[i].state != HANDSHAKE_IDLE && routed[i].state != HANDSHAKE_DONE)
            json_array_append_new(prober->unroutable,
                                  json_pack("{si so ss}", "to", (int)prober->peer, "to_lane",
                                            json_text(theirs->name, IF_NAMESIZE), "address",
                                            address_text(theirs->address).text));
    }
}

static bool has_reached(const struct prober *prober, unsigned index)
{
    return index < prober->count && prober->calls[index].state == HANDSHAKE_DONE;
}

static struct traffic measure(const struct prober *prober, unsigned index)
{
    struct handshake calls[STREAMS_A_LINK] = {0};
    struct route route = route_of(prober, index);
    bool connected = true;
    for (unsigned i = 0; i < STREAMS_A_LINK; i++)
        stream_call(&calls[i], &prober->settings, &route, prober->peer);
    stream_await(calls, STREAMS_A_LINK);
    for (unsigned i = 0; i < STREAMS_A_LINK; i++)
        connected &= calls[i].state == HANDSHAKE_DONE;
    struct traffic traffic = connected ? stream_measure(calls) : (struct traffic){0};
    for (unsigned i = 0; i < STREAMS_A_LINK; i++)
        handshake_drop(&calls[i]);
    return traffic;
}

static void record(struct prober *prober, unsigned index, struct traffic traffic)
{
    const struct pairing *pairing = &prober->pairings[index];
    const struct interface *theirs =
        interfaces_with_address(&prober->cards[prober->peer].interfaces, pairing->route.address);
    json_t *link =
        json_pack("{so si so ss sb sb}", "lane", json_text(pairing->ours->name, IF_NAMESIZE), "to",
                  (int)prober->peer, "to_lane", json_text(theirs->name, IF_NAMESIZE), "address",
                  address_text(theirs->address).text, "routed", !*pairing->route.device, "reached",
                  has_reached(prober, index));
    json_object_update_new(
        link, has_reached(prober, index)
                  ? json_pack("{sf sI sI}", "rate_bps", traffic.rate_bps, "segments",
                              (json_int_t)traffic.segments, "retransmits",
                              (json_int_t)traffic.retransmits)
                  : json_pack("{ss}", "error", handshake_trouble(&prober->calls[index])));
    json_array_append_new(prober->links, link);
}

/* One that is far behind the others may have been unlucky, and is measured again. */
static thorring_status measure_lane(struct prober *prober, unsigned index, struct error *error)
{
    struct job *job = prober->job;
    struct traffic best = has_reached(prober, index) ? measure(prober, index) : (struct traffic){0};
    double rates_bps[THORRING_MAX_RANKS];
    TRY(job_gather(job, &best.rate_bps, rates_bps, sizeof best.rate_bps, error));
    sort_ascending(rates_bps, job->world);
    if (has_reached(prober, index) && best.rate_bps < rates_bps[job->world - 1] / 2) {
        struct traffic again = measure(prober, index);
        best = again.rate_bps > best.rate_bps ? again : best;
    }
    if (index < prober->count)
        record(prober, index, best);
    return called(thorring_barrier(job->comm), error);
}

static thorring_status probe_peer(struct prober *prober, struct error *error)
{
    unsigned counts[THORRING_MAX_RANKS];
    unsigned most = 0;
    try_all(prober);
    TRY(job_gather(prober->job, &prober->count, counts, sizeof *counts, error));
    for (unsigned rank = 0; rank < prober->job->world; rank++)
        most = (unsigned)min_u64(max_u64(most, counts[rank]), MAX_INTERFACES);
    for (unsigned index = 0; index < most; index++)
        TRY(measure_lane(prober, index, error));
    return THORRING_OK;
}

static thorring_status probe_all(struct prober *prober, const thorring_config *config,
                                 struct error *error)
{
    struct job *job = prober->job;
    struct card own = {0};
    TRY(settings_read(config, &prober->settings, error));
    TRY(interfaces_find("", &own.interfaces, error));
    TRY(sink_open(&prober->sink, &prober->settings, &own.interfaces, error));
    own.port = prober->sink.port;
    TRY(job_gather(job, &own, prober->cards, sizeof own, error));
    for (unsigned rank = 0; rank < job->world; rank++)
        interfaces_sanitize(&prober->cards[rank].interfaces);
    for (unsigned turn = 1; turn < job->world; turn++) {
        if (turn > NEAREST && turn + NEAREST < job->world)
            continue;
        prober->peer = (job->rank + turn) % job->world;
        thorring_status status = probe_peer(prober, error);
        for (size_t i = 0; i < LENGTH(prober->calls); i++)
            handshake_drop(&prober->calls[i]);
        TRY(status);
    }
    return THORRING_OK;
}

thorring_status probe_links(struct job *job, const thorring_config *config, json_t *facts,
                            struct error *error)
{
    struct prober *prober = calloc(1, sizeof *prober);
    if (!prober)
        return FAIL_MEMORY(error);
    prober->job = job;
    json_object_set_new(facts, "links", prober->links = json_array());
    json_object_set_new(facts, "unroutable", prober->unroutable = json_array());
    thorring_status status = probe_all(prober, config, error);
    sink_close(&prober->sink);
    free(prober);
    return status;
}
