/* Runs a study's parts in turn. The study's folder is up to date after every job. */
#pragma once

#include "app/config/study_options.h"

/* `study` must be all zeros but for its folder, which must exist. A job that fails becomes a
 * problem of the study. An error means that the study itself cannot go on. */
thorring_status study_run(struct study *study, const struct study_options *options,
                          struct error *error);
