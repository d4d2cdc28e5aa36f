/* Where each rank runs, as read from --hostfile or --hosts. */
#pragma once

#include "app/config/options.h"

enum { MAX_HOSTFILE_BYTES = 1000000 };

struct place {
    char login[320];  /* [USER@]HOST; empty for this machine */
    char lanes[1024]; /* empty unless the hostfile names them */
};

struct hosts {
    unsigned count;
    bool arranged; /* the ranks have already been put in the order of the cables */
    struct place places[THORRING_MAX_RANKS];
    unsigned spare_count;
    unsigned spares_used;
    struct place spares[THORRING_MAX_RANKS];
};

/* Fills in a place for each rank. With neither --hostfile nor --hosts, all are this machine. */
thorring_status hosts_read(const struct options *options, struct hosts *hosts, struct error *error);
/* Parses a hostfile's text, and overwrites `text` in doing so. `name` is the file's name, for
 * messages. If `wanted` is not 0, only that many slots are used. */
thorring_status hosts_parse(char *text, const char *name, unsigned wanted, struct hosts *hosts,
                            struct error *error);
/* Returns the login without its USER@. */
const char *place_host(const struct place *place);
/* Returns the host's name, or "this machine". */
const char *place_name(const struct place *place);
