#include "app/jobs/train/trainer.h"

#include "app/io/progress.h"
#include "app/records/failure.h"
#include "app/records/result.h"

#include <inttypes.h>
#include <stdlib.h>

static json_t *describe_attempt(const struct trainer *trainer)
{
    const uint64_t interval_ns = steps_save_interval_ns(trainer);
    return json_pack("{so sO si si so?}", "time", activities_to_json(trainer->seconds), "failures",
                     trainer->failures, "shrinks", (int)json_array_size(trainer->failures),
                     "checkpoints", (int)trainer->saves, "checkpoint_interval_s",
                     interval_ns ? json_real(to_seconds(interval_ns)) : NULL);
}

static thorring_status summarise(struct trainer *trainer, json_t **result, struct error *error)
{
    struct job *job = &trainer->job;
    const struct position *position = &trainer->state.position;
    uint64_t hash;
    uint64_t hashes[THORRING_MAX_RANKS];
    TRY(gradient_hash(&trainer->parameters, &hash, error));
    TRY(job_gather(job, &hash, hashes, sizeof hash, error));
    json_t *ranks = json_array();
    bool alike = true;
    for (unsigned rank = 0; rank < job->world; rank++) {
        alike &= hashes[rank] == hash;
        json_array_append_new(ranks,
                              json_pack("{si si so so}", "rank", (int)rank, "first_rank",
                                        trainer->first_ranks[rank], "host",
                                        json_text(job->hosts[rank], sizeof *job->hosts),
                                        "params_hash", json_sprintf("%016" PRIx64, hashes[rank])));
    }
    *result = describe_attempt(trainer);
    json_object_update_new(
        *result,
        json_pack("{sb si ss ss ss sI sI sI sf sf so so}", "ok", alike, "world", (int)job->world,
                  "engine", thorring_engine_name(trainer->plan->config.engine), "device",
                  thorring_device_name(thorring_comm_info(job->comm)->device), "dtype",
                  thorring_dtype_name(trainer->options->dtype), "bytes",
                  (json_int_t)trainer->parameters.bytes, "steps", (json_int_t)position->step,
                  "resumed_step", (json_int_t)trainer->resumed_step, "first_loss",
                  position->first_loss, "loss", position->loss, "params_hash",
                  json_sprintf("%016" PRIx64, hash), "ranks", ranks));
    return *result ? THORRING_OK : FAIL_MEMORY(error);
}

/* Ranks are numbered anew, and more than the culprits may have been lost meanwhile. */
static void tell_of_shrink(const struct trainer *trainer, const json_t *failure)
{
    const struct job *job = &trainer->job;
    char ranks[512] = "";
    for (unsigned rank = 0; rank < job->world; rank++)
        text_append(ranks, sizeof ranks, "%s %u (%s)", rank ? "," : "", trainer->first_ranks[rank],
                    job->hosts[rank]);
    job_say(job, "train: %s\ntrain: going on with %u ranks, which began as%s",
            text_of(failure, "message"), job->world, ranks);
}

/* Whoever is rank 0 now speaks for all. */
static thorring_status conduct(struct trainer *trainer, thorring_comm *comm, json_t **result,
                               struct error *error)
{
    struct job *job = &trainer->job;
    const size_t failures = json_array_size(trainer->failures);
    const uint8_t first_rank = (uint8_t)thorring_comm_info(comm)->first_rank;
    job->log.say = thorring_comm_info(comm)->rank == 0 ? trainer->plan->log.say : NULL;
    if (failures == 0 && job->log.tell_start)
        job->log.tell_start();
    TRY(job_form(job, comm, error));
    TRY(job_gather(job, &first_rank, trainer->first_ranks, sizeof first_rank, error));
    if (failures > 0)
        tell_of_shrink(trainer, json_array_get(trainer->failures, failures - 1));
    TRY(steps_settle(trainer, error));
    trainer_lap(trainer);
    TRY(steps_take(trainer, error));
    return summarise(trainer, result, error);
}

