/* The report of a training job, over all its attempts. */
#pragma once

#include "app/records/report.h"

/* How a rank spent its time. */
enum activity { COMPUTING, COMMUNICATING, SAVING, DETECTING, REPEATING, ACTIVITIES };

json_t *activities_to_json(const double *seconds);

void summary_begin(json_t *report);
/* Adds what an attempt did: a rank's result, or the "training" in its failure. Accepts NULL. */
void summary_add_attempt(json_t *report, json_t *attempt);
/* Whatever of `total_s` no attempt accounts for went to starting and restarting. */
void summary_end(json_t *report, double total_s);
void summary_print(const json_t *report, FILE *stream);
