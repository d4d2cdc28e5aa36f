/* Starts the report of a command that runs jobs. */
#pragma once

#include "app/config/options.h"
#include "app/records/report.h"

/* Returns a report with the command's label and settings, and no results yet. */
struct report new_report(const struct options *options, unsigned world);
