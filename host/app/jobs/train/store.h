/* One host's folder of checkpoints. Nothing here is collective. */
#pragma once

#include "app/jobs/train/manifest.h"
#include "app/tensors/gradient.h"

enum { MOST_LISTED = 16 };

struct store {
    const char *pattern; /* in which {rank} stands for a rank */
    int rank;
    char folder[PATH_MAX];
    struct job_identity job;
};

struct listed {
    struct manifest manifest;
    int rank; /* whose folder it is in */
};

/* The newest checkpoints whose manifests are whole, newest first, and our own before others. */
struct listing {
    unsigned count;
    struct listed entries[MOST_LISTED + 1];
};

/* Makes the folder if need be. `*identity` tells it from every other folder on any host. */
thorring_status store_open(struct store *store, uint64_t *identity, struct error *error);
/* Looks in the folders of other ranks too, since this host may have been one of those. Fails on
 * another job's checkpoint, and adds a line to `warnings` for a damaged manifest. */
thorring_status store_list(const struct store *store, struct listing *listing, char *warnings,
                           size_t capacity, struct error *error);
/* Fails unless the parameters then have the manifest's hash. */
thorring_status store_load(const struct store *store, const struct listed *entry,
                           struct gradient *parameters, struct error *error);

/* What these two write is durable when they return. The first fills in the manifest's hash. */
thorring_status store_write_data(const struct store *store, struct gradient *parameters,
                                 struct manifest *manifest, struct error *error);
thorring_status store_write_manifest(const struct store *store, const struct manifest *manifest,
                                     struct error *error);
/* Removes what unfinished saves left. If the folder has `kept[0]`, it also removes the checkpoints
 * before that, but for `kept[1]`. */
void store_prune(const struct store *store, const struct manifest *kept);
