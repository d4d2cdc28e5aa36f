#include "lib/engine/pipeline/payload.h"

struct payload payload_at(uint64_t offset, uint64_t bytes, bool packed)
{
    uint64_t head_bytes = (TILE_BYTES - offset % TILE_BYTES) % TILE_BYTES;
    uint64_t tiles = packed ? (bytes - min_u64(bytes, head_bytes)) / TILE_BYTES : 0;
    return (struct payload){.bytes = (uint32_t)bytes,
                            .head_bytes = tiles ? (uint32_t)head_bytes : 0,
                            .tiles = (uint32_t)tiles};
}

uint64_t payload_wire_bytes(const struct payload *payload)
{
    uint64_t bytes = payload_table_bytes(payload) + payload->bytes;
    for (uint32_t tile = 0; tile < payload->tiles; tile++) {
        if (payload->lengths[tile] > TILE_BYTES)
            return UINT64_MAX;
        bytes -= TILE_BYTES - payload->lengths[tile];
    }
    return bytes;
}

struct listing {
    struct iovec *parts;
    size_t count;
    uint64_t skipped;
};

static void list(struct listing *listing, void *data, uint64_t bytes)
{
    if (bytes > listing->skipped && listing->count < MAX_PARTS)
        listing->parts[listing->count++] =
            (struct iovec){(char *)data + listing->skipped, bytes - listing->skipped};
    listing->skipped -= min_u64(listing->skipped, bytes);
}

size_t payload_parts(const struct payload *payload, uint64_t skipped, struct iovec *parts)
{
    struct listing listing = {parts, 0, skipped};
    if (payload->bytes == 0)
        return 0;
    list(&listing, payload->lengths, payload_table_bytes(payload));
    list(&listing, payload->data, payload->head_bytes);
    uint64_t offset = payload->head_bytes;
    for (uint32_t tile = 0; tile < payload->tiles; tile++, offset += TILE_BYTES)
        list(&listing, payload->data + offset, payload->lengths[tile]);
    list(&listing, payload->data + offset, payload->bytes - offset);
    return listing.count;
}
