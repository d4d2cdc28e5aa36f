/* The doctor's checks. Each reads the hosts' facts in the report, and adds findings to it. */
#pragma once

#include "app/io/console.h"
#include "app/io/units.h"
#include "app/records/doctor.h"

/* Marks the interfaces that are lanes, and sets the report's cabling. Call it before the others. */
void diagnose_cabling(struct doctor_report *report);
/* `bytes` is the size of the gradient that must fit in memory. */
void diagnose_hosts(struct doctor_report *report, uint64_t bytes);
void diagnose_lanes(struct doctor_report *report);
void diagnose_links(struct doctor_report *report);
void diagnose_routes(struct doctor_report *report);
/* The measured rate of the ring's slowest link, summed over its lanes; 0 if a link is missing. */
double slowest_ring_link_bps(const struct doctor_report *report);

/* `host` is NULL for a finding about the whole cluster. `fix` is shell commands, or NULL. Hosts
 * with the same message and fix share one finding. */
void add_finding(struct doctor_report *report, bool is_warning, const char *check, const char *host,
                 const char *fix, const char *format, ...) PRINTF_LIKE(6);
#define add_warning(report, ...) add_finding(report, true, __VA_ARGS__)
#define add_note(report, ...) add_finding(report, false, __VA_ARGS__)
bool has_warning(const struct doctor_report *report, const char *check);

/* These two return an empty interface, never NULL, if there is no such interface. */
const struct host_interface *find_interface(const struct host_facts *host, const char *name);
const struct host_interface *far_end(const struct doctor_report *report,
                                     const struct host_link *link);
/* Whether both ends of one of `host`'s links are lanes. */
bool joins_lanes(const struct doctor_report *report, const struct host_facts *host,
                 const struct host_link *link);
/* Whether a link works and would be used. A routed link is used only where all links are routed.
 * Otherwise it is just the default route, which need not lead to the peer. */
static inline bool link_is_usable(const struct doctor_report *report, const struct host_link *link)
{
    return link->reached && (!link->routed || report->cabling == CABLING_ROUTED);
}
