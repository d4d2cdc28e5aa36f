/* thorring_measure_links(). In turn k, rank r measures its links to rank r + k, one lane at a time.
 * So every host sends and receives at once, as in a step, and no two senders share a receiver. */
#include "base/sort.h"
#include "lib/comm/comm.h"
#include "lib/tools/stream.h"
#include "lib/tools/tools.h"
#include "lib/transport/pairing.h"

#include <stdlib.h>

/* A rank measures this many peers on each side, which bounds the time in a large cluster. */
enum { NEAREST_PEERS = 8 };
/* A link below this share of the turn's fastest may have met a passing load, and is tried again. */
#define RETRY_SHARE 0.5

struct prober {
    thorring_comm *comm;
    const struct settings *settings;
    void (*on_link)(const thorring_link *link, void *context);
    void *context;
    struct sink sink;
    struct sink_address addresses[THORRING_MAX_RANKS];

    /* The current turn. */
    unsigned peer;
    unsigned pairing_count;
    struct pairing pairings[MAX_INTERFACES];
    /* One for each pairing, then one for each of the peer's addresses by the routing table. */
    struct handshake attempts[2 * MAX_INTERFACES];
};

static thorring_link link_to(const struct prober *prober, in_addr_t address,
                             const struct handshake *attempt)
{
    const struct interfaces *theirs = &prober->addresses[prober->peer].interfaces;
    return (thorring_link){
        (int)prober->peer, interfaces_with_address(theirs, address)->name, address,
        .error = attempt->state == HANDSHAKE_DONE ? NULL : handshake_failure_text(attempt)};
}

/* Tries all connections to the peer at once, and reports the addresses that have no route. */
static void connect_to_peer(struct prober *prober)
{
    const struct interfaces *ours = &prober->addresses[prober->settings->rank].interfaces;
    const struct interfaces *theirs = &prober->addresses[prober->peer].interfaces;
    const uint16_t port = (uint16_t)prober->addresses[prober->peer].port;
    struct handshake *routed = prober->attempts + MAX_INTERFACES;
    prober->pairing_count = pair_across_hosts(ours, theirs, route_source, prober->pairings);
    for (unsigned i = 0; i < prober->pairing_count; i++) {
        prober->pairings[i].route.port = port;
        stream_connect(&prober->attempts[i], prober->settings, &prober->pairings[i].route,
                       prober->peer);
    }
    for (unsigned i = 0; i < theirs->count; i++) {
        const struct route route = {theirs->list[i].address, port};
        if (!interfaces_with_address(ours, route.address) && !address_is_loopback(route.address))
            stream_connect(&routed[i], prober->settings, &route, prober->peer);
    }
    stream_await(prober->attempts, LENGTH(prober->attempts));
    for (unsigned i = 0; i < theirs->count; i++) {
        const thorring_link link = link_to(prober, theirs->list[i].address, &routed[i]);
        if (routed[i].state != HANDSHAKE_IDLE && link.error)
            prober->on_link(&link, prober->context);
    }
}

/* Collective, so a rank that has no pairing `index` takes part without sending. */
static thorring_status measure_pairing(struct prober *prober, unsigned index)
{
    const struct settings *settings = prober->settings;
    const struct pairing *pairing = &prober->pairings[index];
    const bool is_paired = index < prober->pairing_count;
    const bool is_reached = is_paired && prober->attempts[index].state == HANDSHAKE_DONE;
    struct stream_load best = {0};
    if (is_reached)
        best = stream_measure(settings, &pairing->route, prober->peer);
    double rates_bps[THORRING_MAX_RANKS];
    TRY(thorring_control_all_gather(&best.rate_bps, rates_bps, sizeof *rates_bps, prober->comm));
    sort_ascending(rates_bps, settings->world);
    if (is_reached && best.rate_bps < RETRY_SHARE * rates_bps[settings->world - 1]) {
        const struct stream_load again = stream_measure(settings, &pairing->route, prober->peer);
        best = again.rate_bps > best.rate_bps ? again : best;
    }
    if (is_paired) {
        thorring_link link = link_to(prober, pairing->route.address, &prober->attempts[index]);
        link.interface = pairing->ours->name;
        link.routed = !*pairing->route.device;
        link.rate_bps = best.rate_bps;
        link.segments = best.segments;
        link.retransmits = best.retransmits;
        prober->on_link(&link, prober->context);
    }
    return thorring_barrier(prober->comm);
}

static thorring_status measure_peer(struct prober *prober)
{
    unsigned counts[THORRING_MAX_RANKS];
    unsigned most = 0;
    connect_to_peer(prober);
    TRY(thorring_control_all_gather(&prober->pairing_count, counts, sizeof *counts, prober->comm));
    for (unsigned rank = 0; rank < prober->settings->world; rank++)
        most = (unsigned)min_u64(max_u64(most, counts[rank]), MAX_INTERFACES);
    for (unsigned index = 0; index < most; index++)
        TRY(measure_pairing(prober, index));
    return THORRING_OK;
}

static thorring_status measure_all_peers(struct prober *prober)
{
    const unsigned world = prober->settings->world;
    struct sink_address own = {0};
    struct error error;
    if (interfaces_find("", &own.interfaces, &error) ||
        sink_open(&prober->sink, prober->settings, &own.interfaces, &error))
        return error_publish(&error, NULL);
    own.port = prober->sink.port;
    TRY(thorring_control_all_gather(&own, prober->addresses, sizeof own, prober->comm));
    for (unsigned rank = 0; rank < world; rank++)
        interfaces_sanitize(&prober->addresses[rank].interfaces);
    for (unsigned turn = 1; turn < world; turn++) {
        if (turn > NEAREST_PEERS && turn + NEAREST_PEERS < world)
            continue;
        prober->peer = (prober->settings->rank + turn) % world;
        thorring_status status = measure_peer(prober);
        for (size_t i = 0; i < LENGTH(prober->attempts); i++)
            handshake_drop(&prober->attempts[i]);
        TRY(status);
    }
    return THORRING_OK;
}

thorring_status thorring_measure_links(thorring_comm *comm,
                                       void (*on_link)(const thorring_link *link, void *context),
                                       void *context)
{
    if (!comm || !on_link)
        return refuse_argument("the communicator or the callback is NULL");
    if (comm->context.settings.world == 1)
        return THORRING_OK;
    struct prober *prober = calloc(1, sizeof *prober);
    if (!prober)
        return error_publish(&(struct error){THORRING_NO_MEMORY, "out of memory"}, NULL);
    prober->comm = comm;
    prober->settings = &comm->context.settings;
    prober->on_link = on_link;
    prober->context = context;
    thorring_status status = measure_all_peers(prober);
    sink_close(&prober->sink);
    free(prober);
    return status;
}
