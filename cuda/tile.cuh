/* The code on the GPU. A block of threads has one tile and each thread one pack of it, so a warp
 * has the values that share a centre. Packed bytes pass through shared memory, and global memory is
 * read and written in whole packs. Every thread of the block calls these functions together. */
#pragma once

#include "combine.cuh"
#include "common/launch.cuh"

static_assert(BLOCK_THREADS * PACK_BYTES == TILE_BYTES, "a thread has one pack");

constexpr unsigned WARP = 32;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFF;
constexpr unsigned GROUP_THREADS = TILE_GROUP_BYTES / PACK_BYTES;

struct Workbench {
    alignas(PACK_BYTES) uint32_t packed[TILE_BYTES / 4];
    uint16_t run_ends[TILE_BYTES / 2 + 1]; /* the bit after each one of the stream, after a 0 */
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

ON_GPU uint4 &own_pack(Workbench &bench)
{
    return reinterpret_cast<uint4 *>(bench.packed)[threadIdx.x];
}

/* The sum of `value` over the threads before this one. It holds a barrier. */
ON_GPU unsigned sum_before(Workbench &bench, unsigned value, unsigned *total)
{
    unsigned sum = value;
    UNROLLED
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        const unsigned earlier = __shfl_up_sync(WHOLE_WARP, sum, distance);
        sum += threadIdx.x % WARP >= distance ? earlier : 0;
    }
    if (threadIdx.x % WARP == WARP - 1)
        bench.warp_sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    *total = 0;
    UNROLLED
    for (unsigned warp = 0; warp < TILE_BLOCKS; warp++) {
        sum += warp < threadIdx.x / WARP ? bench.warp_sums[warp] : 0;
        *total += bench.warp_sums[warp];
    }
    return sum - value;
}

/* Where this thread's first value is among those that are coded. */
template <unsigned Size> ON_GPU unsigned first_value(uint32_t live)
{
    const unsigned groups = __popc(live & ((1U << threadIdx.x / GROUP_THREADS) - 1));
    return (groups * GROUP_THREADS + threadIdx.x % GROUP_THREADS) * (PACK_BYTES / Size);
}

/* False unless the stream holds exactly the tile's values. It ends in a barrier. */
ON_GPU bool find_run_ends(Workbench &bench, const tile_layout &layout, unsigned length)
{
    const uint8_t *stream = reinterpret_cast<const uint8_t *>(bench.packed) + layout.stream;
    const unsigned bytes = length - layout.stream;
    const unsigned share = (bytes + BLOCK_THREADS - 1) / BLOCK_THREADS;
    const unsigned first = threadIdx.x * share;
    const unsigned end = first + share < bytes ? first + share : bytes;
    unsigned ones = 0;
    for (unsigned at = first; at < end; at++)
        ones += __popc(stream[at]);
    unsigned total;
    unsigned index = sum_before(bench, ones, &total);
    for (unsigned at = first; at < end && total == layout.values; at++)
        for (int byte = stream[at]; byte != 0; byte &= byte - 1)
            bench.run_ends[++index] = (uint16_t)(8 * at + __ffs(byte));
    if (threadIdx.x == 0)
        bench.run_ends[0] = 0;
    __syncthreads();
    return total == layout.values;
}

template <unsigned Size>
ON_GPU uint4 join_values(const Workbench &bench, const tile_layout &layout, unsigned first)
{
    const uint8_t *packed = reinterpret_cast<const uint8_t *>(bench.packed);
    const uint8_t centre = packed[4 + threadIdx.x / WARP];
    const unsigned parities = packed[layout.parities + first / 8] >> first % 8;
    uint32_t words[4] = {};
    UNROLLED
    for (unsigned i = 0; i < PACK_BYTES / Size; i++) {
        const unsigned zeros = bench.run_ends[first + i + 1] - bench.run_ends[first + i] - 1;
        const uint8_t remainder =
            (uint8_t)(bench.packed[(TILE_HEADER_BYTES + first) / 4 + i / 4] >> i % 4 * 8);
        const uint32_t upper =
            upper_of(exponent_from((uint8_t)(2 * zeros + (parities >> i & 1)), centre), remainder);
        if (Size == 2)
            words[i / 2] |= upper << i % 2 * 16;
        else
            words[i % 4] =
                upper << 16 |
                (bench.packed[(layout.low_halves + 2 * first) / 4 + i / 2] >> i % 2 * 16 & 0xFFFF);
    }
    return uint4{words[0], words[1], words[2], words[3]};
}

