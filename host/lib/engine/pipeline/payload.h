/* A segment as a socket sees it: its tiles' lengths, then its bytes, less what packing has saved.
 */
#pragma once

#include "lib/device/codec.h"

#include <sys/uio.h>

enum { MOST_PARTS = 128 };

struct payload {
    char *data;
    uint16_t *lengths;
    uint32_t bytes;      /* when plain */
    uint32_t head_bytes; /* before the first tile */
    uint32_t tiles;
};

/* Tiles lie on the grid of the whole gradient, which keeps them aligned when chunks are not. */
struct payload payload_at(uint64_t offset, uint64_t bytes, bool packed);
/* UINT64_MAX if a length is impossible. */
uint64_t payload_wire_bytes(const struct payload *payload);
/* Lists what follows the first `skipped` bytes, as far as MOST_PARTS reach. Returns how many. */
size_t payload_parts(const struct payload *payload, uint64_t skipped, struct iovec *parts);

static inline size_t payload_table_bytes(const struct payload *payload)
{
    return payload->tiles * sizeof *payload->lengths;
}
