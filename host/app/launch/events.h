/* A rank's end of its event stream. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Takes standard output for the events. Whatever else writes there, such as NCCL_DEBUG, then goes
 * to standard error. */
bool events_open(void);
/* Takes `value`. Safe from any thread. */
void emit(const char *name, json_t *value);
