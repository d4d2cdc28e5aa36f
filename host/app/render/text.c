#include "app/render/text.h"

#include "app/io/console.h"
#include "app/records/fields.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

void print_safely(FILE *stream, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const bool is_formatted = vasprintf(&text, format, arguments) >= 0;
    va_end(arguments);
    text = checked_memory(is_formatted ? text : NULL);
    replace_control_characters(text);
    fputs(text, stream);
    free(text);
}

struct quantity format_real_rate(double bps)
{
    return bps < 1 ? (struct quantity){"0"} : format_rate((uint64_t)fmin(bps, (double)INT64_MAX));
}

FILE *text_buffer_open(struct text_buffer *buffer)
{
    return buffer->stream = checked_memory(open_memstream(&buffer->text, &buffer->bytes));
}

char *text_buffer_close(struct text_buffer *buffer)
{
    return checked_memory(fclose(buffer->stream) == 0 ? buffer->text : NULL);
}

thorring_status flush_standard_output(struct error *error)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL_ERRNO(error, "cannot write to standard output");
    return THORRING_OK;
}
