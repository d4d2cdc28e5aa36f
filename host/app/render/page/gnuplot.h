/* Runs gnuplot. A script can run shell commands, so a report's text must never go into one. */
#pragma once

#include "base/error.h"

/* A script uses this placeholder for the label, which replaces it in the finished picture. */
#define GNUPLOT_LABEL "THORRING-LABEL"

/* Writes one <svg> element, or nothing. THORRING_UNAVAILABLE if gnuplot is absent or fails. */
thorring_status gnuplot_draw(const char *script, const char *label, FILE *stream,
                             struct error *error);
