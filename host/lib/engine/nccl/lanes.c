/* A set of interfaces is a mask, in which bit i stands for interface i of its member. */
#include "lib/engine/nccl/lanes.h"

#include "lib/engine/nccl/routes.h"

static uint32_t mask_of(const struct interfaces *interfaces, in_addr_t address)
{
    const struct interface *interface = interfaces_with_address(interfaces, address);
    return interface && !address_is_loopback(address)
               ? UINT32_C(1) << (interface - interfaces->list)
               : 0;
}

static const struct member *member_at(const struct engine_context *context, unsigned rank)
{
    return &context->roster->members[rank];
}

/* Returns our interfaces that a link uses, ignoring connections to the peer's `avoided`
 * interfaces. */
static uint32_t ends_of(const struct engine_context *context, const struct link *link,
                        unsigned peer, uint32_t avoided)
{
    uint32_t ends = 0;
    for (unsigned i = 0; i < link->channel_count; i++) {
        const int fd = link->channels[i].fd;
        if (!(mask_of(&member_at(context, peer)->interfaces, socket_peer_address(fd)) & avoided))
            ends |= mask_of(&member_at(context, context->settings.rank)->interfaces,
                            socket_local_address(fd));
    }
    return ends;
}

/* Collective. Adds the interfaces of the other ranks on this host, since NCCL may have any of them
 * do the sending or the receiving. */
static thorring_status join_within_host(struct engine_context *context, uint32_t *mask,
                                        struct error *error)
{
    const struct member *self = member_at(context, context->settings.rank);
    uint32_t masks[THORRING_MAX_RANKS];
    TRY(control_exchange(context->control, mask, 0, masks, sizeof *mask, error));
    for (unsigned rank = 0; rank < context->settings.world; rank++) {
        const struct member *other = member_at(context, rank);
        for (unsigned i = 0; i < other->interfaces.count; i++)
            if (masks[rank] >> i & 1 && members_share_loopback(self, other))
                *mask |= mask_of(&self->interfaces, other->interfaces.list[i].address);
    }
    return THORRING_OK;
}

/* NCCL's syntax: a comma list of prefixes, after ^ to exclude them or = for whole names. */
static bool list_takes(const char *list, const char *name)
{
    bool excludes = *list == '^';
    list += excludes;
    bool whole = *list == '=';
    for (list += whole; *list; list += *list == ',') {
        size_t length = strcspn(list, ",");
        if (strncmp(list, name, length) == 0 && !(whole && name[length]))
            return !excludes;
        list += length;
    }
    return excludes;
}

static uint32_t taken_by(const char *list, const struct interfaces *ours)
{
    uint32_t taken = 0;
    for (unsigned i = 0; i < ours->count; i++)
        if (list_takes(list, ours->list[i].name))
            taken |= mask_of(ours, ours->list[i].address);
    return taken;
}

static void note_shared_subnet(struct engine_context *context, uint32_t listed)
{
    const struct interfaces *ours = &member_at(context, context->settings.rank)->interfaces;
    for (unsigned i = 0; i < ours->count; i++) {
        for (unsigned k = 0; k < i; k++) {
            const struct interface *first = &ours->list[k];
            const struct interface *second = &ours->list[i];
            if (listed >> i & listed >> k & 1 && interface_on_subnet(first, second->address)) {
                notes_add(
                    &context->notes,
                    "%s and %s share a subnet, so NCCL will send everything through one of them; "
                    "give each lane a subnet of its own",
                    first->name, second->name);
                return;
            }
        }
    }
}

static void add_lanes(struct engine_context *context, uint32_t mask, bool chosen)
{
    const struct interfaces *ours = &member_at(context, context->settings.rank)->interfaces;
    for (unsigned i = 0; i < ours->count; i++)
        if (mask >> i & 1 && lanes_find(&context->links.lanes, ours->list[i].name) < 0)
            lanes_add(&context->links.lanes, ours->list[i].name, ours->list[i].speed_mbps, chosen);
}

static void write_list(const struct interfaces *ours, uint32_t mask, struct nccl_lanes *chosen)
{
    COPY_TEXT(chosen->list, mask ? "" : "=lo");
    for (unsigned i = 0; i < ours->count; i++)
        if (mask >> i & 1)
            text_append(chosen->list, sizeof chosen->list, "%c%s", *chosen->list ? ',' : '=',
                        ours->list[i].name);
}

thorring_status nccl_choose_lanes(struct engine_context *context, const char *fixed_list,
                                  struct nccl_lanes *chosen, struct error *error)
{
    const unsigned self = context->settings.rank;
    const unsigned world = context->settings.world;
    const struct interfaces *ours = &member_at(context, self)->interfaces;
    uint32_t inbound = ends_of(context, link_from_left(context), left_of(self, world), 0);
    TRY(join_within_host(context, &inbound, error));

    struct nccl_reach reach[THORRING_MAX_RANKS];
    const uint32_t offered = fixed_list ? taken_by(fixed_list, ours) : inbound;
    TRY(nccl_check_routes(context, offered, fixed_list != NULL, reach, error));
    inbound &= ~reach[self].unreachable;
    write_list(ours, inbound, chosen);
    note_shared_subnet(context, offered & ~reach[self].unreachable);
    chosen->most_on_a_host = 0;
    for (unsigned rank = 0; rank < world; rank++)
        chosen->most_on_a_host =
            (unsigned)max_u64(chosen->most_on_a_host,
                              __builtin_popcount(reach[rank].offered & ~reach[rank].unreachable));

    const unsigned right = right_of(self, world);
    uint32_t used =
        inbound | ends_of(context, link_to_right(context), right, reach[right].unreachable);
    TRY(join_within_host(context, &used, error));
    context->links.lanes.count = 0;
    add_lanes(context, used, true);
    if (!used)
        lanes_add(&context->links.lanes, "lo", 0, true);
    add_lanes(context, UINT32_MAX, false);
    return THORRING_OK;
}
