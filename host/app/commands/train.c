/* thorring train: attempts at a training job, until one comes to its end. */
#include "app/commands/commands.h"
#include "app/commands/job_runner.h"
#include "app/launch/shaping_choice.h"

#include <inttypes.h>
#include <unistd.h>

/* The wait for an unreachable host doubles up to this limit, which is about one reboot. */
enum { LONGEST_WAIT_S = 60 };

/* Returns false if there is no spare left. */
static bool replace_host(struct hosts *hosts, unsigned rank)
{
    if (rank >= hosts->count || hosts->spares_used == hosts->spare_count)
        return false;
    const struct place *spare = &hosts->spares[hosts->spares_used++];
    console_say("train: %s takes the place of %s", place_name(spare),
                place_name(&hosts->places[rank]));
    hosts->places[rank] = *spare;
    hosts->arranged = false;
    return true;
}

/* For a failed link, the sending host is replaced. Returns false if no spare was used. */
static bool bring_in_spares(struct hosts *hosts, const struct diagnosis *diagnosis)
{
    if (diagnosis->link.known)
        return replace_host(hosts, diagnosis->link.from);
    bool replaced = false;
    LIST_FOR_EACH(culprit, diagnosis->culprits)
        replaced |= replace_host(hosts, *culprit);
    return replaced;
}

struct attempts {
    uint64_t restarts;
    uint64_t failed_step; /* the furthest */
    unsigned wait_s;      /* the last for a host that could not be reached, or 0 */
};

/* The ranks never met, because a host does not answer. */
static bool is_unreachable(const struct outcome *outcome)
{
    return failure_is(outcome->failure, THORRING_FAILURE_UNRESPONSIVE) && !outcome->training;
}

/* Ranks that disagree would only do so again, and a scheduler does its own restarting. A job that
 * cannot make its first start is likelier misspelt than unlucky. */
static bool is_worth_restarting(const struct job_runner *runner, const struct attempts *attempts,
                                thorring_status status, const struct outcome *outcome)
{
    const bool has_spare = runner->hosts.spares_used < runner->hosts.spare_count;
    if (!outcome->failure || status == THORRING_MISMATCH || runner->options.config.rendezvous ||
        runner->options.training.shrinks)
        return false;
    if (exit_status_of(status) == EXIT_FAILED)
        return attempts->restarts > 0 || has_spare || !is_unreachable(outcome);
    return attempts->restarts > 0 && has_spare && outcome->failure->diagnosis.culprits.count > 0;
}

/* A host that is rebooting must not use up the restarts in seconds. */
static void prepare_restart(struct job_runner *runner, struct attempts *attempts,
                            const struct outcome *outcome, const struct error *error)
{
    const struct training *training = &runner->options.training;
    console_say("train: %s\ntrain: restart %" PRIu64 " of at most %" PRIu64 "%s", error->message,
                ++attempts->restarts, training->max_restarts,
                training->folder ? "" : ", from the start, since there is no --checkpoint-dir");
    attempts->failed_step = max_u64(attempts->failed_step, outcome->failure->step);
    const bool waits =
        !bring_in_spares(&runner->hosts, &outcome->failure->diagnosis) && is_unreachable(outcome);
    attempts->wait_s = waits ? (unsigned)min_u64(2 * attempts->wait_s + 1, LONGEST_WAIT_S) : 0;
    if (waits)
        console_say("train: waiting %u s for the host", attempts->wait_s);
    sleep(attempts->wait_s);
}

/* Adds what an attempt that ended with `status` did to the report. Returns whether to try again. */
static bool take_attempt(struct job_runner *runner, struct attempts *attempts,
                         thorring_status status, struct outcome *outcome, struct error *error)
{
    struct training_summary *whole = &runner->report.training;
    if (outcome->training)
        training_add_attempt(whole, outcome->training);
    if (status == THORRING_OK) {
        runner->report.world = (unsigned)whole->model.ranks.count;
        runner->report.ok = training_ranks_agree(whole);
        runner->wrong = !runner->report.ok;
        return false;
    }
    if (is_worth_restarting(runner, attempts, status, outcome)) {
        if (attempts->restarts < runner->options.training.max_restarts) {
            prepare_restart(runner, attempts, outcome, error);
            whole->restarts = attempts->restarts;
            *LIST_ADD(whole->failures) = *outcome->failure;
            *outcome->failure = (struct failure){0};
            return true;
        }
        text_append(error->message, sizeof error->message,
                    "\n  The job has had all of its %" PRIu64 " restarts (--max-restarts).",
                    attempts->restarts);
    }
    runner->failure = outcome->failure;
    outcome->failure = NULL;
    return false;
}

static thorring_status run_attempts(struct job_runner *runner, struct error *error)
{
    for (struct attempts attempts = {0};;) {
        struct outcome outcome = {0};
        const struct round round = {runner->options.engines[0],
                                    .outlives_ranks = runner->options.training.shrinks,
                                    .failed_step = attempts.failed_step};
        const thorring_status status = runner_run_round(runner, &round, &outcome, error);
        const bool restarts = take_attempt(runner, &attempts, status, &outcome, error);
        record_free(OUTCOME_FIELDS, &outcome);
        if (!restarts)
            return status;
    }
}

static thorring_status train(struct job_runner *runner, struct error *error)
{
    const uint64_t start_ns = now_ns();
    TRY(runner_open(runner, error));
    TRY(shaping_choose(&runner->options, runner->world, error));
    thorring_status status = run_attempts(runner, error);
    training_set_total_time(&runner->report.training.time, to_seconds(now_ns() - start_ns));
    return status;
}

int command_train(int argc, char **argv)
{
    static struct job_runner runner;
    struct error error;
    options_parse(argc, argv, &runner.options);
    return runner_close(&runner, train(&runner, &error), &error);
}
