#include "app/config/options.h"

#include "app/config/flags.h"
#include "app/config/scheduler.h"
#include "app/io/exit_status.h"

#include <stdlib.h>
#include <string.h>

#define RANK_FIELD "{rank}"
#define EXIT_STATUSES                                                                          \
    "\vExit status: 0 success; 1 a wrong result or a failed check; 2 bad usage or input; 3 a " \
    "rank or link failed, or ranks disagree; 4 something asked for is unavailable."

static const struct {
    char *name;
    const char *summary;
} COMMANDS[] = {
    [COMMAND_RUN] = {"thorring run", "Sums a gradient across ranks with each engine, checks every "
                                     "element and times the steps." EXIT_STATUSES},
    [COMMAND_SWEEP] = {"thorring sweep", "Times the step for each size, link rate and engine, "
                                         "beside the ideal." EXIT_STATUSES},
    [COMMAND_DRILL] = {"thorring drill",
                       "Injects each fault into each engine, and checks the verdict, how soon it "
                       "comes, the abort, and a sum on a rebuilt communicator. Here the size is "
                       "32MiB, and each --fault is a row of its own." EXIT_STATUSES},
    [COMMAND_DOCTOR] = {"thorring doctor",
                        "Examines this machine, or every host and link of a cluster, and gives the "
                        "command that mends each thing that it warns of. It changes nothing.\vExit "
                        "status: 0 no warning; 1 a warning; 2 bad usage or input."},
    [COMMAND_DEPLOY] = {"thorring deploy",
                        "Puts this build, NCCL and the libraries that they need in "
                        "~/.local/share/thorring on every host, where the other commands find "
                        "them. It needs no root." EXIT_STATUSES},
    [COMMAND_TRAIN] = {"thorring train",
                       "Trains a least-squares model across ranks, saves checkpoints, and carries "
                       "on after a failure. The same command again resumes. Here there are 100 "
                       "steps, and one engine." EXIT_STATUSES},
};

static void check_combination(const struct parser *parser)
{
    static const enum key clashes[][2] = {
        {KEY_HOSTFILE, KEY_HOSTS},   {KEY_RENDEZVOUS, KEY_HOSTFILE}, {KEY_RENDEZVOUS, KEY_HOSTS},
        {KEY_RENDEZVOUS, KEY_RANKS}, {KEY_EXAMPLE, KEY_INPUT},       {KEY_EXAMPLE, KEY_SIZE},
        {KEY_EXAMPLE, KEY_DTYPE},    {KEY_INPUT, KEY_SIZE},          {KEY_INPUT, KEY_DTYPE},
        {KEY_INPUT, KEY_SIZES},      {KEY_INPUT, KEY_MIN_BYTES},     {KEY_SIZES, KEY_MIN_BYTES},
        {KEY_NSYS, KEY_RENDEZVOUS}};
    static const enum key needs[][2] = {{KEY_MIN_BYTES, KEY_MAX_BYTES},
                                        {KEY_MAX_BYTES, KEY_MIN_BYTES},
                                        {KEY_FACTOR, KEY_MIN_BYTES},
                                        {KEY_CHECKPOINT_EVERY, KEY_CHECKPOINT_DIR}};
    for (size_t i = 0; i < LENGTH(clashes); i++)
        if (parser->given[clashes[i][0]] && parser->given[clashes[i][1]])
            argp_error(parser->state, "--%s cannot go with --%s", flag_name(clashes[i][0]),
                       flag_name(clashes[i][1]));
    for (size_t i = 0; i < LENGTH(needs); i++)
        if (parser->given[needs[i][0]] && !parser->given[needs[i][1]])
            argp_error(parser->state, "--%s needs --%s", flag_name(needs[i][0]),
                       flag_name(needs[i][1]));
}

static void list_sweep_values(const struct parser *parser)
{
    struct options *options = parser->options;
    if (parser->given[KEY_MIN_BYTES]) {
        if (parser->min_bytes == 0 || parser->min_bytes > parser->max_bytes)
            argp_error(parser->state, "-b must be above 0, and no larger than -e");
        options->sweep.size_count = 0;
        for (uint64_t bytes = parser->min_bytes; bytes <= parser->max_bytes;) {
            options->sweep.sizes[options->sweep.size_count++] = bytes;
            if (__builtin_mul_overflow(bytes, parser->factor, &bytes))
                break;
        }
    }
    if (options->sweep.size_count == 0)
        options->sweep.sizes[options->sweep.size_count++] = options->bytes;
    if (options->sweep.rate_count == 0)
        options->sweep.rates_bps[options->sweep.rate_count++] = options->link_rate_bps;
}

