// Huffman-decodes rows of MCUs, and hands their blocks to the IDCT.
//
// Each code depends on the one before, which leaves most of a CPU idle. So several rows, in
// "lanes", take turns a code at a time. And since a CPU cannot guess where a block ends, a table
// of steps stands in for that branch. A lane decodes a chunk of a few MCUs, and then stops.
#include "kernel.h"

// A step is a coefficient's place in the chunk: STEPS * (1 + its block) + its zigzag index. A run
// that overshoots the block ends on its last coefficient, as in libjpeg, and so does END_OF_BLOCK.
enum { STEPS = 128, ALL_STEPS = STEPS * (1 + CHUNK_BLOCKS) };

typedef struct {

    Cursor cursor;
    unsigned step;  // of the latest coefficient
    int chunk_mcus; // a short chunk takes the last places, so that all stop on the same step
    int row, column;
} Lane;

struct BlockDecoder {
    int16_t blocks[LANES][(CHUNK_BLOCKS + 2) * 64]; // component by component, and row by row
    Lane lanes[LANES];
    uint16_t place[ALL_STEPS];      // in a lane's blocks
    uint16_t next_step[ALL_STEPS];  // if no zeros come between
    uint16_t next_table[ALL_STEPS]; // as an offset into the Huffman codes
    int16_t quantizers[MAX_COMPONENTS][64];
    int first_block[MAX_COMPONENTS];
    int mcu_blocks, chunk_mcus, row_mcus;
    const Scan *scan;
    const Plane *planes;
};

static const uint8_t UNZIGZAG[64] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

static void read_quantizers(int16_t *quantizers, const uint8_t *table) {
    bool is_wide = table[0] >> 4;
    for (int index = 0; index < 64; index++) {
        int value = is_wide ? table[1 + 2 * index] << 8 | table[2 + 2 * index] : table[1 + index];
        quantizers[UNZIGZAG[index]] = (int16_t)value;
    }
}

// Where a lane keeps a component's block, `down` rows into the chunk's MCU `mcu`.
static int block_index(const BlockDecoder *decoder, int number, int mcu, int down) {
    int across = decoder->scan->header->component[number].across;
    return decoder->first_block[number] + (down * decoder->chunk_mcus + mcu) * across;
}

// The steps after the last coefficient of the block before `block` lead to its DC coefficient.
static void lead_to_block(BlockDecoder *decoder, int block, int table) {
    for (int step = STEPS * block + 63; step < STEPS * (block + 1); step++) {
        decoder->next_step[step] = (uint16_t)(STEPS * (block + 1));
        decoder->next_table[step] = (uint16_t)(table << CODE_BITS);
    }
}

static void add_block_steps(BlockDecoder *decoder, int block, int index, const int *tables) {
    lead_to_block(decoder, block, tables[DC]);
    int first = STEPS * (block + 1);
    for (int zigzag = 0; zigzag < 64; zigzag++) {
        decoder->place[first + zigzag] = (uint16_t)(64 * index + UNZIGZAG[zigzag]);
        decoder->place[first + zigzag + 64] = (uint16_t)(64 * index + 63);
        decoder->next_step[first + zigzag] = (uint16_t)(first + zigzag + 1);
        decoder->next_table[first + zigzag] = (uint16_t)(tables[AC] << CODE_BITS);
    }
}

static void build_steps(BlockDecoder *decoder) {
    const Header *header = decoder->scan->header;
    int block = 0;
    for (int mcu = 0; mcu < decoder->chunk_mcus; mcu++)
        for (int number = 0; number < header->components; number++)
            for (int down = 0; down < header->component[number].down; down++)
                for (int across = 0; across < header->component[number].across; across++)
                    add_block_steps(decoder, block++,
                                    block_index(decoder, number, mcu, down) + across,
                                    decoder->scan->huffman->table[number]);
    lead_to_block(decoder, block, EMPTY_TABLE);
}

