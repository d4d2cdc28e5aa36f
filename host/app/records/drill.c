#include "app/records/drill.h"

#include "app/io/units.h"
#include "app/records/failure.h"
#include "app/records/report.h"

#include <math.h>
#include <string.h>

#define LOUD_LIMIT_S 0.1
#define SILENT_MARGIN_S 0.25
/* After this, NCCL's RAS declares a silent rank dead. */
#define RAS_LIMIT_S 60
#define ROW_FORMAT "%-11s %-7s %-16s %-16s %9s %9s %9s  %-8s %s\n"

/* Over all the survivors. */
struct summary {
    unsigned accounts;
    bool all_right;
    bool hung;
    bool forced;
    double detect_s;
    double abort_s;
};

/* A star's ranks send to rank 0 alone, and a link between neighbours is named in ring order. With
 * the auto engine, the row has no way to know which schedule ran. */
static json_t *cut_link(const struct drill_row *row, const json_t *given)
{
    const int victim = (int)row->fault.rank;
    const json_t *to_centre = json_array_get(given, victim != 1);
    const bool in_star = row->engine == THORRING_ENGINE_STAR ||
                         (row->engine == THORRING_ENGINE_AUTO && json_is_integer(to_centre) &&
                          json_integer_value(to_centre) == 0);
    if (!in_star || row->world == 2)
        return json_pack("[ii]", victim, (victim + 1) % (int)row->world);
    return victim <= 1 ? json_pack("[ii]", 0, 1) : json_pack("[ii]", victim, 0);
}

static bool is_expected(const struct drill_row *row, const json_t *account)
{
    int victim = (int)row->fault.rank;
    bool cut = row->fault.kind == FAULT_CUT;
    json_t *culprits = cut ? json_array() : json_pack("[i]", victim);
    json_t *link = cut ? cut_link(row, json_object_get(account, "link")) : json_null();
    bool expected = failure_is(account, fault_verdict(row->fault.kind)) &&
                    json_equal(json_object_get(account, "culprits"), culprits) &&
                    json_equal(json_object_get(account, "link"), link);
    json_decref(culprits);
    json_decref(link);
    return expected;
}

static struct summary summarise(const struct drill_row *row)
{
    struct summary summary = {.all_right = true};
    size_t index;
    const json_t *account;
    json_array_foreach(json_object_get(row->failure, "accounts"), index, account) {
        const json_t *detect_s = json_object_get(account, "detect_s");
        summary.accounts++;
        summary.all_right &= is_expected(row, account) && json_is_number(detect_s);
        summary.hung |= json_is_true(json_object_get(account, "abort_hung"));
        summary.forced |= json_is_true(json_object_get(account, "abort_forced"));
        summary.detect_s = fmax(summary.detect_s, json_number_value(detect_s));
        summary.abort_s =
            fmax(summary.abort_s, json_number_value(json_object_get(account, "abort_s")));
    }
    summary.all_right &= summary.accounts + !fault_spares_process(row->fault.kind) == row->world;
    return summary;
}

bool drill_row_can_rebuild(const struct drill_row *row)
{
    struct summary summary = summarise(row);
    return summary.all_right && !summary.hung;
}

static void describe(const char *kind, const json_t *culprit, const json_t *link,
                     char text[static 48])
{
    snprintf(text, 48, "%s", kind ? kind : "no failure");
    if (json_is_integer(culprit))
        text_append(text, 48, " %d", (int)json_integer_value(culprit));
    if (json_is_array(link))
        text_append(text, 48, " %d->%d", (int)json_integer_value(json_array_get(link, 0)),
                    (int)json_integer_value(json_array_get(link, 1)));
}

struct drill_remark drill_remark_on_row(const json_t *entry)
{
    struct drill_remark remark = {""};
    const json_t *noticed = json_object_get(entry, "nccl_noticed");
    const double waited_s = number_of(entry, "detect_s");
    if (!noticed || waited_s <= 0)
        return remark;
    snprintf(
        remark.text, sizeof remark.text,
        "With our watchdog held off, NCCL was left with a frozen rank for %s, which is %s than "
        "the %d s after which its RAS declares a rank dead. %s",
        format_seconds(waited_s).text, waited_s > RAS_LIMIT_S ? "longer" : "shorter", RAS_LIMIT_S,
        json_is_true(noticed) ? "NCCL reported an error in that time."
                              : "NCCL reported no error, and went on waiting.");
    return remark;
}

struct drill_remark drill_remark_on_aborts(const json_t *rows)
{
    struct drill_remark remark = {""};
    size_t forced = 0;
    size_t hung = 0;
    size_t index;
    const json_t *row;
    json_array_foreach(rows, index, row) {
        const bool has_hung = json_is_true(json_object_get(row, "abort_hung"));
        hung += has_hung;
        forced += !has_hung && json_is_true(json_object_get(row, "abort_forced"));
    }
    if (forced > 0)
        text_append(remark.text, sizeof remark.text,
                    "In %zu row%s ncclCommAbort overran, and returned once thorring had shut down "
                    "NCCL's sockets.%s",
                    forced, forced == 1 ? "" : "s", hung > 0 ? " " : "");
    if (hung > 0)
        text_append(remark.text, sizeof remark.text,
                    "In %zu row%s the abort did not return within --abort-timeout, so a job could "
                    "not have gone on in the same processes.",
                    hung, hung == 1 ? "" : "s");
    return remark;
}

