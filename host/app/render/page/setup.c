/* What the figures were measured on. */
#include "app/records/report.h"
#include "app/records/saved.h"
#include "app/render/page/markup.h"
#include "app/render/page/sections.h"

static const struct column HOST_COLUMNS[] = {{"rank", "rank"},
                                             {"host", "host"},
                                             {"device", "device"},
                                             {"GPU", "gpu"},
                                             {"path", "path"},
                                             {"peak memory", "peak_rss_bytes", AS_BYTES},
                                             {"clock offset", "clock_offset_s", AS_SECONDS}};

static void put_hosts(const json_t *ranks, FILE *stream)
{
    if (json_array_size(ranks) == 0)
        return;
    fputs("<h2>Hosts</h2>\n<p class=\"key\">As in the first result. A clock offset is the rank's "
          "UTC clock minus rank 0's.</p>\n",
          stream);
    markup_begin_table(HOST_COLUMNS, LENGTH(HOST_COLUMNS), stream);
    size_t index;
    const json_t *rank;
    json_array_foreach(ranks, index, rank)
        markup_row(rank, HOST_COLUMNS, LENGTH(HOST_COLUMNS), stream);
    markup_end_table(stream);
}

static void put_entry(const char *name, const json_t *value, FILE *stream)
{
    fputs("<dt>", stream);
    markup_text(name, stream);
    fputs("</dt><dd>", stream);
    markup_value(value, AS_TEXT, stream);
    fputs("</dd>\n", stream);
}

/* Each text that `key` has in any result. */
static void put_distinct(const char *name, const json_t *results, const char *key, FILE *stream)
{
    json_t *seen = json_object();
    size_t index;
    const json_t *result;
    json_array_foreach(results, index, result) {
        const char *text = text_of(result, key);
        if (*text && !json_object_get(seen, text))
            put_entry(name, json_object_get(result, key), stream);
        json_object_set(seen, text, json_true());
    }
    json_decref(seen);
}

void page_setup(const json_t *report, FILE *stream)
{
    const json_t *results = json_object_get(report, "results");
    json_t *settings = json_object_get(report, "settings");
    put_hosts(json_object_get(json_array_get(results, 0), "ranks"), stream);
    fputs("<h2>Versions and settings</h2>\n<dl>\n", stream);
    put_entry("thorring", json_object_get(report, "version"), stream);
    put_distinct("NCCL", results, "nccl_version", stream);
    put_distinct("values", results, "dtype", stream);
    put_distinct("operation", results, "op", stream);
    put_distinct("rate held by", results, "shaping", stream);
    const char *name;
    const json_t *value;
    json_object_foreach(settings, name, value)
        put_entry(name, value, stream);
    size_t index;
    json_array_foreach(json_object_get(report, "skipped"), index, value) {
        char left_out[64];
        snprintf(left_out, sizeof left_out, "%s was left out", saved_engine(value));
        put_entry(left_out, json_object_get(value, "reason"), stream);
    }
    fputs("</dl>\n", stream);
}
