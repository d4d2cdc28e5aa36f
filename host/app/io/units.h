/* Parses and formats sizes, durations and rates. Each parser returns false for invalid text. */
#pragma once

#include "base/base.h"

#include <stdarg.h>

/* "14GB" is decimal, "14GiB" and "14G" are binary, and a bare number is bytes. */
bool parse_bytes(const char *text, uint64_t *bytes);
/* "250ms", "10s", "10m", "1h", "30d"; a bare number is seconds. */
bool parse_duration_ms(const char *text, uint64_t *ms);
/* Bits per second: "25gbit", "25Gbps", "25GbE", "500mbit". "off" gives 0; a rate of 0 is
 * invalid. */
bool parse_rate(const char *text, uint64_t *bps);
bool parse_count(const char *text, uint64_t *count);

/* In a function that ends in `format, ...`, formats those arguments into a char array. */
#define FORMAT_ARGUMENTS(array, format)                     \
    do {                                                    \
        va_list arguments;                                  \
        va_start(arguments, format);                        \
        vsnprintf(array, sizeof(array), format, arguments); \
        va_end(arguments);                                  \
    } while (0)

/* Text that is returned by value, for use as in printf("%s", format_bytes(n).text). */
struct quantity {
    char text[32];
};

struct quantity quantity_printf(const char *format, ...) PRINTF_LIKE(1);
struct quantity format_bytes(uint64_t bytes);
struct quantity format_seconds(double seconds);
/* A rate of 0 is formatted as "off". */
struct quantity format_rate(uint64_t bps);
