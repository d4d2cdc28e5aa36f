/* Messages and progress, on standard error. Safe from any thread. */
#pragma once

#include "base/base.h"

void console_say(const char *format, ...) PRINTF_LIKE(1);
/* One line that the next message replaces. It shows on a terminal alone; "" clears it. */
void console_progress(const char *text);
/* Writes text that a user or a file supplied, with control characters made harmless. */
void console_put(FILE *stream, const char *text);
