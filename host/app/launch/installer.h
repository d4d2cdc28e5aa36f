/* Installs a bundle on one host over ssh. scripts/install_build.sh runs on the host, and describes
 * the dialogue. */
#pragma once

#include "app/config/hosts.h"
#include "app/launch/bundle.h"

/* The work for one host, and its outcome. */
struct installation {
    const struct launch_options *options;
    const struct place *place;
    const struct bundle *bundle;
    uint64_t timeout_ns; /* for each answer of the host */
    uint64_t sent_bytes;
    struct error error; /* the status is THORRING_OK if the host has the build */
};

void install_bundle(struct installation *installation);
