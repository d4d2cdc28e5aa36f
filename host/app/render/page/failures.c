/* The verdict, and a drill's rows. */
#include "app/records/drill.h"
#include "app/records/report.h"
#include "app/records/saved.h"
#include "app/render/page/markup.h"
#include "app/render/page/sections.h"

static const struct column STATE_COLUMNS[] = {{"rank", "rank"},
                                              {"exchanges done", "exchanges_done"},
                                              {"waiting for", "waiting_for"},
                                              {"saw", "saw"},
                                              {"its verdict", "kind"},
                                              {"detect", "detect_s", AS_SECONDS},
                                              {"abort", "abort_s", AS_SECONDS},
                                              {"abort forced", "abort_forced"},
                                              {"abort hung", "abort_hung"}};

static const struct column DRILL_COLUMNS[] = {{"engine", "engine"},
                                              {"fault", "fault"},
                                              {"victim", "victim"},
                                              {"expected", "expected"},
                                              {"given", "given"},
                                              {"culprit", "culprit"},
                                              {"detect", "detect_s", AS_SECONDS},
                                              {"limit", "limit_s", AS_SECONDS},
                                              {"abort", "abort_s", AS_SECONDS},
                                              {"abort forced", "abort_forced"},
                                              {"abort hung", "abort_hung"},
                                              {"rebuilt", "rebuilt"},
                                              {"watchdog", "watchdog"}};

static void put_states(const json_t *failure, FILE *stream)
{
    const json_t *ranks = json_object_get(failure, "ranks");
    if (json_array_size(ranks) == 0)
        return;
    markup_begin_table(STATE_COLUMNS, LENGTH(STATE_COLUMNS), stream);
    size_t index;
    json_t *rank;
    json_array_foreach(ranks, index, rank) {
        json_t *row = json_copy(rank);
        size_t i;
        json_t *account;
        json_array_foreach(json_object_get(failure, "accounts"), i, account)
            if (saved_number(account, "rank") == saved_number(rank, "rank"))
                json_object_update(row, account);
        markup_row(row, STATE_COLUMNS, LENGTH(STATE_COLUMNS), stream);
        json_decref(row);
    }
    markup_end_table(stream);
}

static void put_failure(const json_t *report, const json_t *failure, FILE *stream)
{
    const json_t *culprits = json_object_get(failure, "culprits");
    fputs("<p class=\"notice bad\"><b>", stream);
    markup_field(failure, "kind", AS_TEXT, stream);
    for (size_t i = 0; i < json_array_size(culprits); i++) {
        fputs(i ? ", rank " : ": rank ", stream);
        markup_value(json_array_get(culprits, i), AS_TEXT, stream);
    }
    if (json_is_array(json_object_get(failure, "link"))) {
        fputs(": ", stream);
        markup_link(json_object_get(failure, "link"), stream);
    }
    fprintf(stream, "</b> (%s", saved_engine(failure));
    if (saved_count(failure, "step") > 0)
        fprintf(stream, ", step %.0f", saved_number(failure, "step"));
    fprintf(stream, ", %sagreed by a majority)\n", saved_flag(failure, "agreed") ? "" : "not ");
    markup_text(text_of(failure, "message"), stream);
    fputs("</p>\n", stream);
    put_states(failure, stream);
    page_failure_timeline(failure, saved_count(report, "world"), stream);
}

void page_verdict(const json_t *report, FILE *stream)
{
    const json_t *failure = json_object_get(report, "failure");
    if (json_is_object(failure)) {
        fputs("<h2>Verdict</h2>\n", stream);
        put_failure(report, failure, stream);
    } else if (*text_of(report, "error")) {
        fputs("<p class=\"notice bad\"><b>The job ended early.</b>\n", stream);
        markup_text(text_of(report, "error"), stream);
        fputs("</p>\n", stream);
    }
}

static void put_outcome(const json_t *row, FILE *stream)
{
    fprintf(stream, " <b class=\"tag %s\">", saved_flag(row, "ok") ? "good" : "bad");
    markup_field(row, "outcome", AS_TEXT, stream);
    fputs("</b>", stream);
}

static void put_remark(struct drill_remark remark, FILE *stream)
{
    if (!*remark.text)
        return;
    fputs("<p>", stream);
    markup_text(remark.text, stream);
    fputs("</p>\n", stream);
}

void page_drills(const json_t *report, FILE *stream)
{
    const json_t *rows = json_object_get(report, "drills");
    if (json_array_size(rows) == 0)
        return;
    fputs("<h2>Drill</h2>\n", stream);
    markup_begin_table(DRILL_COLUMNS, LENGTH(DRILL_COLUMNS), stream);
    fputs("<th></th>", stream);
    size_t index;
    const json_t *row;
    json_array_foreach(rows, index, row) {
        markup_row(row, DRILL_COLUMNS, LENGTH(DRILL_COLUMNS), stream);
        fputs("<td>", stream);
        put_outcome(row, stream);
        fputs("</td>", stream);
    }
    markup_end_table(stream);
    put_remark(drill_remark_on_aborts(rows), stream);
    json_array_foreach(rows, index, row)
        put_remark(drill_remark_on_row(row), stream);
    json_array_foreach(rows, index, row) {
        if (!json_is_object(json_object_get(row, "failure")))
            continue;
        fprintf(stream, "<details%s><summary>%s, ",
                index == 0 || !saved_flag(row, "ok") ? " open" : "", saved_engine(row));
        markup_field(row, "fault", AS_TEXT, stream);
        fputs(" on rank ", stream);
        markup_field(row, "victim", AS_TEXT, stream);
        put_outcome(row, stream);
        fputs("</summary>\n", stream);
        put_failure(report, json_object_get(row, "failure"), stream);
        fputs("</details>\n", stream);
    }
}
