/* The files that a report goes to. Each is replaced whole, any number of times. */
#pragma once

#include "app/config/options.h"
#include "app/io/files.h"

#include <jansson.h>

struct report_file {
    bool to_stdout;
    char path[PATH_MAX]; /* empty if it was not asked for */
    struct draft draft;
};

struct report_target {
    struct report_file files[REPORT_FORMATS];
    FILE *table;
};

/* Finds out now whether the files can be written. */
thorring_status report_target_open(struct report_target *target, const struct options *options,
                                   struct error *error);
/* What there is so far, to the files that can be replaced again. */
thorring_status report_checkpoint(const json_t *report, struct report_target *target,
                                  struct error *error);
/* Returns the exit status. Without news, earlier files are left alone. */
int report_deliver(const json_t *report, struct report_target *target, bool has_news);
void report_target_close(struct report_target *target);
