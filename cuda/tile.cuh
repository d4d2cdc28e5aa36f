/* Compresses and decompresses one tile on the GPU, in the format that lib/device/codec.h defines.
 *
 * A thread block handles one tile and each thread one pack, so a warp handles the values that share
 * a centre. Compressed bytes are staged in shared memory, so that global memory is accessed only in
 * whole packs. All threads of the block must call these functions together. */
#pragma once

#include "combine.cuh"
#include "common/launch.cuh"

static_assert(BLOCK_THREADS * PACK_BYTES == TILE_BYTES, "a thread has one pack");

constexpr unsigned WARP = 32;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFF;
constexpr unsigned GROUP_THREADS = TILE_GROUP_BYTES / PACK_BYTES;

/* A block's shared memory. */
struct TileScratch {
    alignas(PACK_BYTES) uint32_t packed[TILE_BYTES / 4];
    uint16_t run_ends[TILE_BYTES / 2 + 1]; /* 0, then the bit position after each 1 in the stream */
    uint32_t warp_sums[TILE_BLOCKS];
    uint32_t warp_groups[TILE_BLOCKS];
};

ON_GPU uint4 load_pack(const char *tile)
{
    const char *bytes = tile + (size_t)threadIdx.x * PACK_BYTES;
    if (reinterpret_cast<uintptr_t>(tile) % PACK_BYTES == 0)
        return *reinterpret_cast<const uint4 *>(bytes);
    uint4 pack;
    memcpy(&pack, bytes, sizeof pack);
    return pack;
}

ON_GPU void store_pack(char *tile, const uint4 &pack)
{
    char *bytes = tile + (size_t)threadIdx.x * PACK_BYTES;
    if (reinterpret_cast<uintptr_t>(tile) % PACK_BYTES == 0)
        *reinterpret_cast<uint4 *>(bytes) = pack;
    else
        memcpy(bytes, &pack, sizeof pack);
}

ON_GPU uint4 &own_pack(TileScratch &scratch)
{
    return reinterpret_cast<uint4 *>(scratch.packed)[threadIdx.x];
}

/* Returns the sum of `value` over the earlier threads of the block. Contains a barrier. */
ON_GPU unsigned sum_before(TileScratch &scratch, unsigned value, unsigned *total)
{
    unsigned sum = value;
    UNROLLED
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        const unsigned earlier = __shfl_up_sync(WHOLE_WARP, sum, distance);
        sum += threadIdx.x % WARP >= distance ? earlier : 0;
    }
    if (threadIdx.x % WARP == WARP - 1)
        scratch.warp_sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    *total = 0;
    UNROLLED
    for (unsigned warp = 0; warp < TILE_BLOCKS; warp++) {
        sum += warp < threadIdx.x / WARP ? scratch.warp_sums[warp] : 0;
        *total += scratch.warp_sums[warp];
    }
    return sum - value;
}

/* Returns the index of this thread's first value among the encoded values. `live` has a bit for
 * each group that is encoded. */
template <unsigned Size> ON_GPU unsigned first_value(uint32_t live)
{
    const unsigned groups = __popc(live & ((1U << threadIdx.x / GROUP_THREADS) - 1));
    return (groups * GROUP_THREADS + threadIdx.x % GROUP_THREADS) * (PACK_BYTES / Size);
}

/* Fills in `run_ends`, and ends with a barrier. Returns false unless the stream has exactly one run
 * for each value. */
ON_GPU bool find_run_ends(TileScratch &scratch, const tile_layout &layout, unsigned length)
{
    const uint8_t *stream = reinterpret_cast<const uint8_t *>(scratch.packed) + layout.stream;
    const unsigned bytes = length - layout.stream;
    const unsigned share = (bytes + BLOCK_THREADS - 1) / BLOCK_THREADS;
    const unsigned first = threadIdx.x * share;
    const unsigned end = first + share < bytes ? first + share : bytes;
    unsigned ones = 0;
    for (unsigned at = first; at < end; at++)
        ones += __popc(stream[at]);
    unsigned total;
    unsigned index = sum_before(scratch, ones, &total);
    for (unsigned at = first; at < end && total == layout.values; at++)
        for (int byte = stream[at]; byte != 0; byte &= byte - 1)
            scratch.run_ends[++index] = (uint16_t)(8 * at + __ffs(byte));
    if (threadIdx.x == 0)
        scratch.run_ends[0] = 0;
    __syncthreads();
    return total == layout.values;
}

