/* How a rank's events reach the launcher. Each is one line on the rank's standard output: a marker,
 * which tells it from whatever a login script prints, and then a `struct event` as JSON. */
#pragma once

#include "app/records/event.h"

#define EVENT_MARKER "@thorring "

/* An Nsight report is sent in pieces of this size. */
enum { CAPTURE_PIECE_BYTES = 32768 };

/* Reserves standard output for events. Other output, such as NCCL_DEBUG's, then goes to standard
 * error. */
bool events_open(void);
/* Any thread may call this. */
void event_send(const struct event *event);