/* Each of a scheduler's copies would start a whole job of its own. */
static void refuse_copies(const struct parser *parser, const struct placement *placement,
                          const char *what)
{
    if (placement->scheduler && placement->world != 1)
        argp_failure(parser->state, EXIT_USAGE, 0,
                     "%s starts ranks of its own, but %s has made this process rank %d of a job; "
                     "start it once, or set THORRING_RANK=0 THORRING_WORLD=1 to say that it is "
                     "alone",
                     what, placement->scheduler, placement->rank);
}

static void complete_rendezvous(const struct parser *parser, const struct placement *placement)
{
    thorring_config *config = &parser->options->config;
    const char *named = getenv("THORRING_RENDEZVOUS");
    if (!parser->given[KEY_RANK])
        config->rank = placement->scheduler ? placement->rank : -1;
    if (!parser->given[KEY_WORLD])
        config->world = placement->world;
    if (!config->rendezvous)
        config->rendezvous = named && *named ? named : placement->rendezvous;
    if (config->rank < 0 || config->world == 0)
        argp_error(parser->state, "one rank of a job needs %s, or a scheduler that says",
                   config->rank < 0 ? "--rank or THORRING_RANK" : "--world or THORRING_WORLD");
    if (!*config->rendezvous && config->world > 1)
        argp_failure(parser->state, EXIT_USAGE, 0,
                     "rank %d of %d needs --rendezvous HOST:PORT or THORRING_RENDEZVOUS, with rank "
                     "0's host%s",
                     config->rank, config->world, placement->advice);
}

/* Decides whether this process is one rank, or starts ranks. */
static void take_place(const struct parser *parser)
{
    static struct placement placement;
    struct options *options = parser->options;
    const bool *given = parser->given;
    struct error error;
    bool is_told = given[KEY_RANK] && given[KEY_WORLD] && given[KEY_RENDEZVOUS];
    if (!is_told && scheduler_find(&placement, &error) != THORRING_OK)
        argp_failure(parser->state, EXIT_USAGE, 0, "%s", error.message);
    const char *starter = !flag_applies(KEY_RENDEZVOUS, options->command) ? "this command"
                          : given[KEY_RANKS]                              ? "-n"
                          : given[KEY_HOSTFILE]                           ? "--hostfile"
                          : given[KEY_HOSTS]                              ? "--hosts"
                          : given[KEY_NSYS]                               ? "--nsys"
                                                                          : NULL;
    const char *named = getenv("THORRING_RENDEZVOUS");
    bool has_place_flag = given[KEY_RANK] || given[KEY_WORLD] || given[KEY_RENDEZVOUS];
    if (starter && has_place_flag)
        argp_error(parser->state, "--rank and --world cannot go with %s", starter);
    if (starter)
        refuse_copies(parser, &placement, starter);
    if (starter || !(has_place_flag || placement.scheduler || (named && *named)))
        return;
    complete_rendezvous(parser, &placement);
    if (placement.scheduler && !given[KEY_RANK]) {
        options->local_rank = placement.local_rank;
        options->silent = placement.merges_output && placement.rank > 0;
    }
}

static void check_training(const struct parser *parser)
{
    const struct options *options = parser->options;
    if (options->engine_count > 1)
        argp_error(parser->state, "training takes one --engine");
    if (options->dtype == THORRING_I32)
        argp_error(parser->state, "parameters are bf16, f16 or f32, not i32");
    if (options->bytes < thorring_dtype_bytes(options->dtype))
        argp_error(parser->state, "--size leaves room for no parameter");
}

static bool runs_engine(const struct options *options, thorring_engine engine)
{
    bool found = false;
    for (unsigned i = 0; i < options->engine_count; i++)
        found |= options->engines[i] == engine;
    return found;
}

/* A setting that no engine of the job reads would be ignored without a word. */
static void check_nccl_flags(const struct parser *parser)
{
    const bool runs_tuned = runs_engine(parser->options, THORRING_ENGINE_NCCL_TUNED);
    for (int key = KEY_NCCL_THREADS; key <= KEY_NCCL_BUFFER; key++)
        if (parser->given[key] && !runs_tuned)
            argp_error(parser->state, "--%s needs --engine nccl-tuned", flag_name(key));
    if (parser->given[KEY_NCCL_WAIT] && !runs_tuned &&
        !runs_engine(parser->options, THORRING_ENGINE_NCCL))
        argp_error(parser->state, "--nccl-wait needs --engine nccl or nccl-tuned");
}

