#include "app/records/saved.h"

#include "app/io/files.h"
#include "app/records/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define INVALID(...) FAIL(error, THORRING_INVALID_ARGUMENT, __VA_ARGS__)
#define REPORT_LIMIT_BYTES (256 * MIB)

static thorring_status check(const json_t *report, const char *path, struct error *error)
{
    if (!json_object_get(report, "results") && !json_object_get(report, "drills") &&
        !json_object_get(report, "failure") && !json_object_get(report, "warnings"))
        return INVALID("%s is not a report of run, sweep, drill or doctor: it has no \"results\"",
                       path);
    if (number_of(report, "schema") > 1)
        return INVALID("%s has schema %g, and needs a later thorring", path,
                       number_of(report, "schema"));
    return THORRING_OK;
}

thorring_status saved_load(const char *path, json_t **report, struct error *error)
{
    char *text;
    json_error_t cause;
    TRY(read_text_file(path, REPORT_LIMIT_BYTES, &text, error));
    json_t *loaded = json_loads(text, 0, &cause);
    free(text);
    if (!loaded)
        return INVALID("%s is not JSON: line %d: %s", path, cause.line, cause.text);
    if (number_of(loaded, "world") < 0 || number_of(loaded, "world") > UINT_MAX)
        json_object_del(loaded, "world");
    thorring_status status = check(loaded, path, error);
    if (status == THORRING_OK)
        *report = loaded;
    else
        json_decref(loaded);
    return status;
}

thorring_status saved_protect(const char *path, const char *output, struct error *error)
{
    struct stat source;
    struct stat target;
    if (output && stat(path, &source) == 0 && stat(output, &target) == 0 &&
        S_ISREG(source.st_mode) && source.st_dev == target.st_dev && source.st_ino == target.st_ino)
        return INVALID("%s is the input, and cannot be an output too", output);
    return THORRING_OK;
}

double saved_value(const json_t *value)
{
    double number = json_number_value(value);
    return json_is_number(value) && fabs(number) < 1e18 ? number : NAN;
}

double saved_number(const json_t *object, const char *key)
{
    return saved_value(json_object_get(object, key));
}

uint64_t saved_count(const json_t *object, const char *key)
{
    return (uint64_t)fmax(saved_number(object, key), 0);
}

bool saved_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

const char *saved_engine(const json_t *result)
{
    for (unsigned engine = 0; thorring_engine_name(engine); engine++)
        if (strcmp(text_of(result, "engine"), thorring_engine_name(engine)) == 0)
            return thorring_engine_name(engine);
    return "unknown";
}

const char *saved_device(const json_t *result)
{
    static const char *const devices[] = {"cpu", "cuda", "mixed"};
    for (size_t i = 0; i < LENGTH(devices); i++)
        if (strcmp(text_of(result, "device"), devices[i]) == 0)
            return devices[i];
    return "unknown";
}

bool saved_same_setup(const json_t *result, const json_t *other)
{
    return strcmp(saved_engine(result), saved_engine(other)) == 0 &&
           strcmp(saved_device(result), saved_device(other)) == 0 &&
           saved_count(result, "link_rate_bps") == saved_count(other, "link_rate_bps");
}

static void insert_in_order(json_t *series, json_t *result, const char *key)
{
    size_t place = json_array_size(series);
    while (place > 0 && number_of(json_array_get(series, place - 1), key) > number_of(result, key))
        place--;
    json_array_insert(series, place, result);
}

json_t *saved_series(const json_t *results, bool (*alike)(const json_t *, const json_t *),
                     const char *key)
{
    json_t *all = json_array();
    size_t index;
    json_t *result;
    json_array_foreach(results, index, result) {
        if (saved_count(result, key) == 0 || !(saved_number(result, "median_s") >= 1e-12))
            continue;
        size_t i = 0;
        while (i < json_array_size(all) &&
               !alike(json_array_get(json_array_get(all, i), 0), result))
            i++;
        if (i == json_array_size(all))
            json_array_append_new(all, json_array());
        insert_in_order(json_array_get(all, i), result, key);
    }
    return all;
}

uint64_t saved_largest_size(const json_t *report)
{
    uint64_t largest = 0;
    size_t index;
    const json_t *result;
    json_array_foreach(json_object_get(report, "results"), index, result)
        largest = max_u64(largest, saved_count(result, "bytes"));
    return largest;
}

double ring_share(double hosts)
{
    return hosts > 1 ? 2 * (hosts - 1) / hosts : 0;
}
