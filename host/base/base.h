/* Small things that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
/* Copies text into a char array, cutting it to fit. */
#define COPY_TEXT(array, text) \
    ((void)snprintf(array, sizeof(array), "%.*s", (int)sizeof(array) - 1, text))

#ifdef __cplusplus
#define INFERRED auto
#else
#define INFERRED __auto_type
#endif

/* Returns from the enclosing function if the status is not zero. Zero means success in every status
 * type here. */
#define TRY(call)                \
    do {                         \
        INFERRED tried = (call); \
        if (tried != 0)          \
            return tried;        \
    } while (0)

/* For headers that are compiled both as C and as CUDA. */
#ifdef __CUDACC__
#define HOST_DEVICE static __host__ __device__ __forceinline__
#else
#define HOST_DEVICE static inline __attribute__((always_inline))
#endif

/* Compiles a function with and without AVX2. Use it only on static functions: gcc would export any
 * other, and clang could not link it. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define US UINT64_C(1000)
#define MS (1000 * US)
#define SECOND (1000 * MS)

HOST_DEVICE uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

HOST_DEVICE uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

HOST_DEVICE uint64_t divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec to_timespec(uint64_t ns)
{
    struct timespec time = {(time_t)(ns / SECOND), (long)(ns % SECOND)};
    return time;
}

/* Times beyond 49 days are cut short, so that a sum of a few results cannot overflow. */
static inline uint64_t ms_to_ns(uint64_t ms)
{
    return (ms < UINT32_MAX ? ms : UINT32_MAX) * MS;
}

static inline double to_seconds(uint64_t ns)
{
    return (double)ns / 1e9;
}
