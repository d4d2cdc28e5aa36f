/* A round has three stages. Every rank is started and says hello; rank 0 gets its job and says
 * where it listens; the others get theirs. From then on the ranks keep their own deadlines. */
#include "app/launch/launch.h"

#include "app/io/console.h"
#include "app/launch/cabling.h"
#include "app/launch/network.h"
#include "app/launch/protocol.h"
#include "app/launch/ranks.h"
#include "app/launch/results.h"
#include "base/thread.h"

#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* After one rank's failure, how long the others have to give their own account. */
#define GRACE_NS (1500 * MS)
#define DISMISSAL_NS (3 * SECOND)

/* By default sshd drops logins beyond ten at once. */
enum { LOGINS_AT_ONCE = 8 };

struct launcher {
    const struct options *options;
    struct hosts *hosts;
    unsigned started;
    unsigned greeted;
    char machine[64]; /* that of every rank so far, or empty */
    struct script network;
    int signals;
    sigset_t mask_before;
    int interrupted_by;
    bool dismissed;
    bool rearranged; /* the processes are in the wrong order, and start again */
    struct rank ranks[THORRING_MAX_RANKS];
    struct host_network networks[THORRING_MAX_RANKS];

    const struct round *round;
    unsigned world;
    unsigned members[THORRING_MAX_RANKS]; /* the round's ranks, as places in `ranks` */
    char secret[65];
    uint64_t deadline_ns;
    bool has_verdict;
    bool outlives_ranks;
    uint64_t silence_ns; /* since the last event, not counting time that we were stopped */
    struct results results;
};

static uint64_t to_ns(uint64_t ms)
{
    return min_u64(ms, UINT32_MAX) * MS;
}

/* nsys writes its report after the rank has ended. */
static uint64_t profiler_ns(const struct launcher *launcher)
{
    return launcher->options->nsys ? 300 * SECOND : 0;
}

static const char *host_of(const struct launcher *launcher, unsigned rank)
{
    return place_name(&launcher->hosts->places[rank]);
}

static bool has_failed(const struct launcher *launcher)
{
    return results_has_failed(&launcher->results);
}

static void wait_at_most(struct launcher *launcher, uint64_t patience_ns)
{
    if (!launcher->has_verdict)
        launcher->deadline_ns = min_u64(launcher->deadline_ns, now_ns() + patience_ns);
}

/* Where the job outlives ranks, they keep their own deadlines until it has a result or no majority.
 */
static void wait_after_failure(struct launcher *launcher, uint64_t patience_ns)
{
    unsigned working = 0;
    for (unsigned index = 0; index < launcher->started; index++)
        working += launcher->ranks[index].process.pid && !launcher->results.ranks[index].reported;
    if (!launcher->outlives_ranks || launcher->results.has_product ||
        2 * working <= launcher->world)
        wait_at_most(launcher, patience_ns);
}

static void note_trouble(struct launcher *launcher, const struct error *error)
{
    if (!launcher->results.trouble.status && !launcher->dismissed)
        launcher->results.trouble = *error;
    wait_after_failure(launcher, launcher->greeted == launcher->hosts->count ? GRACE_NS : 0);
}

static void send_jobs(struct launcher *launcher, unsigned first, unsigned end,
                      const char *rendezvous)
{
    struct error error;
    for (unsigned rank = first; rank < end && !has_failed(launcher); rank++) {
        unsigned index = launcher->members[rank];
        struct assignment assignment = {launcher->options,
                                        launcher->round,
                                        &launcher->hosts->places[index],
                                        rank,
                                        launcher->world,
                                        rendezvous,
                                        launcher->secret};
        if (assignment_send(launcher->ranks[index].process.input, &assignment, &error) !=
            THORRING_OK)
            note_trouble(launcher, &error);
    }
}

