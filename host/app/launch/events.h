/* A rank's end of its event stream. */
#pragma once

#include "app/records/event.h"

/* Takes standard output for the events. Whatever else writes there, such as NCCL_DEBUG, then goes
 * to standard error. */
bool events_open(void);
/* Safe from any thread. */
void event_send(const struct event *event);
