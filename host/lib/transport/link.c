#include "lib/transport/link.h"

#include "base/thread.h"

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
