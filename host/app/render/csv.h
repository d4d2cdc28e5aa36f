/* Writes a report as CSV, with one row for each result. */
#pragma once

#include "app/records/report.h"

void write_csv(const struct report *report, FILE *stream);
