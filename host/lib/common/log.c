#include "lib/common/log.h"

#include "lib/common/last_error.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A message has room for an error and some words around it. A line with its prefix stays below
 * PIPE_BUF, so the lines of ranks that share a pipe are never mixed. */
enum { MESSAGE_BYTES = 2048, PREFIX_BYTES = 192 };

static const char *const LEVEL_NAMES[] = {"OFF", "WARN", "INFO", "DEBUG"};

atomic_int log_threshold;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER; /* guards `destination` */
static struct {
    bool is_chosen;
    thorring_log_callback callback; /* NULL for standard error */
    void *context;
} destination;

static void format_prefix(char prefix[static PREFIX_BYTES], thorring_log_level level,
                          const struct settings *settings)
{
    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(prefix, PREFIX_BYTES, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    text_append(prefix, PREFIX_BYTES, ".%06ldZ %s:%d rank=%u thorring %s", now.tv_nsec / 1000,
                settings->host, getpid(), settings->rank, LEVEL_NAMES[level]);
}

/* Call with the lock held. */
static void emit_line(thorring_log_level level, const char *prefix, const char *text)
{
    char line[PREFIX_BYTES + MESSAGE_BYTES + 1];
    snprintf(line, sizeof line, "%s %s%s", prefix, text, destination.callback ? "" : "\n");
    if (destination.callback) {
        destination.callback(level, line, destination.context);
        return;
    }
    while (write(STDERR_FILENO, line, strlen(line)) < 0 && errno == EINTR)
        continue;
}

void log_message(thorring_log_level level, const struct settings *settings, const char *format, ...)
{
    const int callers_errno = errno;
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char prefix[PREFIX_BYTES];
    char *rest;
    pthread_mutex_lock(&log_lock);
    format_prefix(prefix, level, settings);
    /* thorring_set_log() may have lowered the level since the caller checked it. */
    if (atomic_load(&log_threshold) >= (int)level)
        for (char *text = strtok_r(message, "\n", &rest); text; text = strtok_r(NULL, "\n", &rest))
            emit_line(level, prefix, text);
    pthread_mutex_unlock(&log_lock);
    errno = callers_errno;
}

/* Returns -1 for an unknown name. */
static int level_named(const char *name)
{
    for (size_t level = 0; level < LENGTH(LEVEL_NAMES); level++)
        if (strcasecmp(name, LEVEL_NAMES[level]) == 0)
            return (int)level;
    return -1;
}

void log_read_environment(const struct settings *settings)
{
    const char *name = getenv("THORRING_LOG");
    const int level = name && *name ? level_named(name) : THORRING_LOG_OFF;
    pthread_mutex_lock(&log_lock);
    const bool applies = !destination.is_chosen;
    destination.is_chosen = true;
    if (applies)
        atomic_store(&log_threshold, level < 0 ? THORRING_LOG_WARN : level);
    pthread_mutex_unlock(&log_lock);
    if (applies && level < 0)
        LOG(WARN, settings,
            "THORRING_LOG=%s is not a level, so only warnings are logged; use warn, info or debug",
            name);
}

thorring_status thorring_set_log(thorring_log_level level, thorring_log_callback callback,
                                 void *context)
{
    struct error error;
    if ((unsigned)level >= LENGTH(LEVEL_NAMES)) {
        error_format(&error, THORRING_INVALID_ARGUMENT, "%d is not a thorring_log_level",
                     (int)level);
        return error_publish(&error, NULL);
    }
    pthread_mutex_lock(&log_lock);
    destination.is_chosen = true;
    destination.callback = callback;
    destination.context = context;
    atomic_store(&log_threshold, (int)level);
    pthread_mutex_unlock(&log_lock);
    return THORRING_OK;
}
