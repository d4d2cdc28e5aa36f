/* What this process is busy with, shown a few times a second by a thread of its own. */
#pragma once

#include "base/error.h"

thorring_status progress_start(void (*show)(const char *text), struct error *error);
void progress_stop(void);

void progress_heading(const char *format, ...) PRINTF_LIKE(1);
/* `name` must be a constant. With a total of 0 no percentage is shown. */
void progress_phase(const char *name, uint64_t total_bytes);
void progress_add(uint64_t bytes);
/* The phase's progress is what `comm` sends from now until the next phase. */
void progress_follow(thorring_comm *comm);