static void print_row(const json_t *entry, const struct drill_row *row, FILE *stream)
{
    static const char *const rebuilt[] = {"-", "right", "WRONG"};
    const unsigned victim = row->fault.rank;
    char fault[16];
    char expected[48];
    char given[48];
    snprintf(fault, sizeof fault, "%s %u", fault_name(row->fault.kind), victim);
    const bool cut = row->fault.kind == FAULT_CUT;
    json_t *link = cut ? cut_link(row, json_object_get(entry, "link")) : NULL;
    describe(text_of(entry, "expected"), cut ? NULL : json_object_get(entry, "victim"), link,
             expected);
    json_decref(link);
    describe(json_string_value(json_object_get(entry, "given")), json_object_get(entry, "culprit"),
             json_object_get(entry, "link"), given);
    bool hung = json_is_true(json_object_get(entry, "abort_hung"));
    fprintf(stream, ROW_FORMAT, thorring_engine_name(row->engine), fault, expected, given,
            format_seconds(number_of(entry, "detect_s")).text,
            format_seconds(number_of(entry, "limit_s")).text,
            hung ? "hung" : format_seconds(number_of(entry, "abort_s")).text, rebuilt[row->rebuilt],
            text_of(entry, "outcome"));
    const struct drill_remark remark = drill_remark_on_row(entry);
    if (*remark.text)
        fprintf(stream, "  %s\n", remark.text);
    fflush(stream);
}

static bool any_rank_saw_an_error(const json_t *failure)
{
    size_t index;
    const json_t *rank;
    json_array_foreach(json_object_get(failure, "ranks"), index, rank)
        if (*text_of(rank, "saw"))
            return true;
    return false;
}

static const char *outcome_of(const struct drill_row *row, const struct summary *summary,
                              double limit_s)
{
    bool could_agree = row->world > 2 || fault_spares_process(row->fault.kind);
    if (!summary->all_right || row->rebuilt == REBUILT_WRONG ||
        (could_agree && !json_is_true(json_object_get(row->failure, "agreed"))))
        return "WRONG";
    if (summary->hung)
        return "HUNG";
    return summary->detect_s > limit_s ? "LATE" : "ok";
}

bool drill_add_row(json_t *report, const struct drill_row *row, FILE *stream)
{
    const json_t *failure = row->failure;
    struct summary summary = summarise(row);
    bool loud = row->fault.kind == FAULT_ABORT || row->fault.kind == FAULT_KILL;
    /* A killed rank's connections close only once the kernel has freed its memory and its GPU. */
    double limit_s = loud ? number_of(failure, "teardown_s") + LOUD_LIMIT_S
                          : (double)row->timeout_ms / 1e3 + SILENT_MARGIN_S;
    const char *outcome = outcome_of(row, &summary, limit_s);
    bool ok = strcmp(outcome, "ok") == 0;
    json_t *entry = json_pack(
        "{ss ss si ss sO? sO? sO? sf sf sf sb so sb ss sb sO?}", "engine",
        thorring_engine_name(row->engine), "fault", fault_name(row->fault.kind), "victim",
        (int)row->fault.rank, "expected", thorring_failure_name(fault_verdict(row->fault.kind)),
        "given", json_object_get(failure, "kind"), "culprit", json_object_get(failure, "culprit"),
        "link", json_object_get(failure, "link"), "detect_s", summary.detect_s, "limit_s", limit_s,
        "abort_s", summary.abort_s, "abort_hung", summary.hung, "rebuilt",
        row->rebuilt == NOT_REBUILT ? json_null() : json_boolean(row->rebuilt == REBUILT_RIGHT),
        "watchdog", !row->unwatched, "outcome", outcome, "ok", ok, "failure",
        json_object_get(failure, "kind") ? failure : NULL);
    json_object_set(entry, "abort_forced", json_boolean(summary.forced));
    if (row->unwatched)
        json_object_set(entry, "nccl_noticed", json_boolean(any_rank_saw_an_error(failure)));

    json_t *rows = json_object_get(report, "drills");
    if (json_array_size(rows) == 0)
        fprintf(stream, ROW_FORMAT, "engine", "fault", "expected", "given", "detect", "limit",
                "abort", "rebuilt", "");
    print_row(entry, row, stream);
    json_array_append_new(rows, entry);
    report_note_device(report, failure);
    if (!ok)
        json_object_set(report, "ok", json_false());
    return ok;
}

void drill_print_summary(const json_t *report, FILE *stream)
{
    const json_t *rows = json_object_get(report, "drills");
    size_t passed = 0;
    size_t index;
    const json_t *row;
    json_array_foreach(rows, index, row)
        passed += json_is_true(json_object_get(row, "ok"));
    fprintf(stream, "\n%zu of %zu rows are right and on time.\n", passed, json_array_size(rows));
    const struct drill_remark remark = drill_remark_on_aborts(rows);
    if (*remark.text)
        fprintf(stream, "%s\n", remark.text);
    report_print_skipped(report, stream);
}
