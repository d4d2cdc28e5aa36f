/* Fuzzes the codec. The input is unpacked as a tile, and the result must then survive packing and
 * unpacking. */
#include "fuzz.h"
#include "lib/device/cpu/cpu.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t length = min_u64(size, TILE_BYTES);
    char *tile = calloc(1, TILE_BYTES);
    char values[TILE_BYTES];
    for (size_t element_bytes = 2; element_bytes <= 4; element_bytes += 2) {
        memcpy(tile, data, length);
        cpu_unpack_tile(tile, length, element_bytes);
        memcpy(values, tile, TILE_BYTES);
        size_t packed_bytes = cpu_pack_tile(tile, tile, element_bytes);
        REQUIRE(packed_bytes <= TILE_BYTES && cpu_unpack_tile(tile, packed_bytes, element_bytes));
        REQUIRE(memcmp(tile, values, TILE_BYTES) == 0);
    }
    free(tile);
    return 0;
}
