/* What every rank must agree on about a call. It travels as it is laid out here. */
#pragma once

#include "lib/transport/wire.h"

#include <string.h>

static inline bool signature_equal(const struct signature *a, const struct signature *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Whether an engine runs it. The others use the control connections. */
static inline bool call_moves_payload(const struct signature *call)
{
    return call->kind == CALL_ALL_REDUCE || call->kind == CALL_BROADCAST;
}

enum { SIGNATURE_TEXT_BYTES = 96 };

const char *signature_text(const struct signature *call, char text[static SIGNATURE_TEXT_BYTES]);

/* Returns THORRING_MISMATCH, with both calls spelled out. */
thorring_status signature_mismatch(const struct signature *ours, unsigned peer,
                                   const struct signature *theirs, struct error *error);
