/* Where each rank runs. */
#pragma once

#include "app/config/options.h"

struct place {
    char login[320];  /* [USER@]HOST; empty for this machine */
    char lanes[1024]; /* empty unless the hostfile names them */
};

struct hosts {
    unsigned count;
    bool arranged; /* their order has been held against their cabling */
    struct place places[THORRING_MAX_RANKS];
    unsigned spare_count;
    unsigned spares_used;
    struct place spares[THORRING_MAX_RANKS];
};

thorring_status hosts_read(const struct options *options, struct hosts *hosts, struct error *error);
/* Cuts `text` up. `name` is the file's, for messages. With `wanted` above 0, later slots are left
 * out. */
thorring_status hosts_parse(char *text, const char *name, unsigned wanted, struct hosts *hosts,
                            struct error *error);
const char *place_host(const struct place *place);
/* For messages. */
const char *place_name(const struct place *place);
