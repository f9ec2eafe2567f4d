// Moves a cursor through the scan without decoding anything but the DC coefficients.
#include "kernel.h"

// Gives the bit after the block, or SIZE_MAX if it holds a code that is in no table.
INLINE size_t skip_block(const Scan *scan, int component, size_t bit, uint16_t *dc) {
    const Huffman *huffman = scan->huffman;
    int ac_table = huffman->table[component][AC];
    const Skip *skips = huffman->skips[ac_table / 2] + (1 << SKIP_BITS);

    uint64_t bits = peek_bits(scan->bytes, bit);
    Code code = find_code(huffman, huffman->table[component][DC], bits);
    if (UNLIKELY(!code.length))
        return SIZE_MAX;
    *dc = (uint16_t)(*dc + coefficient_of(code, rotate_left(bits, code.length)));
    bit += code.length;
    bits <<= code.length;

    for (unsigned done = 1; done < 64;) {
        unsigned skip = skips[bits >> (64 - SKIP_BITS)];
        // What is fetched now is needed a turn later, so the table never waits for it.
        bits = peek_bits(scan->bytes, bit);
        unsigned length = skip & 63, reached = done + (skip >> SKIP_SHIFT);
        if (UNLIKELY(reached >= 64)) {
            if (reached % SKIP_ENDS_BLOCK <= 64)
                return bit + length;
            // A long code, or the block is full before the last of these codes.
            code = find_code(huffman, ac_table, bits);
            if (!code.length)
                return SIZE_MAX;
            length = code.length;
            reached = done + code.run + 1;
        }
        done = reached;
        bit += length;
        bits <<= length;
    }
    return bit;
}

INLINE bool skip_mcus_inline(const Scan *scan, Cursor *cursor, int mcus) {
    const Header *header = scan->header;
    size_t bit = cursor->bit, end = 8 * scan->size;
    for (int mcu = 0; mcu < mcus; mcu++) {
        for (int number = 0; number < header->components; number++) {
            const Component *component = &header->component[number];
            for (int block = component->across * component->down; block > 0; block--)
                if ((bit = skip_block(scan, number, bit, &cursor->dc[number])) > end)
                    return false;
        }
    }
    cursor->bit = bit;
    return count_mcus(scan, cursor, mcus);
}

static bool skip_mcus(const Scan *scan, Cursor *cursor, int mcus) {
    return skip_mcus_inline(scan, cursor, mcus);
}

#ifdef WITH_AVX2
AVX2 static bool skip_mcus_avx2(const Scan *scan, Cursor *cursor, int mcus) {
    return skip_mcus_inline(scan, cursor, mcus);
}
#endif

// Reads every code on the way. False if the scan is damaged there.
bool walk_to(const Scan *scan, Cursor *cursor, int mcu) {
    bool is_sound = cursor->bit <= 8 * scan->size;
    while (is_sound && cursor->mcu < mcu) {
        int mcus = MIN(mcu - cursor->mcu, mcus_left_in_segment(scan, cursor));
        is_sound = CHOOSE(scan->avx2, skip_mcus)(scan, cursor, mcus);
    }
    return is_sound;
}

// Like `walk_to`, but jumps to the last restart marker on the way.
bool seek_to(const Scan *scan, Cursor *cursor, int mcu) {
    const Header *header = scan->header;
    int segment = MIN(mcu, header->mcus - 1) / header->segment_mcus;
    int first = segment * header->segment_mcus;
    if (first > cursor->mcu)
        *cursor = (Cursor){.bit = scan->segment_ends[segment - 1], .mcu = first};
    return walk_to(scan, cursor, mcu);
}
