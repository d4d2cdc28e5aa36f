/* This program and the libraries that a fresh host may lack. */
#pragma once

#include "base/error.h"

#include <limits.h>

/* Below a host's home folder. Each build has a folder there, named by build_name(). */
#define DEPLOY_FOLDER ".local/share/thorring"
/* Set in a rank that runs from there. */
#define DEPLOYED_VARIABLE "THORRING_DEPLOYED"

enum { MAX_PARCELS = 32 };

struct parcel {
    char name[NAME_MAX + 1]; /* in the build's folder */
    const char *data;
    uint64_t bytes;
    char sha256[65];
};

struct bundle {
    unsigned count;
    struct parcel parcels[MAX_PARCELS];
    struct error no_nccl;
};

/* From a hash of this program's file; "" if that cannot be read. */
const char *build_name(void);
/* The files stay mapped until the process ends. */
thorring_status bundle_gather(struct bundle *bundle, struct error *error);
