#include "app/records/result.h"

#include "app/analysis/step_time.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FIELD(array) json_text(array, sizeof(array))

json_t *json_text(const char *text, size_t bytes)
{
    char *copy = strndup(text, bytes);
    json_t *string = json_string(copy);
    for (char *at = copy; !string && at && *at; at++)
        if ((unsigned char)*at > 127)
            *at = '?';
    string = string ? string : json_string(copy);
    free(copy);
    return string;
}

static json_t *example_values(const int32_t *values)
{
    json_t *list = json_array();
    for (unsigned i = 0; i < EXAMPLE_VALUES; i++)
        json_array_append_new(list, json_integer(values[i]));
    return list;
}

/* From lines of NAME=VALUE, of which the last may have been cut short. */
static json_t *nccl_variables_to_json(const struct rank_record *record)
{
    json_t *variables = json_object();
    char text[sizeof record->nccl_variables];
    COPY_TEXT(text, record->nccl_variables);
    for (char *rest = text; rest && strchr(rest, '\n');) {
        char *value = strsep(&rest, "\n");
        const char *name = strsep(&value, "=");
        if (value)
            json_object_set_new(variables, name, json_text(value, sizeof text));
    }
    return variables;
}

static json_t *rank_to_json(const struct result *result, unsigned rank)
{
    const struct rank_record *record = &result->ranks[rank];
    json_t *lanes = json_array();
    uint64_t sent_bytes = 0;
    for (unsigned i = 0; i < min_u64(record->lane_count, LENGTH(record->lanes)); i++) {
        const struct lane_record *lane = &record->lanes[i];
        sent_bytes += lane->sent_bytes;
        if (lane->chosen || lane->sent_bytes > 0)
            json_array_append_new(
                lanes,
                json_pack("{so sI so?}", "name", FIELD(lane->name), "sent_bytes",
                          (json_int_t)lane->sent_bytes, "speed_bps",
                          lane->speed_bps ? json_integer((json_int_t)lane->speed_bps) : NULL));
    }
    char hash[17];
    snprintf(hash, sizeof hash, "%016" PRIx64, record->hash);
    bool ours = !engine_is_nccl(result->engine);
    json_t *json =
        json_pack("{si so ss? so? ss? sI so? ss sI so}", "rank", (int)rank, "host",
                  FIELD(record->host), "device", thorring_device_name(record->device), "gpu",
                  *record->gpu ? FIELD(record->gpu) : NULL, "path",
                  record->path == THORRING_PATH_AUTO ? NULL : thorring_path_name(record->path),
                  "sent_bytes", (json_int_t)sent_bytes, "sent_chunks",
                  ours ? json_integer((json_int_t)record->sent_chunks) : NULL, "hash", hash,
                  "peak_rss_bytes", (json_int_t)record->peak_rss_bytes, "lanes", lanes);
    json_object_set_new(json, "share", ours ? json_real(record->share) : json_null());
    if (!ours)
        json_object_set_new(json, "nccl_variables", nccl_variables_to_json(record));
    if (result->example) {
        json_object_set_new(json, "before", example_values(record->before));
        json_object_set_new(json, "after", example_values(record->after));
    }
    return json;
}

json_t *timeline_to_json(const struct timeline_record *timeline)
{
    json_t *list = json_array();
    for (unsigned i = 0; i < min_u64(timeline->count, LENGTH(timeline->at_s)); i++)
        json_array_append_new(list, json_real(timeline->at_s[i]));
    return list;
}

json_t *nccl_version_to_json(int version)
{
    return version ? json_sprintf("%d.%d.%d", version / 10000, version / 100 % 100, version % 100)
                   : NULL;
}

json_t *result_to_json(struct result *result)
{
    json_t *steps = json_array();
    for (uint64_t step = 0; step < result->steps; step++)
        json_array_append_new(steps, json_real(result->step_s[step]));
    sort_ascending(result->step_s, result->steps);
    double median_s =
        (result->step_s[(result->steps - 1) / 2] + result->step_s[result->steps / 2]) / 2;
    double algbw = median_s > 0 ? (double)result->bytes / 1e9 / median_s : 0;

    json_t *ranks = json_array();
    const char *device = thorring_device_name(result->ranks[0].device);
    for (unsigned rank = 0; rank < result->world; rank++) {
        json_array_append_new(ranks, rank_to_json(result, rank));
        if (result->ranks[rank].device != result->ranks[0].device)
            device = "mixed";
    }
    json_t *json = json_pack(
        "{ss ss? ss ss sI so? ss? so sf sf sf sf sf sI so? so}", "engine",
        thorring_engine_name(result->engine), "device", device, "dtype", result->dtype, "op",
        thorring_op_name(result->op), "bytes", (json_int_t)result->bytes, "link_rate_bps",
        result->link_rate_bps ? json_integer((json_int_t)result->link_rate_bps) : NULL, "shaping",
        result->shaping, "step_s", steps, "median_s", median_s, "min_s", result->step_s[0], "max_s",
        result->step_s[result->steps - 1], "algbw_GBps", algbw, "busbw_GBps",
        algbw * 2 * (result->world - 1) / result->world, "wrong", (json_int_t)result->wrong,
        "nccl_version", nccl_version_to_json(result->nccl_version), "ranks", ranks);
    json_object_update_new(json, json_pack("{ss sb ss? ss?}", "compress",
                                           thorring_compress_name(result->compress), "compressed",
                                           result->method.compressed, "chosen",
                                           thorring_engine_name(result->method.engine), "reason",
                                           result->method.reason));
    if (engine_is_nccl(result->engine))
        json_object_set_new(json, "nccl_topology",
                            json_pack("s?", *result->nccl_topology ? result->nccl_topology : NULL));
    analysis_add(result, median_s, json);
    return json;
}