template <unsigned Size>
ON_GPU uint4 join_values(const TileScratch &scratch, const tile_layout &layout, unsigned first)
{
    const uint8_t *packed = reinterpret_cast<const uint8_t *>(scratch.packed);
    const uint8_t centre = packed[4 + threadIdx.x / WARP];
    const unsigned parities = packed[layout.parities + first / 8] >> first % 8;
    uint32_t words[4] = {};
    UNROLLED
    for (unsigned i = 0; i < PACK_BYTES / Size; i++) {
        const unsigned zeros = scratch.run_ends[first + i + 1] - scratch.run_ends[first + i] - 1;
        const uint8_t remainder =
            (uint8_t)(scratch.packed[(TILE_HEADER_BYTES + first) / 4 + i / 4] >> i % 4 * 8);
        const uint32_t upper =
            upper_of(exponent_from((uint8_t)(2 * zeros + (parities >> i & 1)), centre), remainder);
        if (Size == 2)
            words[i / 2] |= upper << i % 2 * 16;
        else
            words[i % 4] =
                upper << 16 |
                (scratch.packed[(layout.low_halves + 2 * first) / 4 + i / 2] >> i % 2 * 16 &
                 0xFFFF);
    }
    return uint4{words[0], words[1], words[2], words[3]};
}

/* Returns this thread's pack of a tile, which may be compressed, plain or all zeros. Even if the
 * tile is malformed, nothing outside it is accessed. */
template <unsigned Size>
ON_GPU uint4 unpack_tile(TileScratch &scratch, const char *tile, unsigned length,
                         uint16_t *malformed)
{
    const uint4 pack = threadIdx.x * PACK_BYTES < length ? load_pack(tile) : uint4{};
    if (length == TILE_BYTES || length == 0)
        return pack;
    __syncthreads();
    own_pack(scratch) = pack;
    __syncthreads();
    const uint32_t live = scratch.packed[0];
    const tile_layout layout = tile_layout_of(__popc(live), Size);
    if (length <= layout.stream || length > TILE_BYTES || !find_run_ends(scratch, layout, length)) {
        if (threadIdx.x == 0)
            *malformed = 1;
        return uint4{};
    }
    return live >> threadIdx.x / GROUP_THREADS & 1
               ? join_values<Size>(scratch, layout, first_value<Size>(live))
               : uint4{};
}

template <unsigned Size> ON_GPU uint16_t upper_in(const uint4 &pack, unsigned i)
{
    return (uint16_t)(Size == 4 ? word_of(pack, i) >> 16 : word_of(pack, i / 2) >> i % 2 * 16);
}

template <unsigned Size> ON_GPU uint8_t find_centre(const uint4 &pack)
{
    unsigned count_and_sum = 0; /* the count in the upper 16 bits, the sum in the lower */
    UNROLLED
    for (unsigned i = 0; i < PACK_BYTES / Size; i++) {
        const unsigned exponent = exponent_of(upper_in<Size>(pack, i));
        count_and_sum += exponent ? exponent + (1U << 16) : 0;
    }
    UNROLLED
    for (int distance = 1; distance < (int)WARP; distance *= 2)
        count_and_sum += __shfl_xor_sync(WHOLE_WARP, count_and_sum, distance);
    return centre_of(count_and_sum & 0xFFFF, count_and_sum >> 16);
}

/* Returns a bit for each of this warp's groups that is not all zeros. */
ON_GPU unsigned find_live_groups(const uint4 &pack)
{
    const unsigned threads = __ballot_sync(WHOLE_WARP, (pack.x | pack.y | pack.z | pack.w) != 0);
    unsigned groups = 0;
    UNROLLED
    for (unsigned group = 0; group < WARP / GROUP_THREADS; group++)
        groups |= (unsigned)((threads >> group * GROUP_THREADS & 0xFF) != 0) << group;
    return groups;
}

