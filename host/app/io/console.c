#include "app/io/console.h"

#include "app/io/units.h"
#include "base/error.h"

#include <string.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static bool progress_shown; /* guarded by the lock of stderr */

void replace_control_characters(char *text)
{
    for (; *text; text++)
        if (((unsigned char)*text < ' ' && *text != '\n' && *text != '\t') || *text == '\x7f')
            *text = '?';
}

void console_say(const char *format, ...)
{
    char line[4096];
    FORMAT_ARGUMENTS(line, format);
    replace_control_characters(line);
    flockfile(stderr);
    fprintf(stderr, "%s%s\n", progress_shown ? ERASE_LINE : "", line);
    progress_shown = false;
    funlockfile(stderr);
}

void console_progress(const char *text)
{
    if (!isatty(STDERR_FILENO))
        return;
    flockfile(stderr);
    if (progress_shown || *text)
        fprintf(stderr, ERASE_LINE "%.79s", text);
    progress_shown = *text != '\0';
    funlockfile(stderr);
}

struct shell_word shell_word(const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "._-/,@+=:";
    const char *quote = *text && strspn(text, plain) == strlen(text) ? "" : "'";
    struct shell_word word = {""};
    text_append(word.text, sizeof word.text, "%s", quote);
    for (; *text; text++)
        text_append(word.text, sizeof word.text, *text == '\'' ? "'\\%c'" : "%c", *text);
    text_append(word.text, sizeof word.text, "%s", quote);
    return word;
}
