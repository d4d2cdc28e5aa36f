/* Checks and queries on the roster, which holds what the ranks know about each other. */
#pragma once

#include "base/machine.h"
#include "lib/common/settings.h"
#include "lib/transport/interfaces.h"

static inline size_t roster_bytes(unsigned world)
{
    return sizeof(struct roster) + world * sizeof(struct member);
}

/* Makes a member that came from the wire safe to use. */
void member_sanitize(struct member *member);
/* Whether a joining rank fits the job that rank 0 describes. */
thorring_status member_check(const struct member *member, const struct member *first,
                             struct error *error);
/* Makes the checks that need every rank's entry: that the devices and the engines agree. */
thorring_status roster_check(const struct roster *roster, struct error *error);

/* Counts the ranks, including `rank` itself, for which `share` holds with `rank`. */
unsigned roster_count(const struct roster *roster, unsigned rank,
                      bool (*share)(const struct member *, const struct member *));
bool members_share_machine(const struct member *a, const struct member *b);
bool members_share_gpu(const struct member *a, const struct member *b);
bool members_share_loopback(const struct member *a, const struct member *b);
