/* From the hosts' facts to what the doctor says. All of it is kept in the report. */
#pragma once

#include "app/records/report.h"
#include "app/records/saved.h"

#define REFERENCE_BYTES 14e9

struct finding {
    const char *check;
    const char *host; /* NULL if it is the cluster's */
    const char *fix;  /* commands to run there, one a line; NULL for none */
    bool is_note;     /* worth knowing, but nothing is wrong */
};

/* Hosts with the same finding share one entry. */
void findings_add(json_t *report, struct finding finding, const char *format, ...) PRINTF_LIKE(3);
bool findings_include(const json_t *report, const char *check);

struct word {
    char text[400];
};

/* Quoted if a shell would need that. */
struct word shell_word(const char *text);

static inline json_t *host_at(const json_t *report, size_t index)
{
    return json_array_get(json_object_get(report, "hosts"), index);
}

static inline size_t host_count(const json_t *report)
{
    return json_array_size(json_object_get(report, "hosts"));
}

/* A host's interface, or NULL. */
json_t *port_named(const json_t *host, const char *name);
/* The interface at the far end of a link. */
json_t *port_reached(const json_t *report, const json_t *link);
/* One of the four in a Thor's QSFP port. */
bool port_is_qsfp(const json_t *port);
/* Whether both of its ends are lanes. */
bool link_is_on_lanes(const json_t *report, const json_t *host, const json_t *link);

/* Marks each interface that is a "lane", and names the "cabling". The others need that done. */
void diagnose_cabling(json_t *report);
void diagnose_hosts(json_t *report, uint64_t bytes);
void diagnose_lanes(json_t *report);
void diagnose_links(json_t *report);
void diagnose_routes(json_t *report);
/* The measured rate of the ring's slowest link, over all its lanes; 0 if one has none. */
double slowest_ring_link_bps(const json_t *report);

void doctor_print(const json_t *report, FILE *stream);
