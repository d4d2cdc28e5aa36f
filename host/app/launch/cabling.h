/* Where hosts are cabled directly to each other, orders the ranks so that the ring follows the
 * cables. */
#pragma once

#include "app/config/hosts.h"
#include "app/config/job_options.h"
#include "app/records/event.h"
#include "thorring_tools.h"

/* What a rank says about its host in its hello event. */
struct host_network {
    char machine[64]; /* equal for ranks that share a network namespace */
    thorring_interfaces interfaces;
};

/* This host's interfaces for the hello event, each as [address, netmask, speed in Mbit/s]. */
json_t *cabling_describe(void);
void cabling_read(const struct hello *hello, struct host_network *network);
/* Returns true if it has reordered the hosts. Only the first call on a list does anything. */
bool cabling_arrange(struct hosts *hosts, const struct host_network *networks,
                     const struct job_options *job);
