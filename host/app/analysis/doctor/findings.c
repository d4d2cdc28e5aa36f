#include "app/analysis/doctor/findings.h"

#include <stdarg.h>
#include <string.h>

static void add_finding(finding_list *list, const char *check, const char *host, const char *fix,
                        const char *format, va_list arguments)
{
    char message[sizeof list->items->message];
    vsnprintf(message, sizeof message, format, arguments);
    struct finding *finding = NULL;
    LIST_FOR_EACH(earlier, *list)
        if (strcmp(earlier->message, message) == 0 &&
            strcmp(earlier->fix ? earlier->fix : "", fix ? fix : "") == 0)
            finding = earlier;
    if (!finding) {
        finding = LIST_ADD(*list);
        COPY_TEXT(finding->check, check);
        COPY_TEXT(finding->message, message);
        finding->fix = fix ? text_copy(fix) : NULL;
    }
    if (host)
        *LIST_ADD(finding->hosts) = text_copy(host);
}

void add_warning(struct doctor_report *report, const char *check, const char *host, const char *fix,
                 const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_finding(&report->warnings, check, host, fix, format, arguments);
    va_end(arguments);
    report->ok = false;
}

void add_note(struct doctor_report *report, const char *check, const char *host, const char *fix,
              const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_finding(&report->notes, check, host, fix, format, arguments);
    va_end(arguments);
}

bool has_warning(const struct doctor_report *report, const char *check)
{
    LIST_FOR_EACH(warning, report->warnings)
        if (strcmp(warning->check, check) == 0)
            return true;
    return false;
}

const struct host_interface *find_interface(const struct host_facts *host, const char *name)
{
    static const struct host_interface none;
    LIST_FOR_EACH(interface, host->interfaces)
        if (strcmp(interface->name, name) == 0)
            return interface;
    return &none;
}

const struct host_interface *far_end(const struct doctor_report *report,
                                     const struct host_link *link)
{
    return find_interface(&report->hosts.items[link->to], link->to_lane);
}

bool joins_lanes(const struct doctor_report *report, const struct host_facts *host,
                 const struct host_link *link)
{
    return find_interface(host, link->lane)->lane && far_end(report, link)->lane;
}