// For rows of `mcus` MCUs.
BlockDecoder *new_block_decoder(const Scan *scan, const Plane *planes, int mcus, Memory *memory) {
    BlockDecoder *decoder = allocate(memory, 1, sizeof(BlockDecoder));
    if (!decoder)
        return NULL;
    const Header *header = scan->header;
    decoder->scan = scan;
    decoder->planes = planes;
    decoder->row_mcus = mcus;

    decoder->mcu_blocks = 0;
    for (int number = 0; number < header->components; number++) {
        const Component *component = &header->component[number];
        read_quantizers(decoder->quantizers[number], component->quantizers);
        decoder->first_block[number] = decoder->mcu_blocks;
        decoder->mcu_blocks += component->across * component->down;
    }
    decoder->chunk_mcus = CHUNK_BLOCKS / decoder->mcu_blocks;
    for (int number = 0; number < header->components; number++)
        decoder->first_block[number] *= decoder->chunk_mcus;
    build_steps(decoder);
    memset(decoder->blocks, 0, sizeof decoder->blocks);
    return decoder;
}

// Decodes until one of the first `count` lanes meets a code that is in no table, as each does at
// the end of its chunk. Gives that lane.
INLINE int run_some_lanes(BlockDecoder *decoder, const int count) {
    const uint8_t *bytes = decoder->scan->bytes;
    const Huffman *huffman = decoder->scan->huffman;
    Lane *lanes = decoder->lanes;
    uint64_t bits[LANES];
    size_t bit[LANES], step[LANES];
    int stopped;
    UNROLLED for (int lane = 0; lane < count; lane++) {
        bit[lane] = lanes[lane].cursor.bit;
        step[lane] = lanes[lane].step;
    }
    for (;;) {
        UNROLLED for (int lane = 0; lane < count; lane++) {
            bits[lane] = peek_bits(bytes, bit[lane]);
        }
        UNROLLED for (int turn = 0; turn < CODES_PER_PEEK; turn++) {
            UNROLLED for (int lane = 0; lane < count; lane++) {
                size_t table = decoder->next_table[step[lane]];
                Code code = huffman->codes[table + (bits[lane] >> (64 - CODE_BITS))];
                size_t run = code.run;
                uint16_t coefficient;
                if (UNLIKELY(!code.length)) {
                    uint64_t fresh = peek_bits(bytes, bit[lane]);
                    code = find_long_code(&huffman->books[table >> CODE_BITS], fresh);
                    if (!code.length) {
                        stopped = lane;
                        goto stop;
                    }
                    run = code.run;
                    coefficient = coefficient_of(code, rotate_left(fresh, code.length));
                    bits[lane] = peek_bits(bytes, bit[lane] += code.length);
                } else {
                    KEEP_WIDE(run);
                    bit[lane] += code.length;
                    bits[lane] = rotate_left(bits[lane], code.length);
                    coefficient = coefficient_of(code, bits[lane]);
                }
                step[lane] = decoder->next_step[step[lane]] + run;
                decoder->blocks[lane][decoder->place[step[lane]]] = (int16_t)coefficient;
            }
        }
    }
stop:
    UNROLLED for (int lane = 0; lane < count; lane++) {
        lanes[lane].cursor.bit = bit[lane];
        lanes[lane].step = (unsigned)step[lane];
    }
    return stopped;
}

INLINE int run_lanes_inline(BlockDecoder *decoder, int count) {
    if (count == 1)
        return run_some_lanes(decoder, 1);
    return count == 2 ? run_some_lanes(decoder, 2) : run_some_lanes(decoder, LANES);
}

static int run_lanes(BlockDecoder *decoder, int count) {
    return run_lanes_inline(decoder, count);
}

#ifdef WITH_AVX2
AVX2 static int run_lanes_avx2(BlockDecoder *decoder, int count) {
    return run_lanes_inline(decoder, count);
}
#endif