static void send_first_job(struct launcher *launcher)
{
    launcher->deadline_ns =
        launcher->world > 1 ? now_ns() + to_ns(launcher->options->config.join_timeout_ms) : NEVER;
    send_jobs(launcher, 0, 1, *launcher->machine ? "127.0.0.1:0" : "0.0.0.0:0");
}

static void greet(struct launcher *launcher, unsigned rank, const struct hello *hello)
{
    const char *version = *hello->version ? hello->version : "unknown";
    if (strcmp(version, thorring_version()) != 0) {
        struct error error;
        error_format(&error, THORRING_MISMATCH,
                     "rank %u (%s) has thorring version %s, but this is version %s", rank,
                     host_of(launcher, rank), version, thorring_version());
        blame(&error, THORRING_FAILURE_MISMATCH, (int)rank);
        note_trouble(launcher, &error);
        return;
    }
    launcher->ranks[rank].greeted = true;
    if (launcher->greeted == 0 || strcmp(launcher->machine, hello->machine) != 0)
        COPY_TEXT(launcher->machine, launcher->greeted == 0 ? hello->machine : "");
    cabling_read(hello, &launcher->networks[rank]);
    if (++launcher->greeted < launcher->hosts->count || has_failed(launcher))
        return;
    launcher->rearranged = cabling_arrange(launcher->hosts, launcher->networks, launcher->options);
    if (!launcher->rearranged)
        send_first_job(launcher);
}

/* The others may still be ending NCCL, or handing back a large gradient. */
static uint64_t teardown_ns(const struct launcher *launcher)
{
    return 2 * to_ns(launcher->options->config.abort_timeout_ms) + 30 * SECOND +
           profiler_ns(launcher);
}

/* An excluded rank may know first, so the others also get a timeout in which to notice. */
static void take_verdict(struct launcher *launcher, unsigned rank, struct failure **failure)
{
    const thorring_config *config = &launcher->options->config;
    results_take_verdict(&launcher->results, rank, failure);
    if (!launcher->has_verdict)
        launcher->deadline_ns = now_ns() + to_ns(config->abort_timeout_ms) +
                                to_ns(config->timeout_ms) + GRACE_NS + profiler_ns(launcher);
    launcher->has_verdict = true;
}

static void take_rendezvous(struct launcher *launcher, const char *address)
{
    launcher->deadline_ns = NEVER;
    /* Control must keep off a private network's shaped lanes. Its rank 0 may be any process. */
    char control[32];
    snprintf(control, sizeof control, "%s%s", network_control_address(launcher->members[0]).text,
             strchrnul(address, ':'));
    send_jobs(launcher, 1, launcher->world, launcher->network.pid ? control : address);
}

static void take_event(struct launcher *launcher, unsigned rank, struct event *event)
{
    struct error error;
    if (event->hello && !launcher->ranks[rank].greeted) {
        greet(launcher, rank, event->hello);
    } else if (event->end && !launcher->results.ranks[rank].reported) {
        results_take_end(&launcher->results, rank, event->end);
        wait_after_failure(launcher, event->end->status || launcher->outlives_ranks
                                         ? GRACE_NS
                                         : teardown_ns(launcher));
    } else if (event->verdict) {
        take_verdict(launcher, rank, &event->verdict);
    } else if ((event->capture_piece || event->capture_end) && launcher->options->nsys) {
        if (capture_take(&launcher->ranks[rank].capture, launcher->options->nsys,
                         launcher->results.engine, rank, event, &error))
            note_trouble(launcher, &error);
    } else if (event->facts) {
        results_take_facts(&launcher->results, rank, event->facts);
    } else if (event->injected_s.known) {
        results_take_injection(&launcher->results, rank, event->injected_s.value);
    } else if (event->listening && !has_failed(launcher)) {
        take_rendezvous(launcher, event->listening);
    } else if (event->started && launcher->round) {
        launcher->outlives_ranks = launcher->round->outlives_ranks;
        if (launcher->outlives_ranks && !launcher->results.has_product)
            launcher->deadline_ns = NEVER;
    } else if (event->say) {
        console_say("%s", event->say);
    } else if (event->progress) {
        console_progress(event->progress);
    }
}

