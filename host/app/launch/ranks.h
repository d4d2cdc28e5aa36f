/* What the launcher keeps of each rank that it has started. */
#pragma once

#include "app/launch/capture.h"
#include "app/launch/process.h"

struct rank {
    struct process process;
    bool greeted;
    char last_words[256];
    struct capture capture;
};

/* For one that ended without saying how it fared. */
void explain_end(const struct rank *rank, unsigned index, const struct place *place,
                 bool in_private_network, struct error *error);
