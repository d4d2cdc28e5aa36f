#include "lib/transport/pairing.h"

#include <string.h>

unsigned pair_on_loopback(const struct interfaces *ours, struct pairing pairings[MAX_INTERFACES])
{
    static const struct interface plain = {.name = "lo"};
    unsigned count = 0;
    for (const struct interface *at = ours->list; at < ours->list + ours->count; at++)
        if (at->is_lane && address_is_loopback(at->address))
            pairings[count++] =
                (struct pairing){at, {.address = LOOPBACK_ADDRESS, .source = at->address}, 0};
    if (count == 0)
        pairings[count++] = (struct pairing){&plain, {.address = LOOPBACK_ADDRESS}, 0};
    return count;
}

/* An address that both hosts have (docker0, a Jetson's l4tbr0) cannot lead to the other host. */
static bool usable(const struct interface *interface, const struct interfaces *other_host)
{
    return interface->is_lane && !address_is_loopback(interface->address) &&
           !interfaces_with_address(other_host, interface->address);
}

/* Where lanes share a subnet, both hosts list them in the same order, so taking the peer's least
 * used address pairs first with first and second with second. */
static int find_partner(const struct interface *mine, const struct interfaces *ours,
                        const struct interfaces *theirs, const unsigned *uses,
                        in_addr_t (*source_for)(in_addr_t))
{
    int best = -1;
    for (unsigned i = 0; i < theirs->count; i++) {
        const struct interface *candidate = &theirs->list[i];
        if (!usable(candidate, ours) || (best >= 0 && uses[i] >= uses[best]))
            continue;
        if (source_for ? source_for(candidate->address) == mine->address
                       : interface_on_subnet(mine, candidate->address))
            best = (int)i;
    }
    return best;
}

static bool already_paired(const struct pairing *pairings, unsigned count, const char *name)
{
    for (unsigned i = 0; i < count; i++)
        if (strcmp(pairings[i].ours->name, name) == 0)
            return true;
    return false;
}

unsigned pair_across_hosts(const struct interfaces *ours, const struct interfaces *theirs,
                           in_addr_t (*source_for)(in_addr_t),
                           struct pairing pairings[MAX_INTERFACES])
{
    unsigned uses[MAX_INTERFACES] = {0};
    unsigned count = 0;
    /* Neighbours on a subnet first, then what the routing table offers. */
    for (int routed = 0; routed <= 1; routed++) {
        for (const struct interface *mine = ours->list; mine < ours->list + ours->count; mine++) {
            if (!usable(mine, theirs) || already_paired(pairings, count, mine->name))
                continue;
            int partner = find_partner(mine, ours, theirs, uses, routed ? source_for : NULL);
            if (partner < 0)
                continue;
            uses[partner]++;
            struct pairing *pairing = &pairings[count++];
            *pairing = (struct pairing){
                mine,
                {.address = theirs->list[partner].address, .source = mine->address},
                (uint32_t)min_u64(mine->speed_mbps, theirs->list[partner].speed_mbps)};
            /* Without this, lanes that share a subnet would all leave by the first of them. */
            if (!routed)
                COPY_TEXT(pairing->route.device, mine->name);
        }
    }
    return count;
}
