/* The report of a job. It is kept as JSON, and the table is drawn from that. */
#pragma once

#include "app/config/options.h"
#include "app/io/files.h"

#include <jansson.h>

json_t *report_new(const struct options *options, unsigned world);
/* Takes `result`. False if it is wrong. */
bool report_add_result(json_t *report, json_t *result);
void report_add_skipped(json_t *report, thorring_engine engine, const char *reason);
/* For a report that may have no result to say so. */
void report_note_device(json_t *report, const json_t *failure);
/* Takes `failure`, which may be NULL. It is kept only where a rank or a link failed. */
void report_set_error(json_t *report, const struct error *error, json_t *failure);

/* "" and 0 where there is none. */
const char *text_of(const json_t *object, const char *key);
double number_of(const json_t *object, const char *key);

void report_print_skipped(const json_t *report, FILE *stream);
void report_print_table(const json_t *report, FILE *stream);
void report_print_sweep_heading(const json_t *result, unsigned world, FILE *stream);
void report_print_sweep_row(const json_t *result, FILE *stream);
