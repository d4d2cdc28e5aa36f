#include "app/jobs/train/manifest.h"

#include "app/io/files.h"
#include "app/records/fields.h"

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

/* Fractions and hashes are stored as text, which every JSON library writes alike. */
struct stored_manifest {
    char format[32];
    unsigned version;
    json_t *job;
    uint64_t step, batches;
    char first_loss[32], loss[32];
    char file[NAME_MAX + 1];
    char params_hash[32];
    uint64_t write_ns;
};

#define STORED(member) FIELD(struct stored_manifest, member)
static const struct field STORED_FIELDS[] = {{STORED(format)},
                                             {STORED(version)},
                                             {STORED(job)},
                                             {STORED(step)},
                                             {STORED(batches)},
                                             {STORED(first_loss)},
                                             {STORED(loss)},
                                             {STORED(file)},
                                             {STORED(params_hash)},
                                             {STORED(write_ns)},
                                             {0}};

/* The checksum covers the values and not the file's bytes, so that other line ends do no harm. */
static json_t *checksum_of(const json_t *manifest)
{
    char *text = checked_memory(json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS));
    json_t *checksum = json_sprintf("%016" PRIx64, XXH3_64bits(text, strlen(text)));
    free(text);
    return checksum;
}

static json_t *describe(const struct job_identity *job)
{
    return json_pack("{ss sI ss sI}", "problem", PROBLEM, "parameters", (json_int_t)job->count,
                     "dtype", thorring_dtype_name((thorring_dtype)job->dtype), "seed",
                     (json_int_t)job->seed);
}

char *manifest_text(const struct manifest *manifest, const struct job_identity *job)
{
    const struct position *at = &manifest->position;
    struct stored_manifest stored = {FORMAT,   VERSION,     describe(job),
                                     at->step, at->batches, .write_ns = manifest->write_ns};
    snprintf(stored.first_loss, sizeof stored.first_loss, "%.17g", at->first_loss);
    snprintf(stored.loss, sizeof stored.loss, "%.17g", at->loss);
    snprintf(stored.params_hash, sizeof stored.params_hash, "%016" PRIx64, manifest->hash);
    COPY_TEXT(stored.file, manifest_data_name(manifest).text);
    json_t *json = record_write(STORED_FIELDS, &stored);
    json_object_set_new(json, "checksum", checksum_of(json));
    char *text = json_dumps(json, JSON_INDENT(1));
    json_decref(json);
    record_free(STORED_FIELDS, &stored);
    return text;
}

static thorring_status check_same_job(const char *path, const json_t *theirs,
                                      const struct job_identity *job, struct error *error)
{
    json_t *ours = describe(job);
    const bool is_same = json_equal(ours, theirs);
    char *texts[] = {json_dumps(theirs, JSON_ENCODE_ANY), json_dumps(ours, 0)};
    if (!is_same)
        error_format(error, THORRING_INVALID_ARGUMENT,
                     "%s is from a different job, %.200s, and this job is %s; the file is left "
                     "alone, so choose another --checkpoint-dir",
                     path, texts[0] ? texts[0] : "", texts[1] ? texts[1] : "");
    free(texts[0]);
    free(texts[1]);
    json_decref(ours);
    return is_same ? THORRING_OK : THORRING_INVALID_ARGUMENT;
}

/* Removes the checksum from `json`. */
static bool matches_checksum(json_t *json)
{
    json_t *claimed = json_incref(json_object_get(json, "checksum"));
    json_object_del(json, "checksum");
    json_t *checksum = checksum_of(json);
    const bool matches = json_equal(claimed, checksum);
    json_decref(claimed);
    json_decref(checksum);
    return matches;
}

static thorring_status interpret(json_t *json, const char *path, const struct job_identity *job,
                                 struct manifest *manifest, struct error *error)
{
    /* A later version may give the other keys other types, so these two are read first. */
    const char *format = "";
    int version = 0;
    json_unpack(json, "{ss si}", "format", &format, "version", &version);
    if (!matches_checksum(json) || strcmp(format, FORMAT) != 0)
        return FAIL(error, THORRING_PROTOCOL_ERROR, "%s does not match its checksum", path);
    if (version != VERSION)
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "%s has format version %d, which needs a later thorring; it is left alone",
                    path, version);
    TRY(check_same_job(path, json_object_get(json, "job"), job, error));
    struct stored_manifest stored = {0};
    if (record_read(STORED_FIELDS, &stored, json, error) != THORRING_OK)
        return FAIL(error, THORRING_PROTOCOL_ERROR, "%s is damaged: %s", path, error->message);
    *manifest = (struct manifest){
        {stored.step, stored.batches, strtod(stored.first_loss, NULL), strtod(stored.loss, NULL)},
        strtoull(stored.params_hash, NULL, 16),
        stored.write_ns};
    record_free(STORED_FIELDS, &stored);
    return THORRING_OK;
}

thorring_status manifest_read(const char *path, const struct job_identity *job,
                              struct manifest *manifest, struct error *error)
{
    json_t *json;
    if (read_json_file(path, MAX_MANIFEST_BYTES, JSON_REJECT_DUPLICATES, &json, error) !=
        THORRING_OK)
        return error->status = THORRING_PROTOCOL_ERROR;
    thorring_status status = interpret(json, path, job, manifest, error);
    json_decref(json);
    return status;
}
