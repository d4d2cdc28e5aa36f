#include "app/analysis/doctor/findings.h"

#include "app/records/result.h"

#include <stdarg.h>
#include <string.h>

void findings_add(json_t *report, struct finding finding, const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    json_t *list = json_object_get(report, finding.is_note ? "notes" : "warnings");
    json_t *added = json_pack("{ss s[] so so?}", "check", finding.check, "hosts", "message",
                              json_text(message, sizeof message), "fix",
                              finding.fix ? json_text(finding.fix, strlen(finding.fix)) : NULL);
    json_t *entry = NULL;
    size_t index;
    json_t *earlier;
    json_array_foreach(list, index, earlier)
        if (strcmp(text_of(earlier, "message"), text_of(added, "message")) == 0 &&
            strcmp(text_of(earlier, "fix"), text_of(added, "fix")) == 0)
            entry = earlier;
    if (!entry)
        json_array_append(list, entry = added);
    if (finding.host)
        json_array_append_new(json_object_get(entry, "hosts"),
                              json_text(finding.host, strlen(finding.host)));
    json_decref(added);
    if (!finding.is_note)
        json_object_set(report, "ok", json_false());
}

bool findings_include(const json_t *report, const char *check)
{
    size_t index;
    const json_t *warning;
    json_array_foreach(json_object_get(report, "warnings"), index, warning)
        if (strcmp(text_of(warning, "check"), check) == 0)
            return true;
    return false;
}

struct word shell_word(const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "._-/,@+";
    const char *quote = *text && strspn(text, plain) == strlen(text) ? "" : "'";
    struct word word = {""};
    text_append(word.text, sizeof word.text, "%s", quote);
    for (; *text; text++)
        text_append(word.text, sizeof word.text, *text == '\'' ? "'\\%c'" : "%c", *text);
    text_append(word.text, sizeof word.text, "%s", quote);
    return word;
}

json_t *port_named(const json_t *host, const char *name)
{
    size_t index;
    json_t *port;
    json_array_foreach(json_object_get(host, "interfaces"), index, port)
        if (strcmp(text_of(port, "name"), name) == 0)
            return port;
    return NULL;
}

json_t *port_reached(const json_t *report, const json_t *link)
{
    return port_named(host_at(report, saved_count(link, "to")), text_of(link, "to_lane"));
}

bool port_is_qsfp(const json_t *port)
{
    return strcmp(text_of(port, "driver"), "nvethernet") == 0 &&
           strncmp(text_of(port, "name"), "mgbe", strlen("mgbe")) == 0;
}

bool link_is_on_lanes(const json_t *report, const json_t *host, const json_t *link)
{
    return saved_flag(port_named(host, text_of(link, "lane")), "lane") &&
           saved_flag(port_reached(report, link), "lane");
}
