#include "app/records/report.h"

#include "app/io/exit_status.h"
#include "app/io/units.h"
#include "app/records/result.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Of NCCL's variables, which may hold anything, only the names. */
static json_t *describe_settings(const struct options *options)
{
    const thorring_config *config = &options->config;
    char names[1024] = "";
    for (char **variable = environ; *variable; variable++)
        if (strncmp(*variable, "NCCL_", strlen("NCCL_")) == 0)
            text_append(names, sizeof names, "%s%.*s", *names ? " " : "",
                        (int)strcspn(*variable, "="), *variable);
    const char *lanes = config->lanes ? config->lanes : "auto";
    return json_pack(
        "{ss? so so so ss? so so so so? so*}", "compress", thorring_compress_name(config->compress),
        "steps", json_sprintf("%" PRIu64, options->steps), "warmup",
        json_sprintf("%" PRIu64, options->warmup), "lanes", json_text(lanes, strlen(lanes)), "path",
        thorring_path_name(config->path), "sockets-per-lane",
        json_sprintf("%u", config->sockets_per_lane ? config->sockets_per_lane : 2), "segment-size",
        json_string(format_bytes(config->segment_bytes ? config->segment_bytes : MIB).text),
        "timeout", json_sprintf("%g s", (double)config->timeout_ms / 1e3), "input",
        options->input ? json_text(options->input, PATH_MAX) : json_string("generated"),
        "NCCL variables set", *names ? json_text(names, sizeof names) : NULL);
}

json_t *report_new(const struct options *options, unsigned world)
{
    return json_pack("{si ss ss so? sb si so s[] s[] sn sn}", "schema", 1, "version",
                     thorring_version(), "command", strchr(options->argv[0], ' ') + 1, "label",
                     options->label ? json_text(options->label, strlen(options->label)) : NULL,
                     "ok", true, "world", (int)world, "settings", describe_settings(options),
                     "results", "skipped", "failure", "error");
}

bool report_add_result(json_t *report, json_t *result)
{
    bool right = json_integer_value(json_object_get(result, "wrong")) == 0;
    json_array_append_new(json_object_get(report, "results"), result);
    if (!right)
        json_object_set(report, "ok", json_false());
    return right;
}

void report_add_skipped(json_t *report, thorring_engine engine, const char *reason)
{
    json_array_append_new(json_object_get(report, "skipped"),
                          json_pack("{ss so}", "engine", thorring_engine_name(engine), "reason",
                                    json_text(reason, strlen(reason))));
}

void report_note_device(json_t *report, const json_t *failure)
{
    json_object_set(json_object_get(report, "settings"), "device",
                    json_object_get(failure, "device"));
}

void report_set_error(json_t *report, const struct error *error, json_t *failure)
{
    json_object_set(report, "ok", json_false());
    json_object_set_new(report, "error", json_text(error->message, sizeof error->message));
    if (failure && exit_status_of(error->status) == EXIT_FAILED)
        json_object_set(report, "failure", failure);
    report_note_device(report, failure);
    json_decref(failure);
}
