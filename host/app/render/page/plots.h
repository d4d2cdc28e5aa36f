/* The plots, as SVG. THORRING_INVALID_ARGUMENT where the report has nothing to plot. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Against the total link rate, at the largest size. */
thorring_status plot_step_time(const json_t *report, FILE *stream, struct error *error);
/* Against size. */
thorring_status plot_busbw(const json_t *report, FILE *stream, struct error *error);

/* "the CPU", "GPUs" and so on: where the report's results were summed. */
const char *plot_devices(const json_t *report);
