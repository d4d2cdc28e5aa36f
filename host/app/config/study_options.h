/* The options of thorring study. */
#pragma once

#include "app/records/study.h"

struct study_options {
    const char *hostfile;
    const char *ssh;     /* or NULL */
    const char *output;  /* NULL for a folder that is named after the time */
    const char *program; /* NULL for this program */
    const char *label;
    uint64_t bytes;
    uint64_t time_limit_ms; /* for each part; 0 if the size decides */
    bool sudo;
    bool quick;
    bool skip[PARTS];
};