/* Encodes this thread's pack into shared memory. `symbols` has one byte for each value, and `bit`
 * is the position of the first value's run. */
template <unsigned Size>
ON_GPU void write_values(TileScratch &scratch, const tile_layout &layout, unsigned first,
                         const uint4 &pack, uint64_t symbols, unsigned bit)
{
    uint32_t remainders[2] = {};
    uint32_t parities = 0;
    uint32_t ones = 0;
    unsigned word = bit / 32;
    UNROLLED
    for (unsigned i = 0; i < PACK_BYTES / Size; i++) {
        const unsigned symbol = symbols >> 8 * i & 0xFF;
        remainders[i / 4] |= (uint32_t)remainder_of(upper_in<Size>(pack, i)) << i % 4 * 8;
        parities |= (symbol & 1) << i;
        bit += symbol / 2;
        if (bit / 32 != word) {
            atomicOr(&scratch.packed[word], ones);
            word = bit / 32;
            ones = 0;
        }
        ones |= 1U << bit++ % 32;
    }
    atomicOr(&scratch.packed[word], ones);
    atomicOr(&scratch.packed[layout.parities / 4 + first / 32], parities << first % 32);
    scratch.packed[(TILE_HEADER_BYTES + first) / 4] = remainders[0];
    if (Size == 2) {
        scratch.packed[(TILE_HEADER_BYTES + first) / 4 + 1] = remainders[1];
        return;
    }
    scratch.packed[(layout.low_halves + 2 * first) / 4] = (pack.x & 0xFFFF) | pack.y << 16;
    scratch.packed[(layout.low_halves + 2 * first) / 4 + 1] = (pack.z & 0xFFFF) | pack.w << 16;
}

/* Compresses a tile and returns its length: 0 if it is all zeros, or TILE_BYTES if it is stored
 * plain because it would not shrink. */
template <unsigned Size>
ON_GPU unsigned pack_tile(TileScratch &scratch, char *tile, const uint4 &pack)
{
    const unsigned groups = find_live_groups(pack);
    const bool is_live = groups >> threadIdx.x % WARP / GROUP_THREADS & 1;
    const uint8_t centre = find_centre<Size>(pack);
    uint64_t symbols = 0;
    unsigned bits = 0;
    UNROLLED
    for (unsigned i = 0; i < PACK_BYTES / Size; i++) {
        const uint8_t symbol = symbol_of(exponent_of(upper_in<Size>(pack, i)), centre);
        symbols |= (uint64_t)symbol << 8 * i;
        bits += symbol / 2 + 1;
    }
    __syncthreads();
    own_pack(scratch) = uint4{};
    if (threadIdx.x % WARP == 0)
        scratch.warp_groups[threadIdx.x / WARP] = groups;
    unsigned total;
    const unsigned before = sum_before(scratch, is_live ? bits : 0, &total);
    uint32_t live = 0;
    UNROLLED
    for (unsigned warp = 0; warp < TILE_BLOCKS; warp++)
        live |= scratch.warp_groups[warp] << warp * (WARP / GROUP_THREADS);
    const tile_layout layout = tile_layout_of(__popc(live), Size);
    const unsigned length = layout.stream + (total + 7) / 8;
    if (length >= TILE_BYTES)
        store_pack(tile, pack);
    if (length >= TILE_BYTES || live == 0)
        return live ? TILE_BYTES : 0;

    if (threadIdx.x == 0)
        scratch.packed[0] = live;
    if (threadIdx.x % WARP == 0)
        reinterpret_cast<uint8_t *>(scratch.packed)[4 + threadIdx.x / WARP] = centre;
    if (is_live)
        write_values<Size>(scratch, layout, first_value<Size>(live), pack, symbols,
                           8 * layout.stream + before);
    __syncthreads();
    if (threadIdx.x * PACK_BYTES < length)
        store_pack(tile, own_pack(scratch));
    return length;
}
