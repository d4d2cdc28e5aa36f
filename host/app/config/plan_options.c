#include "app/config/plan_options.h"

#include "app/io/exit_status.h"
#include "app/io/units.h"

#include <argp.h>
#include <string.h>

/* These limits are far beyond any real cluster, and keep the plan's arithmetic in range. */
#define MOST_HOSTS 1000000
#define MOST_BYTES UINT64_C(1000000000000000)
#define MOST_BPS UINT64_C(1000000000000000)

enum key {
    KEY_HOSTS = 'n',
    KEY_SIZE = 256,
    KEY_LANES,
    KEY_RATE,
    KEY_SLOW,
    KEY_CHECKPOINT,
    KEY_MTBF,
    KEY_RESTART,
    KEY_FROM,
    KEY_JSON
};

static const struct argp_option OPTIONS[] = {
    {"size", KEY_SIZE, "SIZE", .doc = "size of the gradient on each host (14GB)"},
    {"ranks", KEY_HOSTS, "N,...", .doc = "numbers of hosts to plan for (5)"},
    {"lanes", KEY_LANES, "N", .doc = "number of lanes in each link (1)"},
    {"link-rate", KEY_RATE, "[RANK=]RATE",
     .doc = "rate of each lane (25gbit); with RANK, the same as --slow-link"},
    {"slow-link", KEY_SLOW, "RATE",
     .doc = "rate of each lane of one slow link (a quarter of --link-rate)"},
    {"checkpoint-time", KEY_CHECKPOINT, "TIME", .doc = "time to save a checkpoint, such as 50s"},
    {"mtbf", KEY_MTBF, "TIME", .doc = "one host's mean time between failures, such as 30d"},
    {"restart-time", KEY_RESTART, "TIME", .doc = "time to detect a failure and restart (none)"},
    {"from", KEY_FROM, "FILE", .doc = "predict step times from a sweep's JSON report"},
    {"json", KEY_JSON, "FILE", .doc = "write the plan as JSON; - is standard output"},
    {0}};

/* The readers below return NULL for a good value, and otherwise describe what they expected. */
typedef const char *item_reader(struct plan_options *options, const char *item);

static const char *read_hosts(struct plan_options *options, const char *item)
{
    uint64_t hosts;
    if (!parse_count(item, &hosts) || hosts < 1 || hosts > MOST_HOSTS ||
        options->host_counts == MAX_HOST_COUNTS)
        return "a list of at most 64 whole numbers from 1 to 1000000";
    options->hosts[options->host_counts++] = hosts;
    return NULL;
}

static const char *read_rate(const char *text, uint64_t *bps)
{
    bool valid = parse_rate(text, bps) && *bps > 0 && *bps <= MOST_BPS;
    return valid ? NULL : "a rate, such as 25gbit or 500mbit";
}

static const char *read_link_rate(struct plan_options *options, const char *item)
{
    size_t digits = strspn(item, "0123456789");
    if (digits > 0 && item[digits] == '=')
        return read_rate(item + digits + 1, &options->slow_bps);
    return read_rate(item, &options->rate_bps);
}

static const char *read_list(struct plan_options *options, const char *list, item_reader *reader)
{
    for (const char *word = list;; word += strcspn(word, ",") + 1) {
        char item[64];
        snprintf(item, sizeof item, "%.*s", (int)strcspn(word, ","), word);
        const char *wanted = reader(options, item);
        if (wanted || !strchr(word, ','))
            return wanted;
    }
}

static const char *read_time(const char *text, uint64_t *ms)
{
    return parse_duration_ms(text, ms) && *ms > 0 ? NULL : "a time, such as 50s, 10m or 30d";
}

static const char *read_option(struct plan_options *options, int key, const char *value)
{
    switch (key) {
    case KEY_SIZE:
        return parse_bytes(value, &options->bytes) && options->bytes > 0 &&
                       options->bytes <= MOST_BYTES
                   ? NULL
                   : "a size from 1B to 1000TB, such as 14GB";
    case KEY_HOSTS: options->host_counts = 0; return read_list(options, value, read_hosts);
    case KEY_LANES:
        return parse_count(value, &options->lanes) && options->lanes > 0 && options->lanes <= 1024
                   ? NULL
                   : "a whole number from 1 to 1024";
    case KEY_RATE: return read_list(options, value, read_link_rate);
    case KEY_SLOW: return read_rate(value, &options->slow_bps);
    case KEY_RESTART: return read_time(value, &options->restart_ms);
    case KEY_CHECKPOINT: return read_time(value, &options->checkpoint_ms);
    case KEY_MTBF: return read_time(value, &options->mtbf_ms);
    case KEY_FROM: options->from = value; break;
    default: options->json = value; break;
    }
    return *value ? NULL : "a path";
}

static void check_together(struct plan_options *options, const struct argp_state *state)
{
    if ((options->checkpoint_ms == 0) != (options->mtbf_ms == 0))
        argp_error(state, "--checkpoint-time and --mtbf need each other");
    if (options->restart_ms && !options->mtbf_ms)
        argp_error(state, "--restart-time needs --checkpoint-time and --mtbf");
    if (options->slow_bps > options->rate_bps)
        argp_error(state, "the slow link, at %s, is faster than the others, at %s",
                   format_rate(options->slow_bps).text, format_rate(options->rate_bps).text);
    if (options->slow_bps == 0)
        options->slow_bps = divide_up(options->rate_bps, 4);
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
    struct plan_options *options = state->input;
    if (key == ARGP_KEY_END)
        check_together(options, state);
    if (key == ARGP_KEY_ARG && options->from)
        argp_error(state, "unexpected argument '%s'", value);
    key = key == ARGP_KEY_ARG ? KEY_FROM : key;
    for (const struct argp_option *option = OPTIONS; option->name; option++) {
        if (option->key != key)
            continue;
        const char *wanted = read_option(options, key, value);
        if (wanted)
            argp_failure(state, EXIT_USAGE, 0, "--%s '%s': not %s", option->name, value, wanted);
        return 0;
    }
    return ARGP_ERR_UNKNOWN;
}

void plan_parse_options(int argc, char **argv, struct plan_options *options)
{
    static char name[] = "thorring plan";
    const struct argp argp = {
        OPTIONS, parse_option, "[SWEEP.json]",
        "Works out a step's traffic and time, and how often to checkpoint, without a cluster. "
        "Given a sweep's report, also predicts step times from its measurements."};
    *options = (struct plan_options){
        .bytes = 14000000000, .hosts = {5}, .host_counts = 1, .lanes = 1, .rate_bps = 25000000000};
    argv[0] = name;
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&argp, argc, argv, 0, NULL, options);
}
