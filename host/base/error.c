#include "base/error.h"

#include <stdarg.h>
#include <string.h>

void error_format(struct error *error, thorring_status status, const char *format, ...)
{
    struct error formatted = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted.message, sizeof formatted.message, format, arguments);
    va_end(arguments);
    *error = formatted;
}

thorring_status blame(struct error *error, thorring_failure kind, int rank)
{
    error->kind = kind;
    error->rank = rank;
    return error->status;
}

thorring_status blame_link(struct error *error, unsigned from, unsigned to)
{
    error->link_to = (int)to;
    return blame(error, THORRING_FAILURE_LINK, (int)from);
}

void verdict_from_error(thorring_verdict *verdict, const struct error *error)
{
    *verdict = (thorring_verdict){
        .kind = error->kind, .link_from = -1, .link_to = -1, .known_ns = now_ns()};
    if (error->kind && error->kind != THORRING_FAILURE_LINK && error->rank >= 0)
        verdict->culprits[verdict->culprit_count++] = error->rank;
    COPY_TEXT(verdict->message, error->message);
}

void text_append(char *text, size_t capacity, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, capacity - used, format, arguments);
    va_end(arguments);
}
