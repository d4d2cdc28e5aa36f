/* A report that was saved earlier, and reading values that cannot be trusted. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* The caller releases `*report`. */
thorring_status saved_load(const char *path, json_t **report, struct error *error);
/* Refuses an `output` that is the report at `path`, under any name. It may be NULL. */
thorring_status saved_protect(const char *path, const char *output, struct error *error);

/* NAN for anything but a number of a size that a report could hold. */
double saved_value(const json_t *value);
double saved_number(const json_t *object, const char *key);
/* 0 where it is missing or negative. */
uint64_t saved_count(const json_t *object, const char *key);
bool saved_flag(const json_t *object, const char *key);
/* These give our own name for it, or "unknown", and never the report's text. */
const char *saved_engine(const json_t *result);
const char *saved_device(const json_t *result);
/* The same engine and device under the same cap. */
bool saved_same_setup(const json_t *result, const json_t *other);
/* The results that are alike by `alike`, as an array of arrays. Each is in order of `key`, and
 * leaves out results with no positive `key` or time. The caller releases it. */
json_t *saved_series(const json_t *results, bool (*alike)(const json_t *, const json_t *),
                     const char *key);
uint64_t saved_largest_size(const json_t *report);
/* What a ring sends on each link, as a multiple of the gradient. */
double ring_share(double hosts);
