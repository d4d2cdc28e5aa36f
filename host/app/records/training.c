#include "app/records/training.h"

#include <math.h>
#include <string.h>

static const struct field TIME_FIELDS[] = {
    {FIELD_AS(struct training_time, seconds[COMPUTING], "computing_s")},
    {FIELD_AS(struct training_time, seconds[COMMUNICATING], "communicating_s")},
    {FIELD_AS(struct training_time, seconds[SAVING], "saving_s")},
    {FIELD_AS(struct training_time, seconds[DETECTING], "detecting_s")},
    {FIELD_AS(struct training_time, seconds[REPEATING], "repeating_s")},
    {FIELD_AS(struct training_time, seconds[STARTING], "starting_s")},
    {FIELD(struct training_time, total_s)},
    {FIELD(struct training_time, lost)},
    {0}};

static const struct field RANK_FIELDS[] = {{FIELD(struct trained_rank, rank)},
                                           {FIELD(struct trained_rank, first_rank)},
                                           {FIELD(struct trained_rank, host)},
                                           {FIELD(struct trained_rank, params_hash)},
                                           {0}};

static const struct field MODEL_FIELDS[] = {
    {FIELD(struct trained_model, engine), .names = thorring_engine_name},
    {FIELD(struct trained_model, device), .names = thorring_device_name},
    {FIELD(struct trained_model, dtype)},
    {FIELD(struct trained_model, bytes)},
    {FIELD(struct trained_model, steps)},
    {FIELD(struct trained_model, resumed_step)},
    {FIELD(struct trained_model, first_loss)},
    {FIELD_LIST(struct trained_model, ranks), .fields = RANK_FIELDS},
    {0}};

const struct field TRAINING_FIELDS[] = {
    {FIELD(struct training_summary, params_hash), .empty = AS_NULL},
    {FIELD(struct training_summary, loss)},
    {FIELD(struct training_summary, restarts)},
    {FIELD(struct training_summary, shrinks)},
    {FIELD(struct training_summary, checkpoints)},
    {FIELD(struct training_summary, time), .fields = TIME_FIELDS},
    {FIELD_LIST(struct training_summary, failures), .fields = FAILURE_FIELDS},
    {FIELD(struct training_summary, checkpoint_interval_s), .empty = AS_NULL},
    {FIELD_INLINE(struct training_summary, model), .fields = MODEL_FIELDS,
     .only_with = "params_hash"},
    {0}};

void training_add_attempt(struct training_summary *whole, struct training_summary *attempt)
{
    COPY_TEXT(whole->params_hash, attempt->params_hash);
    whole->loss = attempt->loss;
    whole->shrinks += attempt->shrinks;
    whole->checkpoints += attempt->checkpoints;
    whole->checkpoint_interval_s = attempt->checkpoint_interval_s;
    for (unsigned activity = 0; activity < ACTIVITIES; activity++)
        whole->time.seconds[activity] += attempt->time.seconds[activity];
    LIST_MOVE(whole->failures, attempt->failures);
    record_free(MODEL_FIELDS, &whole->model);
    whole->model = attempt->model;
    attempt->model = (struct trained_model){0};
}

bool training_ranks_agree(const struct training_summary *summary)
{
    LIST_FOR_EACH(rank, summary->model.ranks)
        if (strcmp(rank->params_hash, summary->params_hash) != 0)
            return false;
    return true;
}

void training_set_total_time(struct training_time *time, double total_s)
{
    double rest_s = total_s;
    for (unsigned activity = 0; activity < STARTING; activity++)
        rest_s -= time->seconds[activity];
    time->seconds[STARTING] = fmax(rest_s, 0);
    time->total_s = total_s;
    time->lost = 1 - (time->seconds[COMPUTING] + time->seconds[COMMUNICATING]) / total_s;
}
