/* A checkpoint's manifest. docs/checkpoints.md gives the format. */
#pragma once

#include "base/error.h"

#include <limits.h>

/* What makes two runs the same job. */
struct job_identity {
    uint64_t count;
    uint64_t seed;
    uint64_t dtype;
};

/* How far training has come. Ranks exchange this struct as raw bytes. */
struct position {
    uint64_t step;
    uint64_t batches; /* the number that the ranks have trained on */
    double first_loss;
    double loss;
};

struct manifest {
    struct position position;
    uint64_t hash; /* of the parameters */
    uint64_t write_ns;
};

struct file_name {
    char text[NAME_MAX + 1];
};

struct file_name manifest_name(uint64_t step);
struct file_name manifest_data_name(const struct manifest *manifest);
/* Returns false unless `name` is the name of a manifest or of a data file. */
bool manifest_parse_name(const char *name, uint64_t *step, bool *is_manifest);

/* Returns the text of the file, which is to be freed, or NULL if there is no memory. */
char *manifest_text(const struct manifest *manifest, const struct job_identity *job);
/* Returns THORRING_PROTOCOL_ERROR for a damaged file, and THORRING_INVALID_ARGUMENT for a file of
 * another job or of a later format. */
thorring_status manifest_read(const char *path, const struct job_identity *job,
                              struct manifest *manifest, struct error *error);
