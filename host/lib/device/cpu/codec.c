/* The lossless codec on the CPU. The loops over a group or a block are written so that the compiler
 * vectorises them for AVX2 or NEON. The bit stream is handled eight values at a time. */
#include "lib/device/codec.h"
#include "lib/device/cpu/cpu.h"

#include <pthread.h>
#include <string.h>

#define EACH_BYTE UINT64_C(0x0101010101010101)

enum {
    MAX_TILE_VALUES = TILE_BYTES / 2,
    GROUPS_A_BLOCK = TILE_GROUPS / TILE_BLOCKS,
    CODE_BITS = 27
};

HOST_DEVICE uint64_t load_word(const void *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

HOST_DEVICE void store_word(void *bytes, uint64_t word)
{
    memcpy(bytes, &word, sizeof word);
}

HOST_DEVICE uint16_t upper_at(const uint8_t *values, size_t index, size_t size)
{
    uint16_t half;
    uint32_t whole;
    memcpy(size == 2 ? (void *)&half : &whole, values + index * size, size);
    return size == 2 ? half : (uint16_t)(whole >> 16);
}

HOST_DEVICE uint32_t find_live_groups(const uint8_t *tile)
{
    uint32_t live = 0;
    for (size_t group = 0; group < TILE_GROUPS; group++) {
        const uint8_t *bytes = tile + group * TILE_GROUP_BYTES;
        uint64_t any = load_word(bytes);
        for (size_t at = sizeof any; !any && at < TILE_GROUP_BYTES; at += sizeof any)
            any = load_word(bytes + at);
        live |= (uint32_t)(any != 0) << group;
    }
    return live;
}

HOST_DEVICE void split_group(const uint8_t *restrict values, size_t size,
                             uint8_t *restrict exponents, uint8_t *restrict remainders,
                             uint8_t *restrict low_halves)
{
    for (size_t i = 0; i < TILE_GROUP_BYTES / size; i++) {
        exponents[i] = exponent_of(upper_at(values, i, size));
        remainders[i] = remainder_of(upper_at(values, i, size));
    }
    for (size_t i = 0; size == 4 && i < TILE_GROUP_BYTES / size; i++)
        memcpy(low_halves + 2 * i, values + 4 * i, 2);
}

/* Turns a block's exponents into symbols, and returns its centre. */
HOST_DEVICE uint8_t rank_exponents(uint8_t *exponents, size_t count)
{
    uint16_t sum = 0;
    uint16_t nonzero = 0;
    for (size_t i = 0; i < count; i++) {
        sum += exponents[i];
        nonzero = (uint16_t)(nonzero + (exponents[i] != 0));
    }
    const uint8_t centre = centre_of(sum, nonzero);
    for (size_t i = 0; i < count; i++)
        exponents[i] = symbol_of(exponents[i], centre);
    return centre;
}

/* Bits gather in `word` until they fill bytes. It writes up to eight bytes beyond `next`. */
struct writer {
    uint8_t *next;
    uint64_t word;
    unsigned bits;
};

HOST_DEVICE void write_bits(struct writer *writer, uint64_t bits, unsigned count)
{
    writer->word |= bits << writer->bits;
    writer->bits += count;
    store_word(writer->next, writer->word);
    writer->next += writer->bits / 8;
    writer->word >>= writer->bits & ~7U;
    writer->bits %= 8;
}

/* Encodes four symbols. The low CODE_BITS bits of the result are the code, and the bits above are
 * its length. Returns 0 if the code does not fit. */
HOST_DEVICE uint32_t code_four(uint32_t symbols)
{
    uint32_t bits = 0;
    uint32_t count = 0;
    for (unsigned i = 0; i < 4; i++, count++) {
        count += symbols >> (8 * i + 1) & 0x7F;
        bits |= UINT32_C(1) << count % 32;
    }
    return count <= CODE_BITS ? bits | count << CODE_BITS : 0;
}

HOST_DEVICE void write_one_by_one(struct writer *writer, const uint8_t *symbols)
{
    for (unsigned i = 0; i < 8; i++) {
        unsigned zeros = symbols[i] / 2;
        for (; zeros >= 48; zeros -= 48)
            write_bits(writer, 0, 48);
        write_bits(writer, UINT64_C(1) << zeros, zeros + 1);
    }
}

/* Returns the packed length, which is at least TILE_BYTES if packing saves nothing. */
HOST_DEVICE size_t write_symbols(const uint8_t *restrict symbols, struct tile_layout layout,
                                 uint8_t *restrict packed)
{
    const uint32_t mask = (UINT32_C(1) << CODE_BITS) - 1;
    const size_t eights = layout.values / 8;
    uint32_t codes[MAX_TILE_VALUES / 4];
    for (size_t i = 0; i < 2 * eights; i++) {
        uint32_t four;
        memcpy(&four, symbols + 4 * i, sizeof four);
        codes[i] = code_four(four);
    }
    for (size_t i = 0; i < eights; i++) {
        uint64_t parities = load_word(symbols + 8 * i) & EACH_BYTE;
        parities |= parities >> 7;
        parities |= parities >> 14;
        packed[layout.parities + i] = (uint8_t)(parities | parities >> 28);
    }
    struct writer writer = {packed + layout.stream};
    for (size_t i = 0; i < eights && writer.next < packed + TILE_BYTES; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): the first loop has set both
        const uint32_t first = codes[2 * i], second = codes[2 * i + 1];
        if (__builtin_expect(first && second, 1))
            write_bits(&writer, (first & mask) | (uint64_t)(second & mask) << (first >> CODE_BITS),
                       (first >> CODE_BITS) + (second >> CODE_BITS));
        else
            write_one_by_one(&writer, symbols + 8 * i);
    }
    return (size_t)(writer.next - packed) + (writer.bits > 0);
}

