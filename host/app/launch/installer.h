/* Takes a bundle to one host, over ssh. */
#pragma once

#include "app/config/hosts.h"
#include "app/launch/bundle.h"

struct delivery {
    const struct options *options;
    const struct place *place;
    const struct bundle *bundle;
    uint64_t sent_bytes;
    struct error error; /* its status is THORRING_OK once the host has the build */
};

void installer_deliver(struct delivery *delivery);
