/* The doctor's work on one host. Each part gives facts, as keys of a host in its report. */
#pragma once

#include "app/jobs/benchmark.h"

/* Tells the facts in parts, so that those found before a crash are kept. */
void probe_run(struct benchmark_plan *plan, void (*tell)(json_t *facts));

/* The machine, its software and its power mode. */
json_t *probe_board(void);
/* Every interface but loopback, running or not. `lanes` is as for --lanes, or NULL. */
json_t *probe_ports(const char *lanes);
/* The GPU, its kernels, the speed of its kinds of memory, and what memory is free. */
json_t *probe_device(const struct options *options);
/* Collective: which lanes reach which peers, and how fast. */
thorring_status probe_links(struct job *job, const thorring_config *config, json_t *facts,
                            struct error *error);

/* THORRING_SYSROOT, for a host's /sys, /proc and /etc that are mounted elsewhere, or "". */
const char *system_root(void);
/* A file below that, up to any NUL and without its last newline; "" if it cannot be read. Valid
 * until the next call. */
char *system_text(const char *format, ...) PRINTF_LIKE(1);
