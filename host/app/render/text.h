/* Helpers for writing text. */
#pragma once

#include "app/io/units.h"
#include "base/error.h"

#define NO_QUANTITY ((struct quantity){"-"})

/* Like fprintf(), but makes control characters harmless, since a saved report may hold any text. */
void print_safely(FILE *stream, const char *format, ...) PRINTF_LIKE(2);
/* For a rate that was calculated, and so may be negative or too large for an integer. */
struct quantity format_real_rate(double bps);

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Collects what is written to a stream. */
struct text_buffer {
    FILE *stream;
    char *text;
    size_t bytes;
};

FILE *text_buffer_open(struct text_buffer *buffer);
/* Returns the text, which is to be freed. */
char *text_buffer_close(struct text_buffer *buffer);

/* Fails if anything written to standard output was lost. */
thorring_status flush_standard_output(struct error *error);
