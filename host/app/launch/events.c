#include "app/launch/events.h"

#include "app/launch/protocol.h"

#include <fcntl.h>
#include <unistd.h>

static FILE *events;

bool events_open(void)
{
    events = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w");
    return events && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 &&
           setvbuf(stdout, NULL, _IOLBF, 0) == 0;
}

void emit(const char *name, json_t *value)
{
    json_t *event = json_pack("{so}", name, value);
    flockfile(events);
    fputs(EVENT_MARKER, events);
    json_dumpf(event, events, JSON_COMPACT);
    fputc('\n', events);
    fflush(events);
    funlockfile(events);
    json_decref(event);
}
