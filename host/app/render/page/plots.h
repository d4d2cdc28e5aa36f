/* Draws a report's plots as SVG, with gnuplot. */
#pragma once

#include "app/records/report.h"

/* The status when no result has the figures that a plot needs. */
#define NOTHING_TO_PLOT THORRING_INVALID_ARGUMENT

/* Step time against total link rate, at the largest size. */
thorring_status plot_step_time(const struct report *report, FILE *stream, struct error *error);
/* Bus bandwidth against size. */
thorring_status plot_busbw(const struct report *report, FILE *stream, struct error *error);

/* Where the results were summed, such as "GPUs". The report must have a result. */
const char *describe_devices(const struct report *report);
