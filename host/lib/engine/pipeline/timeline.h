/* When a call's exchanges ended and how long its device worked, kept for the caller and shown to a
 * profiler. The pipeline's lock guards it. */
#pragma once

#include "lib/device/device.h"
#include "lib/schedule/schedule.h"

/* Measures the time during which any work is running, so that overlapping work counts once. */
struct stopwatch {
    unsigned running;
    uint64_t since_ns;
    uint64_t total_ns;
};

struct timeline {
    unsigned rank;
    unsigned world;
    unsigned exchanges; /* the number of exchanges in the call */
    unsigned slots;     /* the number of slots that the call uses */
    unsigned ended;
    uint64_t end_ns[MAX_TRANSFERS];
    struct stopwatch copying;
    struct stopwatch adding;

    uint64_t phase;
    uint64_t exchange;
    uint64_t on_channel[TICKET_WHOLE_CALL]; /* ranges, by the segment's ticket */
    uint64_t on_device[TICKET_WHOLE_CALL];
};

void timeline_begin(struct timeline *timeline, unsigned rank, unsigned world, unsigned exchanges,
                    unsigned slots);
void timeline_end_exchange(struct timeline *timeline);
void timeline_begin_work(struct timeline *timeline, unsigned ticket, const struct work *work);
void timeline_end_work(struct timeline *timeline, unsigned ticket, const struct work *work);
/* Closes whatever a failure has left open. */
void timeline_end(struct timeline *timeline, thorring_timing *timing);
