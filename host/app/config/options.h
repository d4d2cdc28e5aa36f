/* The options of a job. */
#pragma once

#include "app/records/fault.h"
#include "base/error.h"
#include "base/job.h"

#include <limits.h>

enum { ENGINE_COUNT = THORRING_ENGINE_AUTO + 1, MAX_SWEEP_VALUES = 64 };
enum command {
    COMMAND_RUN,
    COMMAND_SWEEP,
    COMMAND_DRILL,
    COMMAND_DOCTOR,
    COMMAND_DEPLOY,
    COMMAND_TRAIN
};
enum { REPORT_JSON, REPORT_CSV, REPORT_HTML, REPORT_FORMATS };

enum shaping {
    SHAPING_NONE,
    SHAPING_PACING,  /* by the ring itself */
    SHAPING_PRIVATE, /* by the kernel, in a private network */
    SHAPING_HOSTS    /* by the kernel, on the hosts' own lanes */
};

struct training {
    const char *folder;
    uint64_t every_steps; /* with neither of these, saves follow Young's interval */
    uint64_t every_ms;
    uint64_t mtbf_ms;
    uint64_t seed;
    uint64_t max_restarts;
    bool shrinks;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, grouped for the reader
struct options {
    int argc; /* as typed, for the launcher to pass on */
    char **argv;

    uint64_t ranks; /* 0 if not given */
    const char *hostfile;
    const char *hosts;
    const char *ssh;
    thorring_config config; /* a rendezvous in it makes this process one rank */
    int local_rank;         /* as a scheduler gives it, or -1 */
    bool silent;            /* it shares a terminal with rank 0, which speaks for all */

    unsigned engines[ENGINE_COUNT];
    unsigned engine_count;
    bool engines_named;

    uint64_t bytes;
    thorring_dtype dtype;
    thorring_op op;
    uint64_t steps;
    uint64_t warmup;
    bool example;
    const char *input;
    const char *output;
    const char *reports[REPORT_FORMATS];
    const char *label;
    const char *nsys;
    bool sudo;
    bool lanes_counted;
    uint64_t late_ms[THORRING_MAX_RANKS];

    uint64_t link_rate_bps;
    bool ranks_named[THORRING_MAX_RANKS]; /* these have a rate of their own */
    uint64_t rank_rates_bps[THORRING_MAX_RANKS];
    enum { ASKED_AUTO, ASKED_KERNEL, ASKED_PACING } asked_shaping;
    enum shaping shaping;
    struct error needs_kernel; /* with pacing, why NCCL cannot be held to the rate */

    struct faults faults;
    struct training training;

    enum command command;
    struct {
        uint64_t sizes[MAX_SWEEP_VALUES];
        unsigned size_count;
        uint64_t rates_bps[MAX_SWEEP_VALUES];
        unsigned rate_count;
    } sweep;
    struct {
        unsigned kinds[FAULT_KINDS];
        unsigned kind_count;
        unsigned victims[THORRING_MAX_RANKS];
        unsigned victim_count;
        bool every_victim;
        uint64_t nccl_wait_ms; /* 0 if not given */
    } drill;
};

/* argv[0] is the command. Exits after --help, and on bad usage. */
void options_parse(int argc, char **argv, struct options *options);
/* For a rank that our launcher started, whose place no scheduler decides. */
void options_parse_launched(int argc, char **argv, struct options *options);

/* Replaces each {rank}. */
thorring_status path_for_rank(const char *pattern, int rank, char path[static PATH_MAX],
                              struct error *error);
bool path_names_rank(const char *pattern);
