/* Checks a step's result, using nothing of the engine that made it. Both functions are collective.
 */
#pragma once

#include "app/jobs/job.h"
#include "app/tensors/gradient.h"

struct checker {
    thorring_op op;
    thorring_engine engines[DTYPE_COUNT]; /* that summed each group */
    bool has_proven; /* a result with `proven_hash` has passed the whole check */
    uint64_t proven_hash;
    uint64_t hash; /* of this rank's last result */
};

/* Whether every rank's tensors have the same names, shapes and types. */
thorring_status check_tensors_alike(struct job *job, const struct gradient *gradient,
                                    struct error *error);
/* `*wrong` counts the wrong elements of all ranks. */
thorring_status check_result(struct checker *checker, struct job *job, struct gradient *gradient,
                             uint64_t *wrong, struct error *error);
