/* Decides whether this process starts the ranks of a job, or is itself one rank of a job that a
 * scheduler or a person has started. */
#pragma once

#include "app/config/flags.h"

struct own_rank {
    const char *rendezvous; /* NULL if this process starts the ranks; then the rest is unused */
    unsigned rank;
    unsigned world;
    unsigned local_rank; /* its number among the ranks of its host, which chooses its GPU */
    bool is_quiet;       /* it shares a terminal with rank 0, which prints for all ranks */
};

/* `own` holds the values of --rendezvous, --rank and --world. Completes them from the environment,
 * or exits on bad usage. */
void own_rank_decide(const struct parser *parser, bool command_can_be_a_rank, struct own_rank *own);
