/* From a flag's text to its value. */
#include "app/config/flags.h"
#include "app/io/exit_status.h"
#include "app/io/units.h"

#include <inttypes.h>
#include <string.h>

#define REFUSE(parser, format, ...)                                                    \
    argp_failure((parser)->state, EXIT_USAGE, 0, "--%s '%s': " format, (parser)->flag, \
                 (parser)->value, __VA_ARGS__)

static uint64_t read_count(struct parser *parser, uint64_t least, uint64_t most)
{
    uint64_t count;
    if (!parse_count(parser->value, &count) || count < least || count > most)
        REFUSE(parser, "the limit is a whole number from %" PRIu64 " to %" PRIu64, least, most);
    return count;
}

static uint64_t read_bytes(struct parser *parser)
{
    uint64_t bytes;
    if (!parse_bytes(parser->value, &bytes))
        REFUSE(parser, "not a size, such as %s", "14GB, 256MiB or 4096");
    return bytes;
}

static uint64_t read_ms(struct parser *parser)
{
    uint64_t ms;
    if (!parse_duration_ms(parser->value, &ms) || ms == 0)
        REFUSE(parser, "not a time of 1ms or more, such as %s", "500ms, 10s or 10m");
    return ms;
}

static const char *name_of(int key, unsigned value)
{
    switch (key) {
    case KEY_DTYPE: return thorring_dtype_name(value);
    case KEY_OP: return thorring_op_name(value);
    case KEY_DEVICE: return thorring_device_name(value);
    case KEY_PATH: return thorring_path_name(value);
    case KEY_COMPRESS: return thorring_compress_name(value);
    case KEY_FAULTS: return fault_name(value);
    case KEY_ON_FAILURE: return value < 2 ? (const char *[]){"restart", "shrink"}[value] : NULL;
    case KEY_SHAPING:
        return value <= ASKED_PACING ? (const char *[]){"auto", "kernel", "pacing"}[value] : NULL;
    default: return thorring_engine_name(value);
    }
}

static unsigned read_name(struct parser *parser, int key, const char *word, size_t length)
{
    char choices[128] = "";
    const char *name;
    for (unsigned value = 0; (name = name_of(key, value)); value++) {
        if (strlen(name) == length && strncasecmp(name, word, length) == 0)
            return value;
        text_append(choices, sizeof choices, "%s%s", value ? ", " : "", name);
    }
    REFUSE(parser, "choose from %s", choices);
    return 0;
}

/* `values` has room for one of each. Returns how many there are. */
static unsigned read_names(struct parser *parser, int key, unsigned *values)
{
    unsigned count = 0;
    for (const char *word = parser->value;; word += strcspn(word, ",") + 1) {
        unsigned value = read_name(parser, key, word, strcspn(word, ","));
        for (unsigned i = 0; i < count; i++)
            if (values[i] == value)
                REFUSE(parser, "%.*s is named twice", (int)strcspn(word, ","), word);
        values[count++] = value;
        if (!strchr(word, ','))
            return count;
    }
}

static void read_fault(struct parser *parser)
{
    struct faults *faults = &parser->options->faults;
    if (strcmp(parser->value, "none") == 0)
        faults->count = 0;
    else if (faults->count == MAX_FAULTS)
        REFUSE(parser, "the limit is %d faults", MAX_FAULTS);
    else if (!fault_parse(parser->value, &faults->list[faults->count++]))
        REFUSE(parser, "not RANK:KIND@STEP[.EXCHANGES], such as 2:hang@1.2, with a kind of %s",
               "abort, kill, stop, hang, skip or cut");
}

static void read_victims(struct parser *parser)
{
    struct options *options = parser->options;
    options->drill.victim_count = 0;
    options->drill.every_victim = strcmp(parser->value, "all") == 0;
    for (const char *word = parser->value; !options->drill.every_victim;
         word += strcspn(word, ",") + 1) {
        char number[32];
        uint64_t rank;
        snprintf(number, sizeof number, "%.*s", (int)strcspn(word, ","), word);
        if (!parse_count(number, &rank) || rank >= THORRING_MAX_RANKS ||
            options->drill.victim_count == THORRING_MAX_RANKS)
            REFUSE(parser, "not 'all' or a list of ranks, such as %s", "0,2");
        options->drill.victims[options->drill.victim_count++] = (unsigned)rank;
        if (!strchr(word, ','))
            return;
    }
}

