#include "app/render/page/markup.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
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

void markup_between(const char *before, const char *text, const char *after, FILE *stream)
{
    if (!text || !*text)
        return;
    fputs(before, stream);
    markup_text(text, stream);
    fputs(after, stream);
}

void markup_tag(const char *style, const char *text, FILE *stream)
{
    markup_between(quantity_printf(" <b class=\"tag %s\">", style).text, text, "</b>", stream);
}

void markup_printed(struct text_buffer *printed, FILE *stream)
{
    char *text = text_buffer_close(printed);
    markup_between("<pre class=\"scroll\">", text, "</pre>\n", stream);
    free(text);
}

struct cell cell_text(const char *heading, const char *text)
{
    return (struct cell){heading, text ? text : ""};
}

struct cell cell_flag(const char *heading, bool value)
{
    return cell_text(heading, value ? "yes" : "no");
}

struct cell cell_count(const char *heading, int64_t count)
{
    return (struct cell){heading, .number = quantity_printf("%" PRId64, count)};
}

struct cell cell_bytes(const char *heading, uint64_t bytes)
{
    return (struct cell){heading, .number = format_bytes(bytes)};
}

struct cell cell_rate(const char *heading, double bps)
{
    return (struct cell){heading, .number = format_real_rate(bps)};
}

struct cell cell_seconds(const char *heading, double seconds)
{
    const struct quantity size =
        seconds == 0 ? (struct quantity){"0"} : format_seconds(fabs(seconds));
    return (struct cell){heading,
                         .number = quantity_printf("%s%s", seconds < 0 ? "-" : "", size.text)};
}

struct cell cell_percent(const char *heading, double fraction)
{
    return (struct cell){heading, .number = quantity_printf("%.1f%%", 100 * fraction)};
}

struct cell cell_if(bool is_known, struct cell cell)
{
    return is_known ? cell : (struct cell){cell.heading, cell.text ? "" : NULL};
}

static const char *alignment(const struct cell *cell)
{
    return cell->text ? "" : " class=\"number\"";
}

void table_row(struct table *table, const struct cell *cells, size_t count)
{
    FILE *stream = table->stream;
    if (!table->has_rows) {
        fputs("<div class=\"scroll\"><table>\n<tr>", stream);
        for (size_t i = 0; i < count; i++)
            fprintf(stream, "<th%s>%s</th>", alignment(&cells[i]), cells[i].heading);
        fputs(table->more_headings ? table->more_headings : "", stream);
    }
    table->has_rows = true;
    fputs("</tr>\n<tr>", stream);
    for (size_t i = 0; i < count; i++) {
        const char *text = cells[i].text ? cells[i].text : cells[i].number.text;
        fprintf(stream, "<td%s>", alignment(&cells[i]));
        if (cells[i].style)
            markup_tag(cells[i].style, text, stream);
        else
            markup_text(text, stream);
        fputs(*text || cells[i].style ? "</td>" : "&#8211;</td>", stream);
    }
}

void table_end(struct table *table)
{
    if (table->has_rows)
        fputs("</tr>\n</table></div>\n", table->stream);
}
