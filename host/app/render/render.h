/* The report in other forms. Any of its keys may be missing, null or of the wrong type. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* One row a result. */
thorring_status report_csv(const json_t *report, FILE *stream, struct error *error);
/* One self-contained page. Without gnuplot it lacks the plots, and that is said once. */
thorring_status report_html(const json_t *report, FILE *stream, struct error *error);
