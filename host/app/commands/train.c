/* thorring train: attempts at a training job, until one comes to its end. */
#include "app/commands/commands.h"
#include "app/commands/series.h"
#include "app/config/shaping.h"
#include "app/records/failure.h"
#include "app/records/saved.h"
#include "app/records/training.h"

#include <inttypes.h>
#include <unistd.h>

/* A failed link costs the host at its start. False if no spare was used. */
static bool bring_in_spares(struct hosts *hosts, const json_t *failure)
{
    const unsigned used_before = hosts->spares_used;
    const json_t *link = json_object_get(failure, "link");
    const json_t *blamed = json_is_array(link) ? link : json_object_get(failure, "culprits");
    for (size_t i = 0; i < (json_is_array(link) ? 1 : json_array_size(blamed)); i++) {
        const size_t rank = (size_t)json_integer_value(json_array_get(blamed, i));
        if (rank >= hosts->count || hosts->spares_used == hosts->spare_count)
            continue;
        const struct place *spare = &hosts->spares[hosts->spares_used++];
        console_say("train: %s takes the place of %s", place_name(spare),
                    place_name(&hosts->places[rank]));
        hosts->places[rank] = *spare;
        hosts->arranged = false;
    }
    return hosts->spares_used > used_before;
}

struct attempts {
    uint64_t restarts;
    uint64_t failed_step; /* the furthest */
    unsigned wait_s;      /* the last for a host that could not be reached, or 0 */
};

/* The ranks never met, because a host does not answer. */
static bool is_unreachable(const json_t *failure)
{
    return failure_is(failure, THORRING_FAILURE_UNRESPONSIVE) &&
           !json_object_get(failure, "training");
}

/* Ranks that disagree would only do so again, and a scheduler does its own restarting. A job that
 * cannot make its first start is likelier misspelt than unlucky. */
static bool is_worth_restarting(const struct series *series, const struct attempts *attempts,
                                thorring_status status, const json_t *failure)
{
    const bool has_spare = series->hosts.spares_used < series->hosts.spare_count;
    if (status == THORRING_MISMATCH || series->options.config.rendezvous ||
        series->options.training.shrinks)
        return false;
    if (exit_status_of(status) == EXIT_FAILED)
        return attempts->restarts > 0 || has_spare || !is_unreachable(failure);
    return attempts->restarts > 0 && has_spare &&
           json_array_size(json_object_get(failure, "culprits"));
}

/* A host that is rebooting must not use up the restarts in seconds. */
static void prepare_restart(struct series *series, struct attempts *attempts, const json_t *failure,
                            const struct error *error)
{
    const struct training *training = &series->options.training;
    console_say("train: %s\ntrain: restart %" PRIu64 " of at most %" PRIu64 "%s", error->message,
                ++attempts->restarts, training->max_restarts,
                training->folder ? "" : ", from the start, since there is no --checkpoint-dir");
    attempts->failed_step = max_u64(attempts->failed_step, saved_count(failure, "step"));
    const bool waits = !bring_in_spares(&series->hosts, failure) && is_unreachable(failure);
    attempts->wait_s = waits ? (unsigned)min_u64(2 * attempts->wait_s + 1, 60) : 0;
    if (waits)
        console_say("train: waiting %u s for the host", attempts->wait_s);
    sleep(attempts->wait_s);
}

static thorring_status persevere(struct series *series, struct error *error)
{
    json_t *report = series->report;
    for (struct attempts attempts = {0};;) {
        json_t *result = NULL;
        json_object_set_new(report, "restarts", json_integer((json_int_t)attempts.restarts));
        const struct round round = {series->options.engines[0],
                                    .outlives_ranks = series->options.training.shrinks,
                                    .failed_step = attempts.failed_step};
        thorring_status status = series_run_round(series, &round, &result, error);
        summary_add_attempt(report, status ? json_object_get(result, "training") : result);
        if (status == THORRING_OK) {
            series->wrong = !saved_flag(result, "ok");
            json_decref(result);
            return THORRING_OK;
        }
        bool restarts = is_worth_restarting(series, &attempts, status, result);
        if (restarts && attempts.restarts == series->options.training.max_restarts) {
            text_append(error->message, sizeof error->message,
                        "\n  The job has had all of its %" PRIu64 " restarts (--max-restarts).",
                        attempts.restarts);
            restarts = false;
        }
        if (restarts)
            prepare_restart(series, &attempts, result, error);
        json_object_del(result, "training");
        if (!restarts) {
            series->failure = result;
            return status;
        }
        json_array_append_new(json_object_get(report, "failures"), result);
    }
}

static thorring_status train(struct series *series, struct error *error)
{
    const uint64_t start_ns = now_ns();
    TRY(series_open(series, error));
    summary_begin(series->report);
    TRY(shaping_choose(&series->options, series->world, error));
    thorring_status status = persevere(series, error);
    summary_end(series->report, to_seconds(now_ns() - start_ns));
    return status;
}

int command_train(int argc, char **argv)
{
    static struct series series;
    struct error error;
    options_parse(argc, argv, &series.options);
    return series_close(&series, train(&series, &error), &error, summary_print);
}
