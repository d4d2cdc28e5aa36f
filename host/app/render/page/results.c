/* The results, and where each one's time went. */
#include "app/records/saved.h"
#include "app/render/page/markup.h"
#include "app/render/page/sections.h"

#include <math.h>

static const struct column RESULT_COLUMNS[] = {{"engine", "engine"},
                                               {"device", "device"},
                                               {"size", "bytes", AS_BYTES},
                                               {"lanes", "lane_count"},
                                               {"lane speed", "lane_speed_bps", AS_RATE},
                                               {"lane cap", "link_rate_bps", AS_RATE},
                                               {"total rate", "total_rate_bps", AS_RATE},
                                               {"median", "median_s", AS_SECONDS},
                                               {"min", "min_s", AS_SECONDS},
                                               {"max", "max_s", AS_SECONDS},
                                               {"ideal", "ideal_s", AS_SECONDS},
                                               {"efficiency", "efficiency", AS_PERCENT},
                                               {"busbw GB/s", "busbw_GBps", AS_DECIMAL}};

static const struct column LINK_COLUMNS[] = {{"from rank", "rank"},
                                             {"host", "host"},
                                             {"lane cap", "link_rate_bps", AS_RATE},
                                             {"busy", "link_busy", AS_PERCENT},
                                             {"carried", "sent_bps", AS_RATE}};

/* The headings are also the bars' classes. */
static const struct column TIME_COLUMNS[] = {{"waiting", "waiting_s", AS_SECONDS},
                                             {"wire", "wire_s", AS_SECONDS},
                                             {"copying", "copy_s", AS_SECONDS},
                                             {"adding", "add_s", AS_SECONDS}};

static bool has_slow_link(const json_t *result)
{
    return json_array_size(json_object_get(result, "slow_link")) == 2;
}

static bool has_late_rank(const json_t *result)
{
    return saved_number(result, "late_rank") >= 0;
}

static void put_findings(const json_t *result, FILE *stream)
{
    if (saved_count(result, "wrong") > 0)
        fprintf(stream, " <b class=\"tag bad\">%.0f wrong</b>", saved_number(result, "wrong"));
    if (has_slow_link(result)) {
        fputs(" <b class=\"tag bad\">slow link ", stream);
        markup_link(json_object_get(result, "slow_link"), stream);
        fputs("</b>", stream);
    }
    if (has_late_rank(result))
        fprintf(stream, " <b class=\"tag bad\">late rank %.0f</b>",
                saved_number(result, "late_rank"));
    if (saved_flag(result, "unreachable"))
        fputs(" <b class=\"tag\" title=\"The cap is above the lanes' speed\">unreachable</b>",
              stream);
    if (saved_flag(result, "host_limited"))
        fputs(" <b class=\"tag\" title=\"The host was the limit, not the link\">host-limited</b>",
              stream);
}

void page_results(const json_t *report, FILE *stream)
{
    const json_t *results = json_object_get(report, "results");
    if (json_array_size(results) == 0)
        return;
    fputs("<h2>Results</h2>\n<p class=\"key\">The ideal is 2(N-1)/N &#215; size over the total "
          "rate, which is that of all the slowest link's lanes.</p>\n",
          stream);
    markup_begin_table(RESULT_COLUMNS, LENGTH(RESULT_COLUMNS), stream);
    fputs("<th></th>", stream);
    size_t index;
    const json_t *result;
    json_array_foreach(results, index, result) {
        markup_row(result, RESULT_COLUMNS, LENGTH(RESULT_COLUMNS), stream);
        fputs("<td class=\"wraps\">", stream);
        put_findings(result, stream);
        fputs("</td>", stream);
    }
    markup_end_table(stream);
}

static void put_bar(const char *kind, double value, double most, FILE *stream)
{
    if (value > 0)
        fprintf(stream, "<i class=\"%s\" style=\"width:%.1f%%\"></i>", kind, 99.5 * value / most);
}

static void put_lanes(const json_t *rank, FILE *stream)
{
    size_t index;
    const json_t *lane;
    json_array_foreach(json_object_get(rank, "lanes"), index, lane) {
        fputs(index ? ", <span>" : "<span>", stream);
        markup_field(lane, "name", AS_TEXT, stream);
        fputs(" ", stream);
        markup_field(lane, "sent_bytes", AS_BYTES, stream);
        fputs("</span>", stream);
    }
}

