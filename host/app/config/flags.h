/* The flags of the commands that use hosts, and the readers of their values. */
#pragma once

#include "app/config/options.h"

#include <argp.h>

enum key {
    KEY_RANKS = 'n',
    KEY_MIN_BYTES = 'b',
    KEY_MAX_BYTES = 'e',
    KEY_FACTOR = 'f',
    KEY_HOSTFILE = 256,
    KEY_HOSTS,
    KEY_SSH,
    KEY_RENDEZVOUS,
    KEY_RANK,
    KEY_WORLD,
    KEY_SUDO,
    KEY_SIZE,
    KEY_SIZES,
    KEY_DTYPE,
    KEY_OP,
    KEY_INPUT,
    KEY_OUTPUT,
    KEY_EXAMPLE,
    KEY_ENGINE,
    KEY_COMPRESS,
    KEY_DEVICE,
    KEY_PATH,
    KEY_LANES,
    KEY_SOCKETS,
    KEY_SEGMENT,
    KEY_NCCL_THREADS,
    KEY_NCCL_SOCKETS,
    KEY_NCCL_CHANNELS,
    KEY_NCCL_BUFFER,
    KEY_LINK_RATE,
    KEY_LINK_RATES,
    KEY_SHAPING,
    KEY_LATE,
    KEY_STEPS,
    KEY_WARMUP,
    KEY_JSON,
    KEY_CSV,
    KEY_HTML,
    KEY_LABEL,
    KEY_NSYS,
    KEY_FAULT,
    KEY_FAULTS,
    KEY_VICTIMS,
    KEY_NCCL_WAIT,
    KEY_TIMEOUT,
    KEY_ARRIVAL_TIMEOUT,
    KEY_ABORT_TIMEOUT,
    KEY_JOIN_TIMEOUT,
    KEY_CHECKPOINT_DIR,
    KEY_CHECKPOINT_EVERY,
    KEY_MTBF,
    KEY_ON_FAILURE,
    KEY_MAX_RESTARTS,
    KEY_SEED,
    KEY_END
};

struct parser {
    struct options *options;
    struct argp_state *state;
    const char *flag; /* being read */
    const char *value;
    bool is_launched;
    bool given[KEY_END];
    uint64_t min_bytes, max_bytes, factor;
};

/* Valid until the next call. */
const struct argp_option *flags_of(enum command command);
bool flag_applies(int key, enum command command);
/* NULL for a key of argp's own. */
const char *flag_name(int key);
/* Exits if `parser->value` is bad. */
void flag_read(struct parser *parser, int key);