/* This thread's pack of a tile of any length. Whatever the tile holds, no access leaves it. */
template <unsigned Size>
ON_GPU uint4 unpack_tile(Workbench &bench, const char *tile, unsigned length, uint16_t *malformed)
{
    const uint4 pack = threadIdx.x * PACK_BYTES < length ? load_pack(tile) : uint4{};
    if (length == TILE_BYTES || length == 0)
        return pack;
    __syncthreads();
    own_pack(bench) = pack;
    __syncthreads();
    const uint32_t live = bench.packed[0];
    const tile_layout layout = tile_layout_of(__popc(live), Size);
    if (length <= layout.stream || length > TILE_BYTES || !find_run_ends(bench, layout, length)) {
        if (threadIdx.x == 0)
            *malformed = 1;
        return uint4{};
    }
    return live >> threadIdx.x / GROUP_THREADS & 1
               ? join_values<Size>(bench, layout, first_value<Size>(live))
               : uint4{};
}

template <unsigned Size> ON_GPU uint16_t upper_in(const uint4 &pack, unsigned i)
{
    return (uint16_t)(Size == 4 ? word_of(pack, i) >> 16 : word_of(pack, i / 2) >> i % 2 * 16);
}

template <unsigned Size> ON_GPU uint8_t find_centre(const uint4 &pack)
{
    unsigned tally = 0; /* the count above the sum */
    UNROLLED
    for (unsigned i = 0; i < PACK_BYTES / Size; i++) {
        const unsigned exponent = exponent_of(upper_in<Size>(pack, i));
        tally += exponent ? exponent + (1U << 16) : 0;
    }
    UNROLLED
    for (int distance = 1; distance < (int)WARP; distance *= 2)
        tally += __shfl_xor_sync(WHOLE_WARP, tally, distance);
    return centre_of(tally & 0xFFFF, tally >> 16);
}

/* A bit for each of this warp's groups that is not all zeros. */
ON_GPU unsigned find_live_groups(const uint4 &pack)
{
    const unsigned threads = __ballot_sync(WHOLE_WARP, (pack.x | pack.y | pack.z | pack.w) != 0);
    unsigned groups = 0;
    UNROLLED
    for (unsigned group = 0; group < WARP / GROUP_THREADS; group++)
        groups |= (unsigned)((threads >> group * GROUP_THREADS & 0xFF) != 0) << group;
    return groups;
}

/* `symbols` has a byte for each value, and `bit` is where its first run starts. */
template <unsigned Size>
ON_GPU void write_values(Workbench &bench, const tile_layout &layout, unsigned first,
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
            atomicOr(&bench.packed[word], ones);
            word = bit / 32;
            ones = 0;
        }
        ones |= 1U << bit++ % 32;
    }
    atomicOr(&bench.packed[word], ones);
    atomicOr(&bench.packed[layout.parities / 4 + first / 32], parities << first % 32);
    bench.packed[(TILE_HEADER_BYTES + first) / 4] = remainders[0];
    if (Size == 2) {
        bench.packed[(TILE_HEADER_BYTES + first) / 4 + 1] = remainders[1];
        return;
    }
    bench.packed[(layout.low_halves + 2 * first) / 4] = (pack.x & 0xFFFF) | pack.y << 16;
    bench.packed[(layout.low_halves + 2 * first) / 4 + 1] = (pack.z & 0xFFFF) | pack.w << 16;
}

/* Returns the length. */
template <unsigned Size> ON_GPU unsigned pack_tile(Workbench &bench, char *tile, const uint4 &pack)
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
    own_pack(bench) = uint4{};
    if (threadIdx.x % WARP == 0)
        bench.warp_groups[threadIdx.x / WARP] = groups;
    unsigned total;
    const unsigned before = sum_before(bench, is_live ? bits : 0, &total);
    uint32_t live = 0;
    UNROLLED
    for (unsigned warp = 0; warp < TILE_BLOCKS; warp++)
        live |= bench.warp_groups[warp] << warp * (WARP / GROUP_THREADS);
    const tile_layout layout = tile_layout_of(__popc(live), Size);
    const unsigned length = layout.stream + (total + 7) / 8;
    if (length >= TILE_BYTES)
        store_pack(tile, pack);
    if (length >= TILE_BYTES || live == 0)
        return live ? TILE_BYTES : 0;

    if (threadIdx.x == 0)
        bench.packed[0] = live;
    if (threadIdx.x % WARP == 0)
        reinterpret_cast<uint8_t *>(bench.packed)[4 + threadIdx.x / WARP] = centre;
    if (is_live)
        write_values<Size>(bench, layout, first_value<Size>(live), pack, symbols,
                           8 * layout.stream + before);
    __syncthreads();
    if (threadIdx.x * PACK_BYTES < length)
        store_pack(tile, own_pack(bench));
    return length;
}
