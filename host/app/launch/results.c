#include "app/launch/results.h"

#include "app/io/console.h"
#include "app/io/exit_status.h"
#include "app/records/failure.h"
#include "app/records/report.h"

#include <math.h>
#include <string.h>

void results_close(struct results *results)
{
    for (unsigned rank = 0; rank < THORRING_MAX_RANKS; rank++) {
        json_decref(results->accounts[rank].failure);
        json_decref(results->accounts[rank].facts);
    }
    json_decref(results->result);
}

void results_begin(struct results *results, thorring_engine engine)
{
    results_close(results);
    *results = (struct results){.engine = engine, .best = -1};
}

void results_take_end(struct results *results, unsigned rank)
{
    const struct account *account = &results->accounts[rank];
    if (account->struck_ns && !account->reported)
        results->teardown_s = fmax(results->teardown_s, to_seconds(now_ns() - account->struck_ns));
}

void results_take_injection(struct results *results, unsigned rank, double at_s)
{
    results->accounts[rank].struck_ns = now_ns();
    if (!results->struck || at_s < results->struck_s)
        results->struck_s = at_s;
    results->struck = true;
}

void results_take_facts(struct results *results, unsigned rank, json_t *facts)
{
    struct account *account = &results->accounts[rank];
    if (!account->facts)
        account->facts = json_object();
    json_object_update(account->facts, facts);
}

/* An excluded rank knows least. Of the others, those that outlived most shrinks know most, and then
 * one with a cause of its own. */
static unsigned weight_of(const struct account *account)
{
    if (failure_is(account->failure, THORRING_FAILURE_EXCLUDED))
        return 0;
    return 1 + account->reported + (account->error.status == THORRING_BUFFERS_IN_USE) +
           4 * json_is_true(json_object_get(account->failure, "agreed")) +
           8 * (exit_status_of(account->error.status) != EXIT_FAILED) +
           16 * (unsigned)number_of(json_object_get(account->failure, "training"), "shrinks");
}

static void weigh(struct results *results, unsigned rank, json_t *failure)
{
    struct account *account = &results->accounts[rank];
    json_decref(account->failure);
    account->failure = json_is_object(failure) ? json_incref(failure) : NULL;
    if (results->best < 0 || weight_of(account) > weight_of(&results->accounts[results->best]))
        results->best = (int)rank;
}

void results_take_verdict(struct results *results, unsigned rank, json_t *failure)
{
    const char *message = json_string_value(json_object_get(failure, "message"));
    if (!message || results->accounts[rank].reported)
        return;
    error_format(&results->accounts[rank].error, THORRING_PEER_LOST, "%s", message);
    weigh(results, rank, failure);
}

thorring_status results_take_outcome(struct results *results, unsigned rank, json_t *outcome)
{
    int status = THORRING_PROTOCOL_ERROR;
    const char *message = "a rank's report makes no sense";
    json_t *report = NULL;
    json_unpack(outcome, "{si ss s?o}", "status", &status, "message", &message, "report", &report);
    results->accounts[rank].reported = true;
    results->reported++;
    if (status == THORRING_OK && json_is_object(report) && !results->result)
        results->result = json_incref(report);
    if (status != THORRING_OK) {
        error_format(&results->accounts[rank].error, (thorring_status)status, "%s", message);
        weigh(results, rank, report);
    }
    return (thorring_status)status;
}

bool results_has_lost(const struct results *results, unsigned rank)
{
    const json_t *failure = results->best < 0 ? NULL : results->accounts[results->best].failure;
    return failure_is(failure, THORRING_FAILURE_UNRESPONSIVE) && failure_blames(failure, rank);
}

/* Ranks give the time of their verdict from an instant that they share with the victim. */
static json_t *gather_accounts(const struct results *results)
{
    json_t *all = json_array();
    for (unsigned rank = 0; rank < THORRING_MAX_RANKS; rank++) {
        json_t *account =
            json_array_get(json_object_get(results->accounts[rank].failure, "accounts"), 0);
        const json_t *verdict_s = json_object_get(account, "verdict_s");
        if (verdict_s && results->struck)
            json_object_set_new(account, "detect_s",
                                json_real(json_number_value(verdict_s) - results->struck_s));
        if (account)
            json_array_append(all, account);
    }
    return all;
}

/* Ranks that never met have no verdict to share, and each may know another part of the cause. */
static void tell_other_errors(const struct results *results, const struct error *told)
{
    for (const struct account *at = results->accounts; at < results->accounts + THORRING_MAX_RANKS;
         at++) {
        bool is_new = at->error.status && strcmp(at->error.message, told->message) != 0 &&
                      json_array_size(json_object_get(at->failure, "ranks")) == 0;
        for (const struct account *earlier = results->accounts; earlier < at && is_new; earlier++)
            is_new = strcmp(earlier->error.message, at->error.message) != 0;
        if (is_new)
            console_say("thorring: %s", at->error.message);
    }
}

thorring_status results_conclude(struct results *results, json_t **report, struct error *error)
{
    if (results->result && !results->trouble.status && results->best < 0) {
        *report = json_incref(results->result);
        return THORRING_OK;
    }
    if (results->best < 0 && !results->trouble.status)
        error_format(&results->trouble, THORRING_PROTOCOL_ERROR, "rank 0 gave no result");
    const struct account *best = results->best < 0 ? NULL : &results->accounts[results->best];
    if (best && results->trouble.status)
        console_say("thorring: %s", results->trouble.message);
    *error = best ? best->error : results->trouble;
    tell_other_errors(results, error);
    json_t *accounts = gather_accounts(results);
    *report = best && best->failure ? json_incref(best->failure)
                                    : failure_from_error(error, results->engine);
    json_object_set_new(*report, "accounts", accounts);
    if (results->teardown_s > 0 && failure_is(*report, THORRING_FAILURE_DIED))
        json_object_set_new(*report, "teardown_s", json_real(results->teardown_s));
    return error->status;
}