/* Replaces `*comm`, and takes `failure`, if the job goes on without the culprits. */
static bool shrink(struct trainer *trainer, thorring_comm **comm, json_t *failure,
                   struct error *error)
{
    thorring_comm *smaller;
    if (!trainer->options->training.shrinks || trainer->job.all_know ||
        error->status == THORRING_MISMATCH || error->status == THORRING_BUFFERS_IN_USE)
        return false;
    if (failure_is(failure, THORRING_FAILURE_UNKNOWN) &&
        trainer->blameless_shrinks++ == trainer->options->training.max_restarts)
        return false;
    trainer->verdict_ns = thorring_last_verdict()->known_ns;
    progress_phase("regrouping", 0);
    fault_injection_recover(&trainer->injection);
    thorring_comm_destroy(trainer->retired);
    trainer->retired = NULL;
    if (thorring_comm_shrink(*comm, &smaller) != THORRING_OK) {
        text_append(error->message, sizeof error->message, "\n  %s", thorring_last_error());
        return false;
    }
    fault_injection_resume(&trainer->injection);
    json_array_append_new(trainer->failures, failure);
    trainer->retired = *comm;
    *comm = smaller;
    return true;
}

static thorring_status persevere(struct trainer *trainer, thorring_comm **comm, json_t **result,
                                 struct error *error)
{
    thorring_status status = called(thorring_comm_create(&trainer->plan->config, comm), error);
    for (trainer_lap(trainer);;) {
        if (*comm && (status = conduct(trainer, *comm, result, error)) == THORRING_OK)
            return THORRING_OK;
        trainer->seconds[REPEATING] += trainer->unproven_s[0] + trainer->unproven_s[1];
        trainer->unproven_s[0] = trainer->unproven_s[1] = 0;
        json_t *failure = fault_injection_conclude(&trainer->injection, *comm, error);
        trainer->seconds[DETECTING] += trainer_lap(trainer);
        if (*comm && shrink(trainer, comm, failure, error))
            continue;
        json_object_set_new(*result = failure, "training", describe_attempt(trainer));
        return status;
    }
}

static thorring_status equip(struct trainer *trainer, struct error *error)
{
    const struct options *options = trainer->options;
    struct benchmark_plan *plan = trainer->plan;
    trainer->job.log = plan->log;
    trainer->injection = (struct fault_injection){options, &trainer->job, .clock = &trainer->clock};
    trainer->store = (struct checkpoint_store){&trainer->job, &trainer->parameters};
    trainer->store.folder.pattern = options->training.folder;
    trainer->store.folder.rank = plan->config.rank;
    trainer->store.folder.job =
        (struct job_identity){options->bytes / thorring_dtype_bytes(options->dtype),
                              options->training.seed, options->dtype};
    if (options->training.shrinks)
        trainer->job.log.tell_verdict = NULL;
    TRY(gradient_invent(&trainer->gradient, "gradient", SOURCE_GENERATED, options->dtype,
                        options->bytes, error));
    TRY(gradient_invent(&trainer->parameters, "parameters", SOURCE_GENERATED, options->dtype,
                        options->bytes, error));
    trainer->parameters.give_up = &trainer->injection.has_verdict;
    benchmark_take_place(plan);
    return fault_injection_open(&trainer->injection, &plan->config, error);
}

thorring_status train_rank(struct benchmark_plan *plan, json_t **result, struct error *error)
{
    struct trainer *trainer = calloc(1, sizeof *trainer);
    if (!trainer)
        return FAIL_MEMORY(error);
    trainer->plan = plan;
    trainer->options = plan->options;
    trainer->failures = json_array();
    progress_heading("train");
    thorring_status status = equip(trainer, error);
    if (status == THORRING_OK &&
        (status = progress_start(plan->log.show_progress, error)) == THORRING_OK) {
        thorring_comm *comm;
        status = persevere(trainer, &comm, result, error);
        progress_phase("finishing", 0);
        thorring_comm_destroy(trainer->retired);
        plan->stuck = thorring_comm_destroy(comm) != THORRING_OK ||
                      (!comm && engine_is_nccl(plan->config.engine));
        progress_stop();
    }
    fault_injection_close(&trainer->injection);
    gradient_close(&trainer->parameters);
    gradient_close(&trainer->gradient);
    json_decref(trainer->failures);
    free(trainer);
    return status;
}
