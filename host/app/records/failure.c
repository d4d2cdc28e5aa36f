#include "app/records/failure.h"

#include "app/records/result.h"

#include <string.h>

static json_t *unless_negative(json_int_t value)
{
    return value < 0 ? json_null() : json_integer(value);
}

json_t *failure_to_json(const thorring_verdict *verdict, thorring_engine engine, uint64_t step)
{
    json_t *culprits = json_array();
    for (int i = 0; i < verdict->culprit_count; i++)
        json_array_append_new(culprits, json_integer(verdict->culprits[i]));
    json_t *ranks = json_array();
    for (int rank = 0; rank < verdict->world; rank++) {
        const thorring_rank_state *state = &verdict->ranks[rank];
        json_array_append_new(
            ranks, json_pack("{si so so ss?}", "rank", rank, "exchanges_done",
                             unless_negative(!engine_is_nccl(engine) ? state->exchanges_done : -1),
                             "waiting_for", unless_negative(state->waiting_for), "saw",
                             state->saw ? thorring_status_string(state->saw) : NULL));
    }
    return json_pack(
        "{ss so so so? so ss sb so so s[]}", "kind",
        thorring_failure_name(verdict->kind ? verdict->kind : THORRING_FAILURE_UNKNOWN), "culprit",
        unless_negative(verdict->culprit_count ? verdict->culprits[0] : -1), "culprits", culprits,
        "link",
        verdict->link_from < 0 ? NULL : json_pack("[ii]", verdict->link_from, verdict->link_to),
        "step", unless_negative(step ? (json_int_t)step : -1), "engine",
        thorring_engine_name(engine), "agreed", verdict->agreed, "message",
        json_text(verdict->message, sizeof verdict->message), "ranks", ranks, "accounts");
}

json_t *failure_from_error(const struct error *error, thorring_engine engine)
{
    thorring_verdict verdict;
    verdict_from_error(&verdict, error);
    return failure_to_json(&verdict, engine, 0);
}

void failure_add_account(json_t *failure, int rank, json_t *verdict_s,
                         const thorring_verdict *verdict, bool abort_hung)
{
    json_t *account = json_pack(
        "{si sO sO sO sn sf sb sb}", "rank", rank, "kind", json_object_get(failure, "kind"),
        "culprits", json_object_get(failure, "culprits"), "link", json_object_get(failure, "link"),
        "detect_s", "abort_s", to_seconds(verdict->abort_ns), "abort_hung", abort_hung,
        "abort_forced", verdict->abort_forced);
    if (verdict_s)
        json_object_set_new(account, "verdict_s", verdict_s);
    json_array_append_new(json_object_get(failure, "accounts"), account);
}

bool failure_is(const json_t *failure, thorring_failure kind)
{
    const char *name = json_string_value(json_object_get(failure, "kind"));
    return name && strcmp(name, thorring_failure_name(kind)) == 0;
}

bool failure_blames(const json_t *failure, unsigned rank)
{
    size_t index;
    const json_t *culprit;
    json_array_foreach(json_object_get(failure, "culprits"), index, culprit)
        if (json_integer_value(culprit) == rank)
            return true;
    return false;
}