static void put_links(const json_t *result, FILE *stream)
{
    const json_t *ranks = json_object_get(result, "ranks");
    double slow = saved_value(json_array_get(json_object_get(result, "slow_link"), 0));
    double most = 0;
    size_t index;
    const json_t *rank;
    json_array_foreach(ranks, index, rank)
        most = fmax(most, saved_number(rank, "sent_bps"));
    fputs("<h3>Each link, to the next rank</h3>\n", stream);
    markup_begin_table(LINK_COLUMNS, LENGTH(LINK_COLUMNS), stream);
    fputs("<th></th><th>sent on each lane</th>", stream);
    json_array_foreach(ranks, index, rank) {
        markup_row(rank, LINK_COLUMNS, LENGTH(LINK_COLUMNS), stream);
        fputs("<td class=\"bars short\">", stream);
        put_bar(slow == (double)index ? "stall" : "wire", saved_number(rank, "sent_bps"), most,
                stream);
        fputs("</td><td class=\"wraps\">", stream);
        put_lanes(rank, stream);
        fputs("</td>", stream);
    }
    markup_end_table(stream);
}

static double total_time(const json_t *rank)
{
    double total_s = 0;
    for (size_t i = 0; i < LENGTH(TIME_COLUMNS); i++)
        total_s += fmax(saved_number(json_object_get(rank, "time"), TIME_COLUMNS[i].key), 0);
    return total_s;
}

static void put_times(const json_t *ranks, FILE *stream)
{
    static const struct column who[] = {{"rank", "rank"}, {"late by", "late_s", AS_SECONDS}};
    double most = 0;
    size_t index;
    const json_t *rank;
    json_array_foreach(ranks, index, rank)
        most = fmax(most, total_time(rank));
    if (most == 0)
        return;
    fputs("<h3>Each rank's time</h3>\n", stream);
    markup_begin_table(who, LENGTH(who), stream);
    for (size_t i = 0; i < LENGTH(TIME_COLUMNS); i++)
        fprintf(stream, "<th class=\"number\"><i class=\"%s\"></i>%s</th>", TIME_COLUMNS[i].heading,
                TIME_COLUMNS[i].heading);
    fputs("<th></th>", stream);
    json_array_foreach(ranks, index, rank) {
        const json_t *time = json_object_get(rank, "time");
        markup_row(rank, who, LENGTH(who), stream);
        for (size_t i = 0; i < LENGTH(TIME_COLUMNS); i++) {
            fputs("<td class=\"number\">", stream);
            markup_field(time, TIME_COLUMNS[i].key, AS_SECONDS, stream);
            fputs("</td>", stream);
        }
        fputs("<td class=\"bars\">", stream);
        for (size_t i = 0; i < LENGTH(TIME_COLUMNS); i++)
            put_bar(TIME_COLUMNS[i].heading, saved_number(time, TIME_COLUMNS[i].key), most, stream);
        fputs("</td>", stream);
    }
    markup_end_table(stream);
}

static void put_detail(const json_t *result, bool open, FILE *stream)
{
    uint64_t cap_bps = saved_count(result, "link_rate_bps");
    fprintf(stream, "<details%s><summary>%s (%s), %s, %s%s: ", open ? " open" : "",
            saved_engine(result), saved_device(result),
            format_bytes(saved_count(result, "bytes")).text,
            cap_bps ? format_rate(cap_bps).text : "no cap", cap_bps ? " a lane" : "");
    markup_field(result, "median_s", AS_SECONDS, stream);
    put_findings(result, stream);
    fputs("</summary>\n", stream);
    put_links(result, stream);
    put_times(json_object_get(result, "ranks"), stream);
    page_result_timeline(result, stream);
    fputs("</details>\n", stream);
}

void page_details(const json_t *report, FILE *stream)
{
    uint64_t largest = saved_largest_size(report);
    size_t shown = 0;
    size_t index;
    const json_t *result;
    json_array_foreach(json_object_get(report, "results"), index, result) {
        bool blames = has_slow_link(result) || has_late_rank(result);
        bool is_largest = saved_count(result, "bytes") == largest;
        if (!blames && !is_largest)
            continue;
        if (shown == 0)
            fputs("<h2>Where the time goes</h2>\n<p class=\"key\">For the largest size, and for "
                  "each result that names a slow link or a late rank.</p>\n",
                  stream);
        put_detail(result, shown++ == 0 || (blames && is_largest), stream);
    }
}
