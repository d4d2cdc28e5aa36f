/* Running gnuplot. A script holds our own words and numbers, and never a report's text. */
#pragma once

#include "base/error.h"

/* Where a script has this as a text, the picture gets the label. */
#define GNUPLOT_LABEL "THORRING-LABEL"

/* Writes one <svg> element, or nothing. THORRING_UNAVAILABLE if gnuplot is absent or fails. */
thorring_status gnuplot_draw(const char *script, const char *label, FILE *stream,
                             struct error *error);