/* `packed` must be longer than a tile, because the last eight symbols may overrun it. */
HOST_DEVICE size_t pack_as(size_t size, const uint8_t *tile, uint8_t *packed)
{
    const uint32_t live = find_live_groups(tile);
    const struct tile_layout layout =
        tile_layout_of((unsigned)__builtin_popcount(live), (unsigned)size);
    uint8_t symbols[MAX_TILE_VALUES];
    size_t done = 0;
    if (!live)
        return 0;
    memcpy(packed, &live, sizeof live);
    for (size_t block = 0; block < TILE_BLOCKS; block++) {
        const size_t first = done;
        for (size_t group = block * GROUPS_A_BLOCK; group < (block + 1) * GROUPS_A_BLOCK; group++) {
            if (!(live >> group & 1))
                continue;
            split_group(tile + group * TILE_GROUP_BYTES, size, symbols + done,
                        packed + TILE_HEADER_BYTES + done, packed + layout.low_halves + 2 * done);
            done += TILE_GROUP_BYTES / size;
        }
        packed[sizeof live + block] = rank_exponents(symbols + first, done - first);
    }
    return write_symbols(symbols, layout, packed);
}

WIDEST_VECTORS static uint16_t pack_tile(void *out, const void *tile, size_t element_bytes)
{
    uint8_t packed[TILE_BYTES + 256];
    size_t length = element_bytes == 2 ? pack_as(2, tile, packed) : pack_as(4, tile, packed);
    length = min_u64(length, TILE_BYTES);
    memmove(out, length < TILE_BYTES ? packed : tile, length);
    return (uint16_t)length;
}

uint16_t cpu_pack_tile(void *out, const void *tile, size_t element_bytes)
{
    return pack_tile(out, tile, element_bytes);
}

/* Decoding tables, indexed by a byte of the stream. `runs` holds one byte for each 1 bit, which is
 * twice the number of 0 bits before it. */
static struct {
    uint64_t runs[256];
    uint64_t parities[256];
    uint8_t ones[256];
    uint8_t zeros_left[256];
} tables;

static void fill_tables(void)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        uint64_t zeros = 0;
        for (unsigned bit = 0; bit < 8; bit++) {
            tables.parities[byte] |= (uint64_t)(byte >> bit & 1) << 8 * bit;
            if (byte >> bit & 1)
                tables.runs[byte] |= zeros << 8 * tables.ones[byte]++;
            zeros = byte >> bit & 1 ? 0 : zeros + 2;
        }
        tables.zeros_left[byte] = (uint8_t)zeros;
    }
}

/* False unless the stream holds exactly the tile's values. */
HOST_DEVICE bool read_symbols(const uint8_t *packed, size_t length, struct tile_layout layout,
                              uint8_t symbols[MAX_TILE_VALUES + 8])
{
    size_t count = 0;
    uint64_t zeros = 0;
    for (size_t at = layout.stream; at < length && count <= layout.values; at++) {
        const uint8_t byte = packed[at];
        store_word(symbols + count, tables.runs[byte] + zeros);
        count += tables.ones[byte];
        zeros = tables.zeros_left[byte] + (byte ? 0 : zeros);
    }
    if (count != layout.values || length <= layout.stream)
        return false;
    for (size_t i = 0; i < count; i += 8)
        store_word(symbols + i,
                   load_word(symbols + i) | tables.parities[packed[layout.parities + i / 8]]);
    return true;
}

HOST_DEVICE void join_group(uint8_t *restrict values, size_t size, uint8_t centre,
                            const uint8_t *restrict symbols, const uint8_t *restrict remainders,
                            const uint8_t *restrict low_halves)
{
    for (size_t i = 0; i < TILE_GROUP_BYTES / size; i++) {
        const uint16_t upper = upper_of(exponent_from(symbols[i], centre), remainders[i]);
        const uint32_t whole = (uint32_t)upper << 16 | (size == 4 ? upper_at(low_halves, i, 2) : 0);
        memcpy(values + i * size, size == 2 ? (const void *)&upper : &whole, size);
    }
}

HOST_DEVICE bool unpack_as(size_t size, const uint8_t *packed, size_t length, uint8_t *tile)
{
    uint32_t live;
    uint8_t symbols[MAX_TILE_VALUES + 8];
    memcpy(&live, packed, sizeof live);
    const struct tile_layout layout =
        tile_layout_of((unsigned)__builtin_popcount(live), (unsigned)size);
    if (!read_symbols(packed, length, layout, symbols))
        return false;
    for (size_t group = 0, done = 0; group < TILE_GROUPS; group++) {
        uint8_t *values = tile + group * TILE_GROUP_BYTES;
        if (!(live >> group & 1)) {
            memset(values, 0, TILE_GROUP_BYTES);
            continue;
        }
        join_group(values, size, packed[sizeof live + group / GROUPS_A_BLOCK], symbols + done,
                   packed + TILE_HEADER_BYTES + done, packed + layout.low_halves + 2 * done);
        done += TILE_GROUP_BYTES / size;
    }
    return true;
}

WIDEST_VECTORS static bool unpack_tile(void *tile, size_t length, size_t element_bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint8_t packed[TILE_BYTES];
    if (length == 0)
        memset(tile, 0, TILE_BYTES);
    if (length <= TILE_HEADER_BYTES || length >= TILE_BYTES)
        return length == 0 || length == TILE_BYTES;
    pthread_once(&once, fill_tables);
    memcpy(packed, tile, length);
    return element_bytes == 2 ? unpack_as(2, packed, length, tile)
                              : unpack_as(4, packed, length, tile);
}

bool cpu_unpack_tile(void *tile, size_t length, size_t element_bytes)
{
    return unpack_tile(tile, length, element_bytes);
}
