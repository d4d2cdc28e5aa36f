/* A process that waits beside a rank, and ends it when the launcher's input to them ends. sshd
 * leaves a command running when its connection goes, and a rank that is stopped or stuck could not
 * notice. */
#pragma once

#include <stdbool.h>

/* Both return the exit status. */
int supervise(char *rank);
/* The same under nsys, whose report then goes up the event stream. */
int supervise_profiled(char *rank, bool as_root);
/* For a rank under nsys, which is no child of its supervisor: lets that find it. */
bool announce_to_supervisor(const char *lock_path);
