/* Writing a report's values into HTML and SVG. All of its text goes through markup_text(). */
#pragma once

#include "app/io/units.h"

#include <jansson.h>

#define MARKUP_NONE "&#8211;"

enum format { AS_TEXT, AS_BYTES, AS_SECONDS, AS_RATE, AS_PERCENT, AS_DECIMAL };

struct column {
    const char *heading;
    const char *key;
    enum format format;
};

void markup_text(const char *text, FILE *stream);
/* A dash where the value is missing or does not suit the format. */
void markup_value(const json_t *value, enum format format, FILE *stream);
void markup_field(const json_t *object, const char *key, enum format format, FILE *stream);
/* [from, to]. */
void markup_link(const json_t *link, FILE *stream);

/* Leaves the row of headings open, for more. */
void markup_begin_table(const struct column *columns, size_t count, FILE *stream);
/* Leaves the row open too. */
void markup_row(const json_t *object, const struct column *columns, size_t count, FILE *stream);
void markup_end_table(FILE *stream);