static uint64_t read_rate(struct parser *parser)
{
    uint64_t bps;
    if (!parse_rate(parser->value, &bps) || (bps > 0 && bps < 100000))
        REFUSE(parser, "not a rate of 100kbit or more, such as %s",
               "25gbit, 25Gbps, 25GbE, 500mbit or off");
    return bps;
}

/* Takes "RANK=" off the value. */
static unsigned read_rank_prefix(struct parser *parser)
{
    char number[32];
    uint64_t rank;
    size_t length = strcspn(parser->value, "=");
    snprintf(number, sizeof number, "%.*s", (int)length, parser->value);
    if (!parser->value[length] || !parse_count(number, &rank) || rank >= THORRING_MAX_RANKS) {
        REFUSE(parser, "it must start with a rank, as in %s", "2=...");
        return 0;
    }
    parser->value += length + 1;
    return (unsigned)rank;
}

static void read_link_rate(struct parser *parser)
{
    struct options *options = parser->options;
    if (!strchr(parser->value, '=')) {
        options->link_rate_bps = read_rate(parser);
        return;
    }
    unsigned rank = read_rank_prefix(parser);
    options->rank_rates_bps[rank] = read_rate(parser);
    options->ranks_named[rank] = true;
}

static unsigned read_list(struct parser *parser, uint64_t (*read)(struct parser *),
                          uint64_t *values)
{
    const char *list = parser->value;
    for (unsigned count = 0; count < MAX_SWEEP_VALUES; list += strcspn(list, ",") + 1) {
        char word[64];
        snprintf(word, sizeof word, "%.*s", (int)strcspn(list, ","), list + (*list == ' '));
        word[strcspn(word, ",")] = '\0';
        parser->value = word;
        values[count++] = read(parser);
        parser->value = list;
        if (!strchr(list, ','))
            return count;
    }
    REFUSE(parser, "the limit is %d values", MAX_SWEEP_VALUES);
    return 0;
}

/* A number stands for that many lanes on loopback. */
static const char *read_lanes(struct parser *parser)
{
    static char addresses[THORRING_MAX_LANES * 16];
    if (parser->value[strspn(parser->value, "0123456789")])
        return parser->value;
    *addresses = '\0';
    for (uint64_t lane = 1, count = read_count(parser, 1, THORRING_MAX_LANES); lane <= count;
         lane++)
        text_append(addresses, sizeof addresses, "%s127.0.0.%" PRIu64, lane > 1 ? "," : "", lane);
    parser->options->lanes_counted = true;
    return addresses;
}

static void read_measuring_flag(struct parser *parser, int key)
{
    struct options *options = parser->options;
    const char *value = parser->value;
    switch (key) {
    case KEY_SIZE:
    case KEY_SIZES:
        options->sweep.size_count = read_list(parser, read_bytes, options->sweep.sizes);
        options->bytes = options->sweep.sizes[0];
        if (options->sweep.size_count > 1 && options->command != COMMAND_SWEEP)
            argp_error(parser->state, "--size '%s': several sizes are for thorring sweep", value);
        break;
    case KEY_MIN_BYTES: parser->min_bytes = read_bytes(parser); break;
    case KEY_MAX_BYTES: parser->max_bytes = read_bytes(parser); break;
    case KEY_FACTOR: parser->factor = read_count(parser, 2, 1 << 20); break;
    case KEY_LINK_RATE: read_link_rate(parser); break;
    case KEY_LINK_RATES:
        options->sweep.rate_count = read_list(parser, read_rate, options->sweep.rates_bps);
        break;
    case KEY_SHAPING: options->asked_shaping = read_name(parser, key, value, strlen(value)); break;
    case KEY_LATE: {
        unsigned rank = read_rank_prefix(parser);
        options->late_ms[rank] = read_ms(parser);
        break;
    }
    case KEY_LABEL: options->label = value; break;
    case KEY_NSYS: options->nsys = value; break;
    default: options->reports[key - KEY_JSON] = value; break;
    }
}

