/* Installs a bundle on one host over ssh. scripts/install_build.sh runs on the host, and describes
 * the dialogue. */
#pragma once

#include "app/config/hosts.h"
#include "app/launch/bundle.h"

struct delivery {
    const struct options *options;
    const struct place *place;
    const struct bundle *bundle;
    uint64_t sent_bytes;
    struct error error; /* the status is THORRING_OK if the host has the build */
};

void installer_deliver(struct delivery *delivery);
