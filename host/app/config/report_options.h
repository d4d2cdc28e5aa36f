/* Where a command's report goes. */
#pragma once

enum { REPORT_JSON, REPORT_CSV, REPORT_HTML, REPORT_FORMATS };

struct report_options {
    const char *paths[REPORT_FORMATS]; /* each is a file, "-" for standard output, or NULL */
    const char *label;
    const char *command; /* such as "run" */
};
