/* A drill's rows: judged, kept in the report and printed as they come. */
#pragma once

#include "app/records/fault.h"

#include <jansson.h>

/* How long NCCL is left to itself, unless the user says. */
enum { UNWATCHED_TIMEOUTS = 3 };

struct drill_row {
    thorring_engine engine;
    struct fault fault;
    unsigned world;
    uint64_t timeout_ms;
    bool unwatched; /* the timeout is long, to show what NCCL does meanwhile */
    json_t *failure;
    enum { NOT_REBUILT, REBUILT_RIGHT, REBUILT_WRONG } rebuilt;
};

/* Whether every survivor has given its account, and has come back from its abort. */
bool drill_row_can_rebuild(const struct drill_row *row);
/* False if the row is wrong or late, or an abort hung. */
bool drill_add_row(json_t *report, const struct drill_row *row, FILE *stream);
void drill_print_summary(const json_t *report, FILE *stream);

/* Sentences for the terminal and the page alike. Each is empty if there is nothing to say. */
struct drill_remark {
    char text[320];
};

/* What NCCL did by itself, if this is the row without our watchdog. */
struct drill_remark drill_remark_on_row(const json_t *entry);
/* In how many of the rows the abort had to be forced, or hung. */
struct drill_remark drill_remark_on_aborts(const json_t *rows);
