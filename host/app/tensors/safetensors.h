/* Gradients as safetensors: one file, or shards named by an index, whose path ends in .json. */
#pragma once

#include "app/io/files.h"
#include "app/tensors/gradient.h"

#define MAX_HEADER_BYTES UINT64_C(100000000)
#define METADATA_KEY "__metadata__"

const char *safetensors_dtype(thorring_dtype dtype);
bool safetensors_is_index(const char *path);
/* The index's "weight_map", which the caller releases. */
thorring_status safetensors_read_index(const char *path, json_t **map, struct error *error);

/* Reads and checks the headers, and keeps the files open. */
thorring_status safetensors_open(struct gradient *gradient, const char *path, struct error *error);

struct saved_shard {
    struct draft draft;
    char *header;
    uint64_t header_bytes;
};

/* A result on its way to disk. Zero it before saving_open(). */
struct saving {
    char path[PATH_MAX];
    bool sharded;
    size_t shard_count;
    struct saved_shard *shards;
    struct draft index;
};

/* Reserves the room. Nothing at `path` changes before saving_commit(). */
thorring_status saving_open(struct saving *saving, const struct gradient *gradient,
                            const char *path, struct error *error);
/* `hash` is the gradient's. */
thorring_status saving_write(struct saving *saving, struct gradient *gradient, uint64_t hash,
                             struct error *error);
thorring_status saving_commit(struct saving *saving, struct error *error);
void saving_close(struct saving *saving);
