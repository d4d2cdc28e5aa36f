/* One rank of a launched job: `rank --rank R`. Over ssh it starts as `rank --supervise R`. */
#include "app/commands/commands.h"
#include "app/commands/rank_job.h"
#include "app/jobs/probe/probe.h"
#include "app/launch/bundle.h"
#include "app/launch/cabling.h"
#include "app/launch/events.h"
#include "app/launch/protocol.h"
#include "app/launch/supervise.h"
#include "base/machine.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void say(const char *line)
{
    event_send(&(struct event){.say = line});
}

static void show_progress(const char *text)
{
    event_send(&(struct event){.progress = text});
}

static void report_injection(double at_s)
{
    event_send(&(struct event){.injected_s = {true, at_s}});
}

static void tell_verdict(struct failure *failure)
{
    event_send(&(struct event){.verdict = failure});
}

static void tell_start(void)
{
    event_send(&(struct event){.started = true});
}

static void tell_facts(json_t *facts)
{
    event_send(&(struct event){.facts = facts});
    json_decref(facts);
}

/* The address at which ssh reached this host goes first, so that control traffic keeps to the
 * management network where there is one. */
static void on_listening(const char *rendezvous, void *context)
{
    (void)context;
    char address[16] = "";
    const char *connection = getenv("SSH_CONNECTION");
    char after = '\0';
    if (connection && strncmp(rendezvous, "127.", strlen("127.")) != 0)
        (void)sscanf(connection, "%*s %*s %15[0-9.]%c", address, &after);
    char addresses[4096] = "";
    if (after == ' ')
        text_append(addresses, sizeof addresses, "%s,", address);
    text_append(addresses, sizeof addresses, "%s", rendezvous);
    event_send(&(struct event){.listening = addresses});
}

static bool read_job(char *job)
{
    for (size_t length = 0; length < 2 || job[length - 1] || job[length - 2];) {
        ssize_t count = read(STDIN_FILENO, job + length, MAX_JOB_BYTES - length);
        if (count <= 0)
            return false;
        length += (size_t)count;
    }
    return true;
}

static void apply_record(char tag, char *text, struct benchmark_plan *plan)
{
    thorring_config *config = &plan->config;
    switch (tag) {
    case RECORD_VARIABLE: {
        const char *name = strsep(&text, "=");
        /* The library at the launcher's path came with the build. */
        if (strcmp(name, "THORRING_NCCL_LIBRARY") != 0 || !getenv(DEPLOYED_VARIABLE))
            setenv(name, text ? text : "", 1);
        break;
    }
    /* On a host without the launcher's folder, relative paths start from the home folder. */
    case RECORD_FOLDER: (void)!chdir(text); break;
    case RECORD_SECRET: config->secret = text; break;
    case RECORD_RENDEZVOUS: config->rendezvous = text; break;
    case RECORD_RANK: config->rank = (int)strtol(text, NULL, 10); break;
    case RECORD_WORLD: config->world = (int)strtol(text, NULL, 10); break;
    case RECORD_ENGINE: config->engine = (thorring_engine)strtol(text, NULL, 10); break;
    case RECORD_HOST: config->host = text; break;
    case RECORD_LANES: config->lanes = text; break;
    case RECORD_FAILED_STEP: plan->failed_step = strtoull(text, NULL, 10); break;
    case RECORD_SAVES: plan->saves = true; break;
    default: break;
    }
}

static int run_job(char *job, int process, bool *stays)
{
    static char *argv[MAX_JOB_BYTES / 2];
    int argc = 0;
    bool examines = false;
    *stays = false;
    for (char *record = job; *record; record += strlen(record) + 1) {
        *stays |= *record == RECORD_STAYS;
        examines |= *record == RECORD_EXAMINES;
        if (*record == RECORD_ARGUMENT)
            argv[argc++] = record + 1;
    }
    argv[argc] = NULL;
    struct options options;
    options_parse_launched(argc, argv, &options);

    struct benchmark_plan plan = {.options = &options, .config = options.config, .place = process};
    for (char *record = job, *next; *record; record = next) {
        next = record + strlen(record) + 1;
        if (*record == RECORD_SHAPING)
            options.shaping = (enum shaping)strtol(record + 1, NULL, 10);
        apply_record(*record, record + 1, &plan);
    }
    /* A drill or a sweep would say the same before each of its rows. */
    const bool trains = options.command == COMMAND_TRAIN;
    bool is_first_word = trains || options.command == COMMAND_RUN ||
                         (options.command == COMMAND_SWEEP && plan.saves);
    /* In training, any rank may come to be rank 0. */
    bool speaks = plan.config.rank == 0 || trains;
    plan.config.on_listening = on_listening;
    plan.log = (struct job_log){speaks && is_first_word ? say : NULL, speaks ? show_progress : NULL,
                                report_injection, tell_verdict, tell_start};

    struct job_end end = {THORRING_OK};
    struct error error = {THORRING_OK, ""};
    if (examines)
        probe_run(&plan, tell_facts);
    else
        end.status = run_rank_job(&plan, &end.outcome, &error);
    if (end.status != THORRING_OK)
        COPY_TEXT(end.message, error.message);
    else if (!speaks)
        record_free(OUTCOME_FIELDS, &end.outcome);
    event_send(&(struct event){.end = &end});
    record_free(OUTCOME_FIELDS, &end.outcome);
    /* CUDA's exit handlers would wait for the thread that is stuck. */
    if (plan.stuck)
        _exit(exit_status_of(end.status));
    return exit_status_of(end.status);
}

static int be_rank(int rank)
{
    static char job[MAX_JOB_BYTES];
    if (!events_open())
        return EXIT_UNAVAILABLE;
    struct machine_id machine = machine_identify();
    struct hello hello = {.interfaces = cabling_describe()};
    COPY_TEXT(hello.version, thorring_version());
    snprintf(hello.machine, sizeof hello.machine, "%s/%" PRIu64, machine.boot, machine.network);
    event_send(&(struct event){.hello = &hello});
    json_decref(hello.interfaces);
    int exit_status = EXIT_FAILED;
    for (bool stays = true; stays && read_job(job);)
        exit_status = run_job(job, rank, &stays);
    return exit_status;
}

int command_rank(int argc, char **argv)
{
    if (argc == 4 && !announce_to_supervisor(argv[3]))
        return EXIT_UNAVAILABLE;
    if ((argc == 3 || argc == 4) && strcmp(argv[1], "--rank") == 0)
        return be_rank((int)strtol(argv[2], NULL, 10));
    if (argc == 3 && strcmp(argv[1], "--supervise") == 0)
        return supervise(argv[2]);
    if (argc == 3 && strstr(argv[1], "--profile") == argv[1])
        return supervise_profiled(argv[2], strcmp(argv[1], "--profile-as-root") == 0);
    console_say("thorring: 'rank' is for the launcher; to be one rank, use run --rendezvous");
    return EXIT_USAGE;
}
