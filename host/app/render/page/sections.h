/* The parts of the page. Each writes nothing where the report has nothing for it. */
#pragma once

#include "base/error.h"

#include <jansson.h>

void page_results(const json_t *report, FILE *stream);
/* Each link's rate, each rank's time and the timeline. */
void page_details(const json_t *report, FILE *stream);
void page_verdict(const json_t *report, FILE *stream);
void page_drills(const json_t *report, FILE *stream);
/* The hosts, versions and settings. */
void page_setup(const json_t *report, FILE *stream);

void page_result_timeline(const json_t *result, FILE *stream);
void page_failure_timeline(const json_t *failure, uint64_t world, FILE *stream);
