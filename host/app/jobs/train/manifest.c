#include "app/jobs/train/manifest.h"

#include "app/io/files.h"
#include "app/records/report.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define FORMAT "thorring checkpoint"
#define PROBLEM "least squares 1"

enum { VERSION = 1, MAX_MANIFEST_BYTES = 1000000 };

struct file_name manifest_name(uint64_t step)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "step-%010" PRIu64 ".json", step);
    return name;
}

struct file_name manifest_data_name(const struct manifest *manifest)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "step-%010" PRIu64 "-%016" PRIx64 ".safetensors",
             manifest->position.step, manifest->hash);
    return name;
}

bool manifest_parse_name(const char *name, uint64_t *step, bool *is_manifest)
{
    if (fnmatch("step-??????????[.-]*", name, 0) != 0)
        return false;
    char *rest;
    *step = strtoull(name + strlen("step-"), &rest, 10);
    struct manifest named = {{*step}, *rest ? strtoull(rest + 1, NULL, 16) : 0};
    *is_manifest = strcmp(name, manifest_name(*step).text) == 0;
    return *is_manifest || strcmp(name, manifest_data_name(&named).text) == 0;
}

static json_t *hexadecimal(uint64_t hash)
{
    return json_sprintf("%016" PRIx64, hash);
}

/* Over the values and not the file's bytes, so that an editor's line ends do no harm. */
static json_t *checksum_of(const json_t *manifest)
{
    char *text = json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS);
    json_t *checksum = text ? hexadecimal(XXH3_64bits(text, strlen(text))) : NULL;
    free(text);
    return checksum;
}

static json_t *describe(const struct job_identity *job)
{
    return json_pack("{ss sI ss sI}", "problem", PROBLEM, "parameters", (json_int_t)job->count,
                     "dtype", thorring_dtype_name((thorring_dtype)job->dtype), "seed",
                     (json_int_t)job->seed);
}

/* Fractions are kept as text, which every JSON library writes alike. */
char *manifest_text(const struct manifest *manifest, const struct job_identity *job)
{
    const struct position *at = &manifest->position;
    json_t *json = json_pack(
        "{ss si so sI sI so so ss so sI}", "format", FORMAT, "version", VERSION, "job",
        describe(job), "step", (json_int_t)at->step, "batches", (json_int_t)at->batches,
        "first_loss", json_sprintf("%.17g", at->first_loss), "loss",
        json_sprintf("%.17g", at->loss), "file", manifest_data_name(manifest).text, "params_hash",
        hexadecimal(manifest->hash), "write_ns", (json_int_t)manifest->write_ns);
    char *text = json_object_set_new(json, "checksum", checksum_of(json)) == 0
                     ? json_dumps(json, JSON_INDENT(1))
                     : NULL;
    json_decref(json);
    return text;
}

static thorring_status refuse_other_job(const char *path, const json_t *theirs, const json_t *ours,
                                        struct error *error)
{
    char *texts[] = {json_dumps(theirs, JSON_ENCODE_ANY), json_dumps(ours, 0)};
    error_format(
        error, THORRING_INVALID_ARGUMENT,
        "%s is from a different job, %.200s, where this is %s; it is left alone, so choose "
        "another --checkpoint-dir",
        path, texts[0] ? texts[0] : "", texts[1] ? texts[1] : "");
    free(texts[0]);
    free(texts[1]);
    return THORRING_INVALID_ARGUMENT;
}

static thorring_status interpret(json_t *json, const char *path, const struct job_identity *job,
                                 struct manifest *manifest, struct error *error)
{
    char claimed[32];
    COPY_TEXT(claimed, text_of(json, "checksum"));
    json_object_del(json, "checksum");
    json_t *checksum = checksum_of(json);
    bool is_whole = checksum && strcmp(json_string_value(checksum), claimed) == 0;
    json_decref(checksum);
    if (!is_whole || strcmp(text_of(json, "format"), FORMAT) != 0)
        return FAIL(error, THORRING_PROTOCOL_ERROR, "%s does not match its checksum", path);
    if (number_of(json, "version") != VERSION)
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "%s has format version %.0f, which needs a later thorring; it is left alone",
                    path, number_of(json, "version"));
    json_t *ours = describe(job);
    thorring_status status =
        json_equal(ours, json_object_get(json, "job"))
            ? THORRING_OK
            : refuse_other_job(path, json_object_get(json, "job"), ours, error);
    json_decref(ours);
    *manifest = (struct manifest){{(uint64_t)json_integer_value(json_object_get(json, "step")),
                                   (uint64_t)json_integer_value(json_object_get(json, "batches")),
                                   strtod(text_of(json, "first_loss"), NULL),
                                   strtod(text_of(json, "loss"), NULL)},
                                  strtoull(text_of(json, "params_hash"), NULL, 16),
                                  (uint64_t)json_integer_value(json_object_get(json, "write_ns"))};
    return status;
}

thorring_status manifest_read(const char *path, const struct job_identity *job,
                              struct manifest *manifest, struct error *error)
{
    char *text;
    json_error_t problem;
    if (read_text_file(path, MAX_MANIFEST_BYTES, &text, error) != THORRING_OK)
        return error->status = THORRING_PROTOCOL_ERROR;
    json_t *json = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    free(text);
    thorring_status status =
        json ? interpret(json, path, job, manifest, error)
             : FAIL(error, THORRING_PROTOCOL_ERROR, "%s is not JSON: %s", path, problem.text);
    json_decref(json);
    return status;
}