static void start_chunk(const BlockDecoder *decoder, Lane *lane) {
    int mcus = MIN(decoder->chunk_mcus, decoder->row_mcus - lane->column);
    lane->chunk_mcus = MIN(mcus, mcus_left_in_segment(decoder->scan, &lane->cursor));
    int first_block = (decoder->chunk_mcus - lane->chunk_mcus) * decoder->mcu_blocks;
    lane->step = (unsigned)(STEPS * first_block + 63);
}

static void start_row(const BlockDecoder *decoder, Lane *lane, const Cursor *start) {
    lane->cursor = *start;
    lane->row = start->mcu / decoder->scan->header->mcus_across;
    lane->column = 0;
    start_chunk(decoder, lane);
}

// What is coded is the difference of each DC coefficient from the one before.
static void sum_dc(const BlockDecoder *decoder, Lane *lane, int16_t *blocks) {
    const Header *header = decoder->scan->header;
    int mcu_steps = STEPS * decoder->mcu_blocks, end = STEPS + decoder->chunk_mcus * mcu_steps;
    int first = end - lane->chunk_mcus * mcu_steps;
    for (int number = 0; number < header->components; number++) {
        int own_steps = STEPS * header->component[number].across * header->component[number].down;
        uint16_t dc = lane->cursor.dc[number];
        for (int mcu = first; mcu < end; mcu += mcu_steps) {
            for (int step = mcu; step < mcu + own_steps; step += STEPS) {
                dc = (uint16_t)(dc + blocks[decoder->place[step]]);
                blocks[decoder->place[step]] = (int16_t)dc;
            }
        }
        lane->cursor.dc[number] = dc;
        first += own_steps;
    }
}

static bool finish_chunk(const BlockDecoder *decoder, Lane *lane, int16_t *blocks) {
    const Scan *scan = decoder->scan;
    if (decoder->next_table[lane->step] != EMPTY_TABLE << CODE_BITS)
        return false;
    sum_dc(decoder, lane, blocks);
    for (int number = 0; number < scan->header->components; number++) {
        const Component *component = &scan->header->component[number];
        const Plane *plane = &decoder->planes[number];
        const int16_t *quantizers = decoder->quantizers[number];
        int count = lane->chunk_mcus * component->across, x = 8 * lane->column * component->across;
        for (int down = 0; down < component->down; down++) {
            int first = block_index(decoder, number, decoder->chunk_mcus - lane->chunk_mcus, down);
            uint8_t *out = plane_row(plane, 8 * (lane->row * component->down + down)) + x;
            CHOOSE(scan->avx2, idct)(blocks + 64 * first, count, quantizers, out, plane->stride);
        }
    }
    lane->column += lane->chunk_mcus;
    return count_mcus(scan, &lane->cursor, lane->chunk_mcus);
}

// The busy lanes are always the first ones.
static void replace_lane(BlockDecoder *decoder, int idle, int last) {
    decoder->lanes[idle] = decoder->lanes[last];
    memcpy(decoder->blocks[idle], decoder->blocks[last], sizeof decoder->blocks[last]);
    memset(decoder->blocks[last], 0, sizeof decoder->blocks[last]);
}

// Decodes a row of MCUs from each of `starts` into the planes. False if the scan is damaged.
bool decode_rows(BlockDecoder *decoder, const Cursor *starts, int rows) {
    int busy = 0, started = 0;
    while (busy < MIN(LANES, rows))
        start_row(decoder, &decoder->lanes[busy++], &starts[started++]);
    while (busy) {
        int stopped = CHOOSE(decoder->scan->avx2, run_lanes)(decoder, busy);
        Lane *lane = &decoder->lanes[stopped];
        if (!finish_chunk(decoder, lane, decoder->blocks[stopped]))
            return false;
        if (lane->column < decoder->row_mcus)
            start_chunk(decoder, lane);
        else if (started < rows)
            start_row(decoder, lane, &starts[started++]);
        else if (stopped != --busy)
            replace_lane(decoder, stopped, busy);
    }
    return true;
}