/* A line that is not JSON is ignored: a rank that is killed may leave half a line behind. */
static void read_event(struct launcher *launcher, unsigned rank, const char *line)
{
    struct event event = {0};
    struct error error;
    json_t *json = json_loads(line, 0, NULL);
    launcher->silence_ns = 0;
    if (json && record_read(EVENT_FIELDS, &event, json, &error) != THORRING_OK) {
        error_format(&error, THORRING_PROTOCOL_ERROR,
                     "rank %u (%s) sent an event that cannot be read: %s. Run `thorring deploy` to "
                     "put this build on every host.",
                     rank, host_of(launcher, rank), error.message);
        note_trouble(launcher, &error);
    }
    json_decref(json);
    take_event(launcher, rank, &event);
    record_free(EVENT_FIELDS, &event);
}

static void listen_to(struct launcher *launcher, unsigned index)
{
    struct rank *rank = &launcher->ranks[index];
    for (unsigned stream = 0; stream < STREAM_COUNT; stream++) {
        for (char *line; (line = process_read_line(&rank->process, stream));) {
            const char *marker = stream == STREAM_EVENTS ? strstr(line, EVENT_MARKER) : NULL;
            if (marker) {
                read_event(launcher, index, marker + strlen(EVENT_MARKER));
            } else if (*line && !launcher->dismissed) {
                /* What nsys prints on standard output is its progress. */
                if (stream != STREAM_EVENTS || !launcher->options->nsys)
                    console_say("[rank %u] %s", index, line);
                COPY_TEXT(rank->last_words, line);
            }
        }
    }
}

static void start_more(struct launcher *launcher)
{
    const struct place *places = launcher->hosts->places;
    while (launcher->started < launcher->hosts->count && !has_failed(launcher)) {
        unsigned next = launcher->started;
        unsigned logging_in = 0;
        for (unsigned rank = 0; rank < next; rank++)
            logging_in += launcher->ranks[rank].process.remote && !launcher->ranks[rank].greeted &&
                          strcmp(place_host(&places[rank]), place_host(&places[next])) == 0;
        if (logging_in >= LOGINS_AT_ONCE)
            return;
        struct error error;
        if (process_start(&launcher->ranks[launcher->started++].process, launcher->options,
                          &places[next], next, launcher->network.pid, &error) != THORRING_OK)
            note_trouble(launcher, &error);
    }
}

static bool is_left_out(const struct launcher *launcher, unsigned index)
{
    return !launcher->round || (launcher->round->left_out && launcher->round->left_out[index]);
}

/* Returns how many processes still run. */
static unsigned serve_once(struct launcher *launcher)
{
    struct pollfd fds[1 + STREAM_COUNT * THORRING_MAX_RANKS] = {{launcher->signals, POLLIN, 0}};
    size_t count = 1;
    for (unsigned rank = 0; rank < launcher->started; rank++)
        for (unsigned stream = 0; stream < STREAM_COUNT; stream++)
            fds[count++] =
                (struct pollfd){launcher->ranks[rank].process.streams[stream].fd, POLLIN, 0};
    uint64_t start_ns = now_ns();
    poll_until(fds, count, min_u64(launcher->deadline_ns, start_ns + SECOND));
    launcher->silence_ns += min_u64(now_ns() - start_ns, SECOND);
    for (struct signalfd_siginfo signal; read(launcher->signals, &signal, sizeof signal) > 0;)
        if (signal.ssi_signo != SIGCHLD)
            launcher->interrupted_by = (int)signal.ssi_signo;

    unsigned running = 0;
    for (unsigned index = 0; index < launcher->started; index++) {
        struct rank *rank = &launcher->ranks[index];
        bool ended = process_collect(&rank->process);
        listen_to(launcher, index);
        if (ended)
            results_take_exit(&launcher->results, index);
        if (ended && !launcher->results.ranks[index].reported && !is_left_out(launcher, index)) {
            struct error error;
            explain_end(rank, index, &launcher->hosts->places[index], launcher->network.pid != 0,
                        &error);
            note_trouble(launcher, &error);
        }
        running += rank->process.pid != 0;
    }
    return running;
}

