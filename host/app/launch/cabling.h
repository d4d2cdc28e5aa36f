/* Puts hosts that are cabled to each other in the order of their cables. */
#pragma once

#include "app/config/hosts.h"
#include "lib/transport/interfaces.h"

#include <jansson.h>

/* What a rank tells of its host in its hello. */
struct nameplate {
    char machine[64];
    struct interfaces interfaces;
};

json_t *cabling_describe(void);
void cabling_read(const json_t *hello, struct nameplate *plate);
/* Acts once on a list of hosts. True if it has changed their order. */
bool cabling_arrange(struct hosts *hosts, const struct nameplate *plates,
                     const struct options *options);