static void read_training_flag(struct parser *parser, int key)
{
    struct training *training = &parser->options->training;
    const char *value = parser->value;
    switch (key) {
    case KEY_CHECKPOINT_DIR: training->folder = value; break;
    case KEY_MTBF: training->mtbf_ms = read_ms(parser); break;
    case KEY_ON_FAILURE: training->shrinks = read_name(parser, key, value, strlen(value)); break;
    case KEY_MAX_RESTARTS: training->max_restarts = read_count(parser, 0, 1000000); break;
    case KEY_SEED: training->seed = read_count(parser, 0, UINT32_MAX); break;
    default:
        training->every_steps = training->every_ms = 0;
        if (strcasecmp(value, "auto") != 0 &&
            !(parse_count(value, &training->every_steps)
                  ? training->every_steps
                  : parse_duration_ms(value, &training->every_ms) && training->every_ms))
            REFUSE(parser, "not a number of steps, a time or auto, such as %s", "100 or 10m");
    }
}

void flag_read(struct parser *parser, int key)
{
    const char *value = parser->value;
    struct options *options = parser->options;
    thorring_config *config = &options->config;
    size_t length = strlen(value);
    switch (key) {
    case KEY_RANKS: options->ranks = read_count(parser, 1, THORRING_MAX_RANKS); break;
    case KEY_HOSTFILE: options->hostfile = value; break;
    case KEY_HOSTS: options->hosts = value; break;
    case KEY_SSH: options->ssh = value; break;
    case KEY_RENDEZVOUS: config->rendezvous = value; break;
    case KEY_RANK: config->rank = (int)read_count(parser, 0, THORRING_MAX_RANKS - 1); break;
    case KEY_WORLD: config->world = (int)read_count(parser, 1, THORRING_MAX_RANKS); break;
    case KEY_DTYPE: options->dtype = read_name(parser, key, value, length); break;
    case KEY_OP: options->op = read_name(parser, key, value, length); break;
    case KEY_INPUT: options->input = value; break;
    case KEY_OUTPUT: options->output = value; break;
    case KEY_EXAMPLE: options->example = true; break;
    case KEY_ENGINE: options->engine_count = read_names(parser, key, options->engines); break;
    case KEY_FAULT: read_fault(parser); break;
    case KEY_FAULTS:
        options->drill.kind_count = read_names(parser, key, options->drill.kinds);
        break;
    case KEY_VICTIMS: read_victims(parser); break;
    case KEY_NCCL_WAIT: options->drill.nccl_wait_ms = read_ms(parser); break;
    case KEY_NCCL_THREADS: config->nccl_threads = (uint32_t)read_count(parser, 1, 16); break;
    case KEY_NCCL_SOCKETS: config->nccl_sockets = (uint32_t)read_count(parser, 1, 64); break;
    case KEY_NCCL_CHANNELS: config->nccl_channels = read_count(parser, 1, 64); break;
    case KEY_NCCL_BUFFER: config->nccl_buffer_bytes = read_bytes(parser); break;
    case KEY_SUDO: options->sudo = true; break;
    case KEY_DEVICE: config->device = read_name(parser, key, value, length); break;
    case KEY_PATH: config->path = read_name(parser, key, value, length); break;
    case KEY_COMPRESS: config->compress = read_name(parser, key, value, length); break;
    case KEY_LANES: config->lanes = read_lanes(parser); break;
    case KEY_SOCKETS: config->sockets_per_lane = (uint32_t)read_count(parser, 1, 8); break;
    case KEY_SEGMENT: config->segment_bytes = read_bytes(parser); break;
    case KEY_STEPS:
        options->steps =
            read_count(parser, 1, options->command == COMMAND_TRAIN ? INT32_MAX : 1000000);
        break;
    case KEY_WARMUP: options->warmup = read_count(parser, 0, 1000000); break;
    case KEY_TIMEOUT: config->timeout_ms = read_ms(parser); break;
    case KEY_ARRIVAL_TIMEOUT: config->arrival_timeout_ms = read_ms(parser); break;
    case KEY_ABORT_TIMEOUT: config->abort_timeout_ms = read_ms(parser); break;
    case KEY_JOIN_TIMEOUT: config->join_timeout_ms = read_ms(parser); break;
    default:
        (key >= KEY_CHECKPOINT_DIR ? read_training_flag : read_measuring_flag)(parser, key);
        break;
    }
}
