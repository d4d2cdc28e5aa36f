#include "app/io/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

/* Any number with this many digits fits in 64 bits. */
enum { MAX_DIGITS = 19 };

struct unit {
    const char *name;
    uint64_t factor;
};

/* format_bytes() relies on this order: pairs of a decimal and a binary unit, largest first. */
static const struct unit BYTE_UNITS[] = {{"TB", 1000000000000},
                                         {"TiB", MIB *MIB},
                                         {"GB", 1000000000},
                                         {"GiB", KIB *MIB},
                                         {"MB", 1000000},
                                         {"MiB", MIB},
                                         {"kB", 1000},
                                         {"KiB", KIB},
                                         {"B", 1},
                                         {"T", MIB *MIB},
                                         {"G", KIB *MIB},
                                         {"M", MIB},
                                         {"K", KIB},
                                         {"", 1},
                                         {NULL, 0}};

/* Parses a number and one of `units`. It uses integer arithmetic, so that 3.3GB is exactly
 * 3300000000, and rounds the result down. */
static bool parse(const char *text, const struct unit *units, bool allow_fraction, uint64_t *value)
{
    __extension__ unsigned __int128 digits = 0;
    uint64_t divisor = 1;
    unsigned count = 0;
    for (bool after_point = false; isdigit((unsigned char)*text) || *text == '.'; text++) {
        if (*text == '.' ? after_point || !allow_fraction : ++count > MAX_DIGITS)
            return false;
        if (*text != '.') {
            digits = digits * 10 + (unsigned)(*text - '0');
            divisor *= after_point ? 10 : 1;
        }
        after_point |= *text == '.';
    }
    text += *text == ' ';
    while (units->name && strcasecmp(text, units->name) != 0)
        units++;
    digits = digits * units->factor / divisor;
    *value = (uint64_t)digits;
    return count > 0 && units->name && digits <= UINT64_MAX;
}

bool parse_bytes(const char *text, uint64_t *bytes)
{
    return parse(text, BYTE_UNITS, true, bytes);
}

bool parse_duration_ms(const char *text, uint64_t *ms)
{
    static const struct unit units[] = {{"ms", 1},      {"s", 1000},    {"m", 60000},
                                        {"min", 60000}, {"h", 3600000}, {"d", 86400000},
                                        {"", 1000},     {NULL, 0}};
    return parse(text, units, true, ms);
}

bool parse_rate(const char *text, uint64_t *bps)
{
#define RATE_UNITS(prefix, factor)                                            \
    {prefix "bit", factor}, {prefix "bit/s", factor}, {prefix "bps", factor}, \
    {                                                                         \
        prefix "bE", factor                                                   \
    }
    static const struct unit units[] = {{"bit", 1},
                                        RATE_UNITS("k", 1000),
                                        RATE_UNITS("M", 1000000),
                                        RATE_UNITS("G", 1000000000),
                                        {NULL, 0}};
    *bps = 0;
    /* Units ignore case, but "GBps" usually means bytes per second, so it is refused. */
    return strcmp(text, "off") == 0 ||
           (!strstr(text, "Bps") && parse(text, units, true, bps) && *bps > 0);
}

bool parse_count(const char *text, uint64_t *count)
{
    static const struct unit units[] = {{"", 1}, {NULL, 0}};
    return parse(text, units, false, count);
}

struct quantity quantity_printf(const char *format, ...)
{
    struct quantity quantity;
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): the macro calls va_start()
    FORMAT_ARGUMENTS(quantity.text, format);
    return quantity;
}

/* Uses a binary unit only if the size is a whole number of them, and a decimal unit otherwise. */
struct quantity format_bytes(uint64_t bytes)
{
    const struct unit *unit = BYTE_UNITS;
    while (unit->factor > 1 && bytes < unit->factor)
        unit += 2;
    if (unit->factor > 1 && bytes % unit[1].factor == 0)
        return quantity_printf("%" PRIu64 " %s", bytes / unit[1].factor, unit[1].name);
    return quantity_printf("%.4g %s", (double)bytes / (double)unit->factor, unit->name);
}

struct quantity format_seconds(double seconds)
{
    if (seconds >= 0.1)
        return quantity_printf("%.3f s", seconds);
    if (seconds >= 1e-3)
        return quantity_printf("%.2f ms", seconds * 1e3);
    return quantity_printf("%.1f us", seconds * 1e6);
}

struct quantity format_rate(uint64_t bps)
{
    if (bps >= 1000000000)
        return quantity_printf("%.4g Gbit/s", (double)bps / 1e9);
    return bps > 0 ? quantity_printf("%.4g Mbit/s", (double)bps / 1e6) : (struct quantity){"off"};
}
