/* The place that torchrun, mpirun, srun or Kubernetes has given this process. */
#pragma once

#include "base/error.h"

struct placement {
    const char *scheduler; /* its name; NULL if there is none */
    int rank;
    int world;          /* 0 if the scheduler does not say */
    int local_rank;     /* -1 likewise */
    bool merges_output; /* all ranks write to one terminal */
    char rendezvous[300];
    const char *advice; /* how it passes a variable on */
};

thorring_status scheduler_find(struct placement *placement, struct error *error);
