/* Groups a report's results into curves, for plotting and fitting. */
#pragma once

#include "app/records/report.h"

/* The points belong to the report. A curve is never empty. */
typedef LIST(const struct result *) curve;
typedef LIST(curve) curve_list;

enum curve_axis {
    BY_SIZE, /* a curve for each engine, device and cap, in order of size */
    BY_RATE  /* a curve for each engine and device at the largest size, in order of total rate */
};

/* Leaves out results that have no size or no time. */
curve_list curves_of(const struct report *report, enum curve_axis axis);
void curves_free(curve_list *curves);
