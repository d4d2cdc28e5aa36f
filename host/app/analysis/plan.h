/* Works out the figures of thorring plan. */
#pragma once

#include "app/config/plan_options.h"
#include "app/records/plan.h"
#include "app/records/report.h"

/* The figures that follow from sizes and rates alone. */
struct plan plan_from_options(const struct plan_options *options);
/* Adds a fit, with its predictions, for each engine, device and cap in `report`. */
thorring_status plan_add_fits(struct plan *plan, const struct report *report, const char *path,
                              struct error *error);