static bool awaits_a_rank(const struct launcher *launcher)
{
    for (unsigned rank = 0; rank < launcher->world; rank++) {
        unsigned index = launcher->members[rank];
        bool runs = index < launcher->started ? launcher->ranks[index].process.pid != 0
                                              : !has_failed(launcher);
        if (runs && !(launcher->round->stays && launcher->results.ranks[index].reported) &&
            !results_has_lost(&launcher->results, index))
            return true;
    }
    return false;
}

/* Rank 0 shows progress several times a second, and if it stops the others say so. Silence beyond
 * all their deadlines means that none is left to. */
static bool all_are_silent(const struct launcher *launcher)
{
    const thorring_config *config = &launcher->options->config;
    return launcher->silence_ns > to_ns(config->join_timeout_ms) + to_ns(config->timeout_ms) +
                                      3 * SECOND + profiler_ns(launcher);
}

static void name_the_silent(struct launcher *launcher)
{
    const struct results *results = &launcher->results;
    bool all_greeted = launcher->greeted == launcher->hosts->count;
    const unsigned *index = launcher->members;
    while (all_greeted ? results->ranks[*index].reported : launcher->ranks[*index].greeted)
        index++;
    error_format(&launcher->results.trouble, THORRING_TIMEOUT, "rank %u (%s) %s", *index,
                 host_of(launcher, *index),
                 all_are_silent(launcher) ? "has stopped answering, and so has every other rank"
                 : results->reported      ? "did not finish with the others"
                 : all_greeted            ? "did not begin to listen within the join timeout"
                               : "is unreachable: it did not start within the join timeout");
    blame(&launcher->results.trouble, THORRING_FAILURE_UNRESPONSIVE, (int)*index);
}

static void dismiss_all(struct launcher *launcher)
{
    unsigned running = 0;
    launcher->dismissed = true;
    for (struct rank *rank = launcher->ranks; rank < launcher->ranks + launcher->started; rank++) {
        process_dismiss(&rank->process);
        if (!rank->greeted)
            process_close(&rank->process);
        running += rank->process.pid != 0;
    }
    for (uint64_t deadline_ns =
             now_ns() + DISMISSAL_NS + (launcher->interrupted_by ? 0 : profiler_ns(launcher));
         running > 0 && now_ns() < deadline_ns;) {
        launcher->deadline_ns = min_u64(deadline_ns, now_ns() + 10 * MS);
        running = serve_once(launcher);
    }
    for (unsigned rank = 0; rank < launcher->started; rank++) {
        process_close(&launcher->ranks[rank].process);
        draft_close(&launcher->ranks[rank].capture.draft);
    }
    script_stop(&launcher->network);
    console_progress("");
}

