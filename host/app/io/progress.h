/* The progress line, such as "step 2: checking, 40%". A background thread shows it a few times a
 * second. */
#pragma once

#include "base/error.h"

/* Starts the thread, which passes each line to `show`. If `show` is NULL, nothing is shown. */
thorring_status progress_start(void (*show)(const char *text), struct error *error);
void progress_stop(void);

/* Sets the text before the colon. */
void progress_heading(const char *format, ...) PRINTF_LIKE(1);
/* Starts a phase. `name` is not copied. If `total_bytes` is 0, no percentage is shown. */
void progress_phase(const char *name, uint64_t total_bytes);
void progress_add(uint64_t bytes);
/* Measures the rest of this phase by the bytes that `comm` sends, in place of progress_add(). */
void progress_follow(thorring_comm *comm);
