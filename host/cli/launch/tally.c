#include "cli/launch/tally.h"

#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/report/failure.h"
#include "cli/report/report.h"

#include <math.h>
#include <string.h>

void tally_close(struct tally *tally)
{
    for (unsigned rank = 0; rank < THORRING_MAX_RANKS; rank++) {
        json_decref(tally->accounts[rank].failure);
        json_decref(tally->accounts[rank].facts);
    }
    json_decref(tally->result);
}

void tally_begin(struct tally *tally, thorring_engine engine)
{
    tally_close(tally);
    *tally = (struct tally){.engine = engine, .best = -1};
}

void tally_take_end(struct tally *tally, unsigned rank)
{
    const struct account *account = &tally->accounts[rank];
    if (account->struck_ns && !account->reported)
        tally->teardown_s = fmax(tally->teardown_s, to_seconds(now_ns() - account->struck_ns));
}

void tally_take_strike(struct tally *tally, unsigned rank, double at_s)
{
    tally->accounts[rank].struck_ns = now_ns();
    if (!tally->struck || at_s < tally->struck_s)
        tally->struck_s = at_s;
    tally->struck = true;
}

void tally_take_facts(struct tally *tally, unsigned rank, json_t *facts)
{
    struct account *account = &tally->accounts[rank];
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

static void weigh(struct tally *tally, unsigned rank, json_t *failure)
{
    struct account *account = &tally->accounts[rank];
    json_decref(account->failure);
    account->failure = json_is_object(failure) ? json_incref(failure) : NULL;
    if (tally->best < 0 || weight_of(account) > weight_of(&tally->accounts[tally->best]))
        tally->best = (int)rank;
}

void tally_take_verdict(struct tally *tally, unsigned rank, json_t *failure)
{
    const char *message = json_string_value(json_object_get(failure, "message"));
    if (!message || tally->accounts[rank].reported)
        return;
    error_format(&tally->accounts[rank].error, THORRING_PEER_LOST, "%s", message);
    weigh(tally, rank, failure);
}

thorring_status tally_take_outcome(struct tally *tally, unsigned rank, json_t *outcome)
{
    int status = THORRING_PROTOCOL_ERROR;
    const char *message = "a rank's report makes no sense";
    json_t *report = NULL;
    json_unpack(outcome, "{si ss s?o}", "status", &status, "message", &message, "report", &report);
    tally->accounts[rank].reported = true;
    tally->reported++;
    if (status == THORRING_OK && json_is_object(report) && !tally->result)
        tally->result = json_incref(report);
    if (status != THORRING_OK) {
        error_format(&tally->accounts[rank].error, (thorring_status)status, "%s", message);
        weigh(tally, rank, report);
    }
    return (thorring_status)status;
}

bool tally_has_lost(const struct tally *tally, unsigned rank)
{
    const json_t *failure = tally->best < 0 ? NULL : tally->accounts[tally->best].failure;
    return failure_is(failure, THORRING_FAILURE_UNRESPONSIVE) && failure_blames(failure, rank);
}

/* Ranks give the time of their verdict from an instant that they share with the victim. */
static json_t *gather_accounts(const struct tally *tally)
{
    json_t *all = json_array();
    for (unsigned rank = 0; rank < THORRING_MAX_RANKS; rank++) {
        json_t *account =
            json_array_get(json_object_get(tally->accounts[rank].failure, "accounts"), 0);
        const json_t *verdict_s = json_object_get(account, "verdict_s");
        if (verdict_s && tally->struck)
            json_object_set_new(account, "detect_s",
                                json_real(json_number_value(verdict_s) - tally->struck_s));
        if (account)
            json_array_append(all, account);
    }
    return all;
}

/* Ranks that never met have no verdict to share, and each may know another part of the cause. */
static void tell_other_errors(const struct tally *tally, const struct error *told)
{
    for (const struct account *at = tally->accounts; at < tally->accounts + THORRING_MAX_RANKS;
         at++) {
        bool is_new = at->error.status && strcmp(at->error.message, told->message) != 0 &&
                      json_array_size(json_object_get(at->failure, "ranks")) == 0;
        for (const struct account *earlier = tally->accounts; earlier < at && is_new; earlier++)
            is_new = strcmp(earlier->error.message, at->error.message) != 0;
        if (is_new)
            console_say("thorring: %s", at->error.message);
    }
}

thorring_status tally_conclude(struct tally *tally, json_t **report, struct error *error)
{
    if (tally->result && !tally->trouble.status && tally->best < 0) {
        *report = json_incref(tally->result);
        return THORRING_OK;
    }
    if (tally->best < 0 && !tally->trouble.status)
        error_format(&tally->trouble, THORRING_PROTOCOL_ERROR, "rank 0 gave no result");
    const struct account *best = tally->best < 0 ? NULL : &tally->accounts[tally->best];
    if (best && tally->trouble.status)
        console_say("thorring: %s", tally->trouble.message);
    *error = best ? best->error : tally->trouble;
    tell_other_errors(tally, error);
    json_t *accounts = gather_accounts(tally);
    *report = best && best->failure ? json_incref(best->failure)
                                    : failure_from_error(error, tally->engine);
    json_object_set_new(*report, "accounts", accounts);
    if (tally->teardown_s > 0 && failure_is(*report, THORRING_FAILURE_DIED))
        json_object_set_new(*report, "teardown_s", json_real(tally->teardown_s));
    return error->status;
}
