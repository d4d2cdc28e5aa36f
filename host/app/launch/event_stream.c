#include "app/launch/event_stream.h"

#include <fcntl.h>
#include <unistd.h>

static FILE *events;

bool events_open(void)
{
    events = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w");
    return events && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 &&
           setvbuf(stdout, NULL, _IOLBF, 0) == 0;
}

void event_send(const struct event *event)
{
    json_t *json = record_write(EVENT_FIELDS, event);
    flockfile(events);
    fputs(EVENT_MARKER, events);
    json_dumpf(json, events, JSON_COMPACT);
    fputc('\n', events);
    fflush(events);
    funlockfile(events);
    json_decref(json);
}
