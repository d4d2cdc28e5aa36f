/* A rank's gradient: its tensors, where they come from, and the memory that holds them. Tensors of
 * one type lie end to end, in order of name, and each such group is one all-reduce. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdatomic.h>

/* How much of a gradient the host holds at once, outside the gradient's own memory. */
#define WINDOW_BYTES (8 * MIB)

enum { DTYPE_COUNT = 4, EXAMPLE_VALUES = 5 };

struct shard {
    char *path;
    int fd;
    json_t *metadata; /* or NULL */
};

struct tensor {
    char *name;
    json_t *shape;
    thorring_dtype dtype;
    size_t shard;
    uint64_t file_offset;
    uint64_t offset; /* in memory */
    uint64_t bytes;
};

struct group {
    thorring_dtype dtype;
    uint64_t offset;
    uint64_t count;
};

enum source { SOURCE_GENERATED, SOURCE_EXAMPLE, SOURCE_FILES };

struct gradient {
    enum source source;
    unsigned rank;
    struct shard *shards;
    size_t shard_count;
    struct tensor *tensors;
    size_t tensor_count;
    struct group groups[DTYPE_COUNT];
    unsigned group_count;
    uint64_t bytes;        /* of all the tensors */
    uint64_t memory_bytes; /* with the padding between groups */

    char *memory; /* the communicator's */
    bool on_gpu;
    char *window;
    const atomic_bool *give_up; /* ends a long read or view early, unless NULL */
};

/* One tensor of as many whole values as fit in `bytes`. */
thorring_status gradient_invent(struct gradient *gradient, const char *name, enum source source,
                                thorring_dtype dtype, uint64_t bytes, struct error *error);
/* Call once the tensors are known. */
thorring_status gradient_arrange(struct gradient *gradient, struct error *error);
/* Counts the other ranks that draw on the same memory. */
thorring_status gradient_check_room(const struct gradient *gradient, const thorring_comm *comm,
                                    struct error *error);
thorring_status gradient_allocate(struct gradient *gradient, thorring_comm *comm,
                                  struct error *error);
void gradient_close(struct gradient *gradient);

/* Puts this rank's input in its memory. */
thorring_status gradient_fill(struct gradient *gradient, struct error *error);
/* A part of one group of the input, unless it is generated, from its source and not from memory. */
thorring_status gradient_read_input(const struct gradient *gradient, uint64_t offset,
                                    uint64_t bytes, char *data, struct error *error);
/* Up to WINDOW_BYTES of the memory, where the host can read them until the next such call. */
thorring_status gradient_view(struct gradient *gradient, uint64_t offset, uint64_t bytes,
                              const char **data, struct error *error);
thorring_status gradient_hash(struct gradient *gradient, uint64_t *hash, struct error *error);

static inline uint64_t group_bytes(const struct group *group)
{
    return group->count * thorring_dtype_bytes(group->dtype);
}
