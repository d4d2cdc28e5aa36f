#include "lib/transport/link.h"

#include "base/thread.h"
#include "lib/common/invariant.h"

#include <stdlib.h>
#include <string.h>

void lanes_add(struct lanes *lanes, const char *name, uint64_t speed_mbps, bool chosen)
{
    if (lanes->count == LENGTH(lanes->list))
        return;
    struct lane *lane = &lanes->list[lanes->count++];
    COPY_TEXT(lane->name, name);
    lane->shown = (thorring_lane){lane->name, speed_mbps * 1000000, chosen};
}

int lanes_find(const struct lanes *lanes, const char *name)
{
    for (unsigned i = 0; i < lanes->count; i++)
        if (strcmp(lanes->list[i].name, name) == 0)
            return (int)i;
    return -1;
}

static thorring_status check_channels(const struct link *link, struct error *error)
{
    INVARIANT(link->channel_count <= MAX_CHANNELS, error);
    for (unsigned i = 0; i < link->channel_count; i++) {
        INVARIANT(link->channels[i].ops && link->channels[i].fd >= 0, error);
        INVARIANT(link->channels[i].lane < THORRING_MAX_LANES, error);
    }
    return THORRING_OK;
}

thorring_status links_check_invariants(const struct links *links, const struct settings *settings,
                                       struct error *error)
{
    const unsigned world = settings->world;
    for (unsigned peer = 0; peer < world; peer++) {
        TRY(check_channels(&links->dialed[peer], error));
        TRY(check_channels(&links->accepted[peer], error));
    }
    INVARIANT(world < 2 || links->dialed[right_of(settings->rank, world)].channel_count > 0, error);
    INVARIANT(world < 2 || links->accepted[left_of(settings->rank, world)].channel_count > 0,
              error);
    return THORRING_OK;
}

static void close_links(struct link *links, unsigned world)
{
    for (unsigned rank = 0; rank < world && links; rank++)
        for (unsigned i = 0; i < MAX_CHANNELS; i++)
            if (links[rank].channels[i].ops)
                close_fd(&links[rank].channels[i].fd);
    free(links);
}

void links_close(struct links *links, unsigned world)
{
    close_links(links->dialed, world);
    close_links(links->accepted, world);
}
