#include "app/render/page/markup.h"

#include "app/records/saved.h"

#include <math.h>
#include <string.h>

void markup_text(const char *text, FILE *stream)
{
    for (; *text; text++) {
        if (strchr("<>&\"'`", *text))
            fprintf(stream, "&#%d;", *text);
        else if (((unsigned char)*text < ' ' && *text != '\n' && *text != '\t') || *text == '\x7f')
            fputc('?', stream);
        else
            fputc(*text, stream);
    }
}

static void put_number(double number, enum format format, FILE *stream)
{
    uint64_t count = (uint64_t)fmax(number, 0);
    switch (format) {
    case AS_TEXT: fprintf(stream, "%.15g", number); break;
    case AS_BYTES: fputs(format_bytes(count).text, stream); break;
    case AS_SECONDS:
        fprintf(stream, "%s%s", number < 0 ? "-" : "",
                number == 0 ? "0" : format_seconds(fabs(number)).text);
        break;
    case AS_RATE: fputs(count ? format_rate(count).text : "0", stream); break;
    case AS_PERCENT: fprintf(stream, "%.1f%%", number * 100); break;
    case AS_DECIMAL: fprintf(stream, "%.3f", number); break;
    }
}

void markup_value(const json_t *value, enum format format, FILE *stream)
{
    if (format == AS_TEXT && json_is_string(value))
        markup_text(json_string_value(value), stream);
    else if (format == AS_TEXT && json_is_boolean(value))
        fputs(json_is_true(value) ? "yes" : "no", stream);
    else if (isnan(saved_value(value)))
        fputs(MARKUP_NONE, stream);
    else
        put_number(saved_value(value), format, stream);
}

void markup_field(const json_t *object, const char *key, enum format format, FILE *stream)
{
    markup_value(json_object_get(object, key), format, stream);
}

void markup_link(const json_t *link, FILE *stream)
{
    markup_value(json_array_get(link, 0), AS_TEXT, stream);
    fputs("&#8594;", stream);
    markup_value(json_array_get(link, 1), AS_TEXT, stream);
}

static const char *alignment(const struct column *column)
{
    return column->format == AS_TEXT ? "" : " class=\"number\"";
}

void markup_begin_table(const struct column *columns, size_t count, FILE *stream)
{
    fputs("<div class=\"scroll\"><table>\n<tr>", stream);
    for (size_t i = 0; i < count; i++)
        fprintf(stream, "<th%s>%s</th>", alignment(&columns[i]), columns[i].heading);
}

void markup_row(const json_t *object, const struct column *columns, size_t count, FILE *stream)
{
    fputs("</tr>\n<tr>", stream);
    for (size_t i = 0; i < count; i++) {
        fprintf(stream, "<td%s>", alignment(&columns[i]));
        markup_field(object, columns[i].key, columns[i].format, stream);
        fputs("</td>", stream);
    }
}

void markup_end_table(FILE *stream)
{
    fputs("</tr>\n</table></div>\n", stream);
}
