/* The report's "failure": the verdict, with each rank's own account of it. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* `step` is 0 outside the timed steps. */
json_t *failure_to_json(const thorring_verdict *verdict, thorring_engine engine, uint64_t step);
/* For a failure that no rank gave a verdict on. */
json_t *failure_from_error(const struct error *error, thorring_engine engine);
/* Says that `rank` came to this verdict. Takes `verdict_s`, which may be NULL. */
void failure_add_account(json_t *failure, int rank, json_t *verdict_s,
                         const thorring_verdict *verdict, bool abort_hung);

bool failure_is(const json_t *failure, thorring_failure kind);
bool failure_blames(const json_t *failure, unsigned rank);
