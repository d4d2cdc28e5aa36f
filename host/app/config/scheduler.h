/* Reads the rank and world size that torchrun, mpirun, srun or Kubernetes has put in this process's
 * environment. */
#pragma once

#include "base/error.h"

struct placement {
    const char *scheduler; /* the scheduler's name, or NULL if there is none */
    int rank;
    int world;            /* 0 if the scheduler does not say */
    int local_rank;       /* -1 if the scheduler does not say */
    bool merges_output;   /* all ranks write to one terminal */
    char rendezvous[300]; /* a HOST:PORT on which all ranks agree, or empty */
    const char *advice;   /* appended to messages: how to pass a variable to the ranks */
};

thorring_status scheduler_find(struct placement *placement, struct error *error);
