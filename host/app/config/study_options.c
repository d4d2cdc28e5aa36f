#include "app/config/study_options.h"

#include "app/io/exit_status.h"

#include <argp.h>
#include <string.h>

#define PART_NAMES "deploy, doctor, selftest, tune, step, sweep, drill, capture"

enum { SIZE = 256, SSH, SUDO, OUTPUT, LABEL, QUICK, SKIP, TIME_LIMIT, PROGRAM };

static const struct argp_option OPTIONS[] = {
    {"size", SIZE, "SIZE", .doc = "size of the gradient on each rank (14GB)"},
    {"ssh", SSH, "COMMAND", .doc = "use this command in place of ssh"},
    {"sudo", SUDO, .doc = "allow root on the hosts, to cap NCCL's rate and to trace CUDA"},
    {"output", OUTPUT, "FOLDER", .doc = "a new folder for the results (study-DATE-TIME)"},
    {"label", LABEL, "TEXT", .doc = "a title for the page"},
    {"quick", QUICK, .doc = "rehearse, with fewer steps, cases and engines"},
    {"skip", SKIP, "PARTS", .doc = "leave out some of " PART_NAMES},
    {"time-limit", TIME_LIMIT, "TIME", .doc = "limit for each part (worked out from the size)"},
    {"program", PROGRAM, "FILE", .doc = "run the jobs with another build of thorring"},
    {NULL, 'h', .flags = OPTION_HIDDEN},
    {0}};

static void read_skip(char *list, const struct argp_state *state)
{
    for (const char *name; (name = strsep(&list, ","));) {
        unsigned id = 0;
        while (id < PARTS && strcmp(name, part_name(id)) != 0)
            id++;
        if (id == PARTS)
            argp_error(state, "--skip '%s': not one of " PART_NAMES, name);
        else
            ((struct study_options *)state->input)->skip[id] = true;
    }
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
    struct study_options *options = state->input;
    switch (key) {
    case SIZE:
        if (!parse_bytes(value, &options->bytes) || options->bytes == 0)
            argp_error(state, "--size '%s': not a size, such as 14GB", value);
        break;
    case TIME_LIMIT:
        if (!parse_duration_ms(value, &options->time_limit_ms) || options->time_limit_ms == 0)
            argp_error(state, "--time-limit '%s': not a time, such as 600 or 10m", value);
        break;
    case SSH: options->ssh = *value ? value : NULL; break;
    case SUDO: options->sudo = true; break;
    case OUTPUT: options->output = value; break;
    case LABEL: options->label = value; break;
    case QUICK: options->quick = true; break;
    case SKIP: read_skip(value, state); break;
    case PROGRAM: options->program = value; break;
    case 'h': argp_state_help(state, stdout, ARGP_HELP_STD_HELP); break;
    case ARGP_KEY_NO_ARGS: argp_error(state, "name a hostfile, with one host on each line"); break;
    case ARGP_KEY_ARG:
        if (options->hostfile)
            argp_error(state, "unexpected argument '%s'", value);
        options->hostfile = value;
        break;
    default: return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void study_parse_options(int argc, char **argv, struct study_options *options)
{
    static char name[] = "thorring study";
    const struct argp argp = {
        OPTIONS, parse_option, "HOSTFILE",
        "Deploys, checks, tunes, measures, drills and profiles a cluster, unattended. The results "
        "go into one folder, with one page to read.\v"
        "The exit status is the first that applies: 2 bad usage or input; 1 a wrong result or a "
        "failed check; 3 a part failed or ran out of time; 4 something was left out; otherwise 0. "
        "The doctor's warnings do not change it."};
    *options = (struct study_options){.bytes = 14000000000, .label = ""};
    argv[0] = name;
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&argp, argc, argv, 0, NULL, options);
}
