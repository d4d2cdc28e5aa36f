/* The files that --json, --csv and --html name. Each is replaced whole, any number of times. */
#pragma once

#include "app/config/report_options.h"
#include "app/io/files.h"
#include "app/records/report.h"

struct report_file {
    bool to_stdout;
    char path[PATH_MAX]; /* empty if this format does not go to a file */
    struct draft draft;
};

struct report_target {
    struct report_file files[REPORT_FORMATS];
    FILE *table; /* standard output, or standard error if a report goes to standard output */
};

/* Checks that the files can be written, so that a long job does not end with nowhere to report. */
thorring_status report_target_open(struct report_target *target,
                                   const struct report_options *options, int rank,
                                   struct error *error);
/* Saves an unfinished report, except to standard output and pipes, which can be written only once.
 */
thorring_status report_target_update(struct report_target *target, const struct report *report,
                                     struct error *error);
/* Writes the finished report, and returns an exit status. Unless `replaces_files`, it writes only
 * to standard output, so that a job that never ran does not destroy an earlier report. */
int report_target_finish(struct report_target *target, const struct report *report,
                         bool replaces_files);
/* The same for a report that has only a JSON form, as the doctor's has. */
int report_deliver(const json_t *json, struct report_target *target, bool replaces_files);
void report_target_close(struct report_target *target);