/* NCCL reads its settings once a process, so a rank that no launcher restarts has one set. */
static void keep_one_nccl_engine(const struct parser *parser)
{
    struct options *options = parser->options;
    if (!runs_engine(options, THORRING_ENGINE_NCCL) ||
        !runs_engine(options, THORRING_ENGINE_NCCL_TUNED))
        return;
    if (options->engines_named)
        argp_error(parser->state, "with --rendezvous, nccl and nccl-tuned need separate runs");
    options->engine_count--;
}

static void conclude(const struct parser *parser)
{
    struct options *options = parser->options;
    check_combination(parser);
    if (!parser->is_launched)
        take_place(parser);
    options->engines_named = parser->given[KEY_ENGINE];
    if (options->lanes_counted && (options->hostfile || options->hosts))
        argp_error(parser->state,
                   "on other hosts, --lanes takes interface names, globs or addresses");
    list_sweep_values(parser);
    if (options->command == COMMAND_TRAIN)
        check_training(parser);
    if (options->example) {
        options->dtype = THORRING_I32;
        options->bytes = 5 * sizeof(int32_t);
    }
    if (options->dtype == THORRING_I32 && options->op == THORRING_AVG)
        argp_error(parser->state, "i32 values have no average; use --op sum");
    if (options->config.rendezvous)
        keep_one_nccl_engine(parser);
    check_nccl_flags(parser);
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
    struct parser *parser = state->input;
    parser->state = state;
    if (key == ARGP_KEY_END) {
        conclude(parser);
        return 0;
    }
    if (key == ARGP_KEY_ARG)
        argp_error(state, "unexpected argument '%s'", value);
    if (key == 0 || !flag_name(key))
        return ARGP_ERR_UNKNOWN;
    parser->flag = flag_name(key);
    parser->value = value ? value : "";
    parser->given[key] = true;
    if (value && !*value)
        argp_error(state, "--%s: the value is empty", parser->flag);
    flag_read(parser, key);
    return 0;
}

static void parse(int argc, char **argv, bool is_launched, struct options *options)
{
    *options = (struct options){
        .argc = argc,
        .argv = argv,
        .config = THORRING_CONFIG_INITIALIZER,
        .engines = {THORRING_ENGINE_RING, THORRING_ENGINE_NCCL, THORRING_ENGINE_NCCL_TUNED},
        .engine_count = 3,
        .bytes = 256 * MIB,
        .local_rank = -1,
        .steps = 3,
        .warmup = 1};
    options->config.timeout_ms = 10000;
    options->config.abort_timeout_ms = 5000;
    options->config.join_timeout_ms = 60000;
    for (; options->drill.kind_count < FAULT_KINDS; options->drill.kind_count++)
        options->drill.kinds[options->drill.kind_count] = options->drill.kind_count;

    while (!strstr(argv[0], strchr(COMMANDS[options->command].name, ' ') + 1) &&
           options->command + 1 < LENGTH(COMMANDS))
        options->command++;
    if (options->command == COMMAND_DRILL) {
        options->bytes = 32 * MIB;
        options->steps = 1;
    }
    if (options->command == COMMAND_TRAIN) {
        options->steps = 100;
        options->engine_count = 1;
        options->training = (struct training){
            .mtbf_ms = UINT64_C(30) * 86400 * 1000, .seed = 1, .max_restarts = 10};
    }
    struct argp argp = {flags_of(options->command), parse_option,
                        .doc = COMMANDS[options->command].summary};
    struct parser parser = {.options = options, .factor = 2, .is_launched = is_launched};
    argv[0] = COMMANDS[options->command].name;
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&argp, argc, argv, 0, NULL, &parser);
}

void options_parse(int argc, char **argv, struct options *options)
{
    parse(argc, argv, false, options);
}

void options_parse_launched(int argc, char **argv, struct options *options)
{
    parse(argc, argv, true, options);
}

thorring_status path_for_rank(const char *pattern, int rank, char path[static PATH_MAX],
                              struct error *error)
{
    if (strlen(pattern) >= PATH_MAX)
        return FAIL(error, THORRING_INVALID_ARGUMENT, "the path '%.60s...' is too long", pattern);
    *path = '\0';
    for (const char *field; (field = strstr(pattern, RANK_FIELD));
         pattern = field + strlen(RANK_FIELD))
        text_append(path, PATH_MAX, "%.*s%d", (int)(field - pattern), pattern, rank);
    text_append(path, PATH_MAX, "%s", pattern);
    return THORRING_OK;
}

bool path_names_rank(const char *pattern)
{
    return strstr(pattern, RANK_FIELD) != NULL;
}