static _Noreturn void end_by_interrupt(int interrupt)
{
    sigset_t none;
    sigemptyset(&none);
    console_say("thorring: interrupted; the ranks have been stopped");
    signal(interrupt, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    raise(interrupt);
    _exit(128 + interrupt); /* a container's first process ignores it */
}

static void begin_round(struct launcher *launcher, const struct round *round)
{
    uint8_t secret[sizeof launcher->secret / 2];
    randombytes_buf(secret, sizeof secret);
    sodium_bin2hex(launcher->secret, sizeof launcher->secret, secret, sizeof secret);
    launcher->round = round;
    launcher->world = 0;
    for (unsigned index = 0; index < launcher->hosts->count; index++)
        if (!is_left_out(launcher, index))
            launcher->members[launcher->world++] = index;
    launcher->has_verdict = false;
    launcher->silence_ns = 0;
    launcher->deadline_ns = now_ns() + to_ns(launcher->options->config.join_timeout_ms);
    results_begin(&launcher->results, round->engine);
    if (launcher->started > 0)
        send_first_job(launcher);
}

static void serve_round(struct launcher *launcher, const struct round *round)
{
    begin_round(launcher, round);
    for (start_more(launcher);
         awaits_a_rank(launcher) && !launcher->interrupted_by && !launcher->rearranged &&
         !all_are_silent(launcher) && now_ns() < launcher->deadline_ns;
         start_more(launcher))
        serve_once(launcher);
}

static thorring_status check_captures(const struct launcher *launcher, const struct result *result,
                                      struct error *error)
{
    for (unsigned rank = 0; rank < min_u64(result->ranks.count, launcher->world); rank++)
        TRY(capture_check(&launcher->ranks[rank].capture, rank, result, error));
    return THORRING_OK;
}

thorring_status launcher_run(struct launcher *launcher, const struct round *round,
                             struct outcome *outcome, struct error *error)
{
    serve_round(launcher, round);
    if (launcher->rearranged) {
        dismiss_all(launcher);
        memset(launcher->ranks, 0, sizeof launcher->ranks);
        launcher->started = launcher->greeted = 0;
        launcher->dismissed = launcher->rearranged = false;
        serve_round(launcher, round);
    }
    console_progress("");
    if (launcher->interrupted_by) {
        dismiss_all(launcher);
        end_by_interrupt(launcher->interrupted_by);
    }
    launcher->round = NULL;
    struct results *results = &launcher->results;
    if (launcher->outlives_ranks && results->has_product) {
        *outcome = outcome_move(&results->product);
        return THORRING_OK;
    }
    if (!has_failed(launcher) && results->reported < launcher->world)
        name_the_silent(launcher);
    if (!has_failed(launcher) && !results->has_product && !round->examines)
        error_format(&results->trouble, THORRING_PROTOCOL_ERROR, "rank 0 gave no result");
    /* A fault's victim is meant to die. */
    if (results->injected_s.known && results->best >= 0)
        results->trouble.status = THORRING_OK;
    if (has_failed(launcher))
        return results_explain_failure(results, outcome, error);
    *outcome = outcome_move(&results->product);
    return launcher->options->nsys && outcome->result
               ? check_captures(launcher, outcome->result, error)
               : THORRING_OK;
}

json_t *launcher_facts(const struct launcher *launcher, unsigned index)
{
    return launcher->results.ranks[index].facts;
}

thorring_status launcher_open(struct launcher **opened, const struct options *options,
                              struct hosts *hosts, struct error *error)
{
    struct launcher *launcher = *opened = calloc(1, sizeof *launcher);
    if (!launcher)
        return FAIL_MEMORY(error);
    launcher->options = options;
    launcher->hosts = hosts;
    sigset_t caught;
    sigemptyset(&caught);
    sigaddset(&caught, SIGCHLD);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGTERM);
    signal(SIGCHLD, SIG_DFL);
    launcher->signals = signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC);
    if (launcher->signals < 0) {
        free(launcher);
        return FAIL_ERRNO(error, "signalfd");
    }
    thorring_status status = options->shaping == SHAPING_PRIVATE
                                 ? network_open(&launcher->network, options, error)
                                 : THORRING_OK;
    sigprocmask(SIG_BLOCK, &caught, &launcher->mask_before);
    if (status != THORRING_OK)
        launcher_close(launcher);
    return status;
}

void launcher_close(struct launcher *launcher)
{
    dismiss_all(launcher);
    if (launcher->interrupted_by)
        end_by_interrupt(launcher->interrupted_by);
    close_fd(&launcher->signals);
    sigprocmask(SIG_SETMASK, &launcher->mask_before, NULL);
    results_close(&launcher->results);
    free(launcher);
}
