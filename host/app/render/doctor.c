/* The doctor's report, for people. */
#include "app/analysis/doctor/findings.h"
#include "app/io/console.h"
#include "app/io/units.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

enum { MOST_COLUMNS = 12, CELL_BYTES = 80 };

/* Rows are made twice: to measure the columns, then to print. Empty columns are left out. */
struct table {
    FILE *stream; /* NULL while measuring */
    const char *const *headings;
    int widths[MOST_COLUMNS];
    unsigned column;
    char line[MOST_COLUMNS * (CELL_BYTES + 2)];
};

static void PRINTF_LIKE(2) cell(struct table *table, const char *format, ...)
{
    char text[CELL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    int *width = &table->widths[table->column];
    if (!table->stream && *text)
        *width =
            (int)max_u64(max_u64(*width, strlen(text)), strlen(table->headings[table->column]));
    if (table->stream && *width)
        text_append(table->line, sizeof table->line, "%-*s", *width + 2, *text ? text : "-");
    if (table->headings[++table->column])
        return;
    for (size_t end = strlen(table->line); end > 0 && table->line[end - 1] == ' ';)
        table->line[--end] = '\0';
    if (table->stream && *table->line) {
        console_put(table->stream, table->line);
        fputc('\n', table->stream);
    }
    table->column = 0;
    *table->line = '\0';
}

static void number_cell(struct table *table, const json_t *object, const char *key, int decimals)
{
    cell(table, json_object_get(object, key) ? "%.*f" : "", decimals, number_of(object, key));
}

static void print_table(const json_t *report, const char *const *headings,
                        void (*put_rows)(struct table *, const json_t *, const json_t *),
                        FILE *stream)
{
    struct table table = {.headings = headings};
    for (size_t i = 0; i < host_count(report); i++)
        put_rows(&table, report, host_at(report, i));
    bool has_content = false;
    for (unsigned column = 1; headings[column]; column++)
        has_content |= table.widths[column] > 0;
    if (!has_content)
        return;
    table.stream = stream;
    for (const char *const *heading = headings; *heading; heading++)
        cell(&table, "%s", *heading);
    for (size_t i = 0; i < host_count(report); i++)
        put_rows(&table, report, host_at(report, i));
    fputc('\n', stream);
}

static void put_software(struct table *table, const json_t *report, const json_t *host)
{
    static const char *const keys[] = {"host", "version", "jetpack", "l4t",       "driver",
                                       "cuda", "nccl",    "nsys",    "power_mode"};
    for (size_t i = 0; i < LENGTH(keys); i++)
        cell(table, "%s", text_of(host, keys[i]));
    double offset_s = number_of(host, "clock_offset_s");
    cell(table, host_count(report) > 1 ? "%s%s" : "", offset_s < 0 ? "-" : "+",
         format_seconds(fabs(offset_s)).text);
}

static void put_device(struct table *table, const json_t *report, const json_t *host)
{
    (void)report;
    cell(table, "%s", text_of(host, "host"));
    cell(table, "%s", *text_of(host, "gpu") ? text_of(host, "gpu") : "none");
    cell(table, "%s", format_bytes(saved_count(host, "free_bytes")).text);
    number_cell(table, json_object_get(host, "path_GBps"), "coherent", 1);
    number_cell(table, json_object_get(host, "path_GBps"), "staged", 1);
    number_cell(table, json_object_get(host, "path_GBps"), "peer", 1);
}

static void put_links(struct table *table, const json_t *report, const json_t *host,
                      const char *lane)
{
    char peers[CELL_BYTES] = "";
    size_t count = 0;
    double least_bps = INFINITY;
    double most_bps = 0;
    double retransmits = 0;
    size_t index;
    const json_t *link;
    json_array_foreach(json_object_get(host, "links"), index, link) {
        if (strcmp(text_of(link, "lane"), lane) != 0 || !saved_flag(link, "reached") ||
            (saved_flag(link, "routed") && strcmp(text_of(report, "cabling"), "routed") != 0))
            continue;
        text_append(peers, sizeof peers, "%s%s", count++ ? "," : "",
                    text_of(host_at(report, saved_count(link, "to")), "host"));
        least_bps = fmin(least_bps, number_of(link, "rate_bps"));
        most_bps = fmax(most_bps, number_of(link, "rate_bps"));
        retransmits += number_of(link, "retransmits");
    }
    cell(table, "%s", count > 1 && count + 1 == host_count(report) ? "all" : peers);
    cell(table, count > 1 ? "%.2f to %.2f" : count ? "%.2f" : "", least_bps / 1e9, most_bps / 1e9);
    cell(table, count ? "%.0f" : "", retransmits);
}

static void put_ports(struct table *table, const json_t *report, const json_t *host)
{
    size_t index;
    const json_t *port;
    json_array_foreach(json_object_get(host, "interfaces"), index, port) {
        if (!*text_of(port, "address") && !port_is_qsfp(port))
            continue;
        cell(table, "%s", text_of(host, "host"));
        cell(table, "%s", text_of(port, "name"));
        cell(table, "%s",
             saved_flag(port, "lane")      ? "lane"
             : saved_flag(port, "carrier") ? "other"
                                           : "down");
        cell(table, *text_of(port, "address") ? "%s/%.0f" : "", text_of(port, "address"),
             number_of(port, "prefix"));
        cell(table, "%s",
             saved_count(port, "speed_bps") ? format_rate(saved_count(port, "speed_bps")).text
                                            : "");
        number_cell(table, port, "mtu", 0);
        number_cell(table, port, "rx_ring", 0);
        put_links(table, report, host, text_of(port, "name"));
    }
}

static void print_findings(const json_t *findings, const char *kind, FILE *stream)
{
    size_t index;
    const json_t *finding;
    json_array_foreach(findings, index, finding) {
        const json_t *hosts = json_object_get(finding, "hosts");
        fputs(kind, stream);
        for (size_t i = 0; i < json_array_size(hosts); i++) {
            const char *host = json_string_value(json_array_get(hosts, i));
            fputs(i ? ", " : " on ", stream);
            console_put(stream, host ? host : "");
        }
        fputs(": ", stream);
        console_put(stream, text_of(finding, "message"));
        for (const char *at = text_of(finding, "fix"); *at; at += *at == '\n') {
            char line[2048];
            snprintf(line, sizeof line, "\n    %.*s", (int)strcspn(at, "\n"), at);
            console_put(stream, line);
            at += strcspn(at, "\n");
        }
        fputs("\n\n", stream);
    }
}

static void print_expectation(const json_t *expected, FILE *stream)
{
    if (!json_is_object(expected)) {
        fputs("No step time can be estimated until the warnings are mended.\n", stream);
        return;
    }
    fprintf(stream, "For 14 GB on %.0f ranks, ", number_of(expected, "world"));
    console_put(stream, text_of(expected, "basis"));
    fprintf(stream, ", expect a step of %.1f s on the ring", number_of(expected, "ring_s"));
    if (number_of(expected, "nccl_s") > 0)
        fprintf(stream, " and %.1f s on NCCL at its defaults", number_of(expected, "nccl_s"));
    fputs(".\n", stream);
}

void doctor_print(const json_t *report, FILE *stream)
{
    print_table(report,
                (const char *[]){"host", "thorring", "JetPack", "L4T", "driver", "CUDA", "NCCL",
                                 "nsys", "power", "clock", NULL},
                put_software, stream);
    print_table(report,
                (const char *[]){"host", "GPU", "free memory", "coherent GB/s", "staged GB/s",
                                 "peer GB/s", NULL},
                put_device, stream);
    print_table(report,
                (const char *[]){"host", "interface", "use", "address", "speed", "MTU", "RX ring",
                                 "reaches", "Gbit/s sent", "resent", NULL},
                put_ports, stream);
    if (*text_of(report, "cabling")) {
        fputs("cabling: ", stream);
        console_put(stream, text_of(report, "cabling"));
        fputs("\n\n", stream);
    }
    const json_t *warnings = json_object_get(report, "warnings");
    print_findings(json_object_get(report, "notes"), "note", stream);
    print_findings(warnings, "WARNING", stream);
    if (json_array_size(warnings) == 0)
        fputs("Every check has passed.\n", stream);
    print_expectation(json_object_get(report, "expected"), stream);
}
