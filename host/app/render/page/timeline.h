/* Draws one step as SVG, with a row for each rank and a bar for each exchange. */
#pragma once

#include "app/records/failure.h"

void page_result_timeline(const struct result *result, FILE *stream);
void page_failure_timeline(const struct failure *failure, unsigned world, FILE *stream);
