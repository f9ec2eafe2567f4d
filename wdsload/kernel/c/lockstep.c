// Passes over the scans of several JPEGs at once, as `walk_to` does over one.
//
// Each code depends on the one before, and a CPU cannot guess where a block ends. So the walkers
// take turns, with no branch at a block's end. Each only notes where its blocks start, for a chunk
// of a few MCUs. The DC coefficients are added up afterwards.
#include "kernel.h"

static void fill_dc_skips(Skip *restrict skips, const Code *codes) {
    enum { COPIES = 1 << (SKIP_BITS - CODE_BITS) };
    for (int index = 0; index < 1 << CODE_BITS; index++) {
        Skip length = codes[index].length;
        for (int copy = 0; copy < COPIES; copy++)
            skips[index * COPIES + copy] = length ? 1 << SKIP_SHIFT | length : NO_SKIP;
    }
}

static void set_part(Walker *walker, int part, int table, const Skip *skips) {
    walker->tables[part] = table;
    walker->skips[part] = skips;
}

void start_walker(Walker *walker, const Scan *scan) {
    const Header *header = scan->header;
    const Huffman *huffman = scan->huffman;
    walker->scan = scan;
    walker->bytes = scan->bytes;
    walker->cursor = (Cursor){0};
    walker->mcu_blocks = 0;
    for (int number = 0; number < header->components; number++) {
        const Code *codes = huffman->codes + (huffman->table[number][DC] << CODE_BITS);
        fill_dc_skips(walker->dc_skips[number], codes);
        const Component *component = &header->component[number];
        for (int block = 0; block < component->across * component->down; block++)
            walker->components[walker->mcu_blocks++] = number;
    }
    // The blocks are numbered from the end, where a short chunk lies.
    for (int block = 0; block < CHUNK_BLOCKS; block++) {
        int number = walker->components[walker->mcu_blocks - 1 - block % walker->mcu_blocks];
        int part = LAST_PART - 2 * (block + 1), ac_table = huffman->table[number][AC];
        set_part(walker, part + DC, huffman->table[number][DC], walker->dc_skips[number]);
        set_part(walker, part + AC, ac_table, huffman->skips[ac_table / 2] + (1 << SKIP_BITS));
    }
    for (int index = 0; index < 1 << SKIP_BITS; index++)
        walker->no_skips[index] = NO_SKIP;
    set_part(walker, LAST_PART, EMPTY_TABLE, walker->no_skips);
}

static size_t first_part(const Walker *walker) {
    return (size_t)(LAST_PART - 2 * walker->chunk_mcus * walker->mcu_blocks);
}

// Its next chunk goes no further than `mcu`.
void aim_walker(Walker *walker, int mcu) {
    int mcus = MIN(CHUNK_BLOCKS / walker->mcu_blocks, mcu - walker->cursor.mcu);
    walker->chunk_mcus = MIN(mcus, mcus_left_in_segment(walker->scan, &walker->cursor));
    walker->place = (Place){.bit = walker->cursor.bit, .part = first_part(walker)};
}

// Passes over a walker's next few codes. False if they are in no table, as at its chunk's end.
INLINE bool step(Walker *walker, Place *place, uint64_t *bits) {
    size_t skip = walker->skips[place->part][*bits >> (64 - SKIP_BITS)];
    size_t reached = place->done + (skip >> SKIP_SHIFT);
    if (UNLIKELY(reached % SKIP_ENDS_BLOCK > 64)) {
        // A long code, or the block is full before the last of these codes.
        Code code = find_code(walker->scan->huffman, walker->tables[place->part],
                              peek_bits(walker->bytes, place->bit));
        if (!code.length)
            return false;
        skip = code.length;
        reached = place->done + code.run + 1;
    }
    walker->starts[place->part] = place->bit;
    size_t goes_on = 0 - (size_t)(reached < 64); // all ones or none
    KEEP_WIDE(goes_on);
    place->done = reached & goes_on;
    place->part = (place->part | AC) + 1 + goes_on;
    *bits <<= skip & 63;
    place->bit += skip & 63;
    return true;
}

// Gives the walker that stopped, or -1.
INLINE int step_each(Walker *walkers, Place *places, uint64_t *bits) {
    UNROLLED for (int n = 0; n < WALKERS; n++) {
        if (!step(&walkers[n], &places[n], &bits[n]))
            return n;
    }
    return -1;
}

INLINE int run_inline(Walker *walkers) {
    Place places[WALKERS];
    uint64_t bits[WALKERS];
    int stopped = -1;
    UNROLLED for (int n = 0; n < WALKERS; n++) {
        places[n] = walkers[n].place;
    }
    while (stopped < 0) {
        UNROLLED for (int n = 0; n < WALKERS; n++) {
            bits[n] = peek_bits(walkers[n].bytes, places[n].bit);
        }
        stopped = step_each(walkers, places, bits);
        if (stopped < 0) // a peek lasts for two steps
            stopped = step_each(walkers, places, bits);
    }
    UNROLLED for (int n = 0; n < WALKERS; n++) {
        walkers[n].place = places[n];
    }
    return stopped;
}

static int run(Walker *walkers) {
    return run_inline(walkers);
}

#ifdef WITH_AVX2
AVX2 static int run_avx2(Walker *walkers) {
    return run_inline(walkers);
}
#endif

// Goes on until one of them stops, and gives that one.
int run_walkers(Walker *walkers) {
    return CHOOSE(walkers->scan->avx2, run)(walkers);
}

// Moves the cursor of a walker that has stopped. False if the scan is damaged in its chunk.
bool finish_walk(Walker *walker) {
    if (walker->place.part != LAST_PART)
        return false;
    for (size_t part = first_part(walker); part < LAST_PART;) {
        for (int block = 0; block < walker->mcu_blocks; block++, part += 2) {
            uint64_t bits = peek_bits(walker->bytes, walker->starts[part]);
            Code code = find_code(walker->scan->huffman, walker->tables[part], bits);
            uint16_t *dc = &walker->cursor.dc[walker->components[block]];
            *dc = (uint16_t)(*dc + coefficient_of(code, rotate_left(bits, code.length)));
        }
    }
    walker->cursor.bit = walker->place.bit;
    return count_mcus(walker->scan, &walker->cursor, walker->chunk_mcus);
}
