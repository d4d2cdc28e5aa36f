/* Runs one job of a study as a child process, until a deadline or a signal. */
#pragma once

#include "base/error.h"

enum { STOPPED_BY_STUDY = -1 };

struct child_result {
    int status;         /* the exit status, 128 plus a signal's number, or STOPPED_BY_STUDY */
    char output[65536]; /* the end of what it printed */
};

/* Catches SIGINT, SIGTERM and SIGHUP, unless they are ignored, as under nohup. */
void catch_signals(void);
/* The signal that was caught, or 0. */
int caught_signal(void);
/* Appends the command line and all of the child's output to the file `log_path`. */
thorring_status run_child(char *const argv[], const char *log_path, uint64_t deadline_ns,
                          struct child_result *result, struct error *error);
