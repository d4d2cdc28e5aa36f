/* What a result's figures mean: the ideal time, and who or what was slow. */
#pragma once

#include "app/records/result.h"

/* Adds its keys to `json`, which has the result's own. */
void analysis_add(const struct result *result, double median_s, json_t *json);
