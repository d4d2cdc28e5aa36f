/* The log that THORRING_LOG and thorring_set_log() turn on. docs/internals.md lists what each level
 * shows. */
#pragma once

#include "lib/common/settings.h"

#include <stdatomic.h>

/* A thorring_log_level. It is written under the log's lock, and read without it. */
extern atomic_int log_threshold;

/* `level` is WARN, INFO or DEBUG. */
#define LOG_ENABLED(level) \
    __builtin_expect(      \
        atomic_load_explicit(&log_threshold, memory_order_relaxed) >= THORRING_LOG_##level, 0)

/* Logs a message for the rank that `settings` describes. The arguments are evaluated only if the
 * level is enabled. Any lock may be held, and errno is preserved. */
#define LOG(level, settings, ...) \
    (LOG_ENABLED(level) ? log_message(THORRING_LOG_##level, settings, __VA_ARGS__) : (void)0)
void log_message(thorring_log_level level, const struct settings *settings, const char *format, ...)
    PRINTF_LIKE(3) __attribute__((cold));

/* Reads THORRING_LOG, unless it has been read before or thorring_set_log() has been called. */
void log_read_environment(const struct settings *settings);
