// The kernel's steps, in the order in which a JPEG passes through them.
// docs/contributing/kernel.md explains.
#pragma once

#include "platform.h"

typedef enum {
    OK,
    OK_WITH_ENTRY_POINTS,
    OK_FROM_PIXELS,
    NOT_JPEG,
    PROGRESSIVE,
    OTHER_CODING,
    OTHER_COLOURS,
    OTHER_SAMPLING,
    IRREGULAR_HEADER,
    IRREGULAR_SCAN,
    NO_MEMORY,
    BAD_JOB
} Outcome;

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

typedef struct {
    int top, left, bottom, right;
} Box;

// memory.c

typedef struct HeapBlock HeapBlock;

typedef struct {
    uint8_t *buffer;
    size_t size, used;
    HeapBlock *heap;
} Memory;

void *allocate(Memory *memory, size_t count, size_t size);
void release_memory(Memory *memory);
void release_since(Memory *memory, Memory before);

// header.c

enum { MAX_COMPONENTS = 3, MAX_BLOCKS_IN_MCU = 10 };
enum { DC, AC };

typedef struct {
    int across, down;          // its blocks in an MCU
    const uint8_t *quantizers; // a byte that gives their width, and then 64 of them
    const uint8_t *huffman[2]; // for DC and AC: 16 counts, and then the symbols
} Component;

typedef struct {
    int width, height, components;
    int mcu_width, mcu_height, mcus_across, mcus;
    int segment_mcus; // between restart markers; all of them if there are none
    Component component[MAX_COMPONENTS];
    Bytes scan; // to the end of the file
} Header;

Outcome read_header(Header *header, Bytes jpeg);

// huffman.c

enum { CODE_BITS = 10, SKIP_BITS = 11 }; // how many bits index the two kinds of table
enum { PEEKED_BITS = 57, CODES_PER_PEEK = 3 };
enum { TABLES = 2 * MAX_COMPONENTS + 1, EMPTY_TABLE = TABLES - 1 };
enum { END_OF_BLOCK = 63 }; // as a run of zeros

// A Huffman code, with the bits of the coefficient that follow it.
typedef struct {
    uint8_t length; // of both together. 0: not in this table
    uint8_t run;    // zeros before the coefficient
    uint16_t bias;  // added to all `length` bits, gives the coefficient
} Code;

typedef struct {
    uint16_t limit[16]; // for each length, the first 16 bits that no such code starts
    int offset[16];     // from a code of that length to its symbol's index
    const uint8_t *symbols;
    bool is_ac;
} CodeBook;

// For passing over several AC codes at once: their bits, and above those their coefficients.
// The end of a block counts as one coefficient, plus SKIP_ENDS_BLOCK.
typedef uint16_t Skip;
enum { SKIP_SHIFT = 6, SKIP_ENDS_BLOCK = 256 };
enum { NO_SKIP = 65 << SKIP_SHIFT }; // for a code that is too long; it overfills any block

typedef struct {
    Code codes[TABLES << CODE_BITS];
    CodeBook books[TABLES];
    Skip skips[MAX_COMPONENTS][2 << SKIP_BITS];
    int table[MAX_COMPONENTS][2]; // which one each component uses for DC and AC
    Header built_for;             // with no components if there is none; its JPEG must still exist
} Huffman;

Huffman *new_huffman(Memory *memory);
bool build_huffman(Huffman *huffman, const Header *header);
Code find_long_code(const CodeBook *book, uint64_t bits);

INLINE Code find_code(const Huffman *huffman, int table, uint64_t bits) {
    Code code = huffman->codes[((size_t)table << CODE_BITS) + (bits >> (64 - CODE_BITS))];
    return UNLIKELY(!code.length) ? find_long_code(&huffman->books[table], bits) : code;
}

INLINE uint64_t peek_bits(const uint8_t *bytes, size_t bit) {
    return swap_bytes(load_64(bytes + bit / 8)) << bit % 8;
}

// `rotated` has the code's bits at its low end.
INLINE uint16_t coefficient_of(Code code, uint64_t rotated) {
    uint64_t bits = rotated & ((UINT64_C(1) << code.length) - 1);
    KEEP_WIDE(bits);
    return (uint16_t)(bits + code.bias);
}

// scan.c

// The decoder may read this many blocks before it checks that it is still inside the scan.
enum { CHUNK_BLOCKS = 48, MAX_BLOCK_BYTES = 256 };

// The coded data without stuffed bytes and markers.
typedef struct {
    const Header *header;
    Huffman *huffman;
    uint8_t *bytes;
    size_t size;
    size_t *segment_ends; // in bits
    bool avx2;
} Scan;

// All that the decoder knows at the start of an MCU.
typedef struct {
    size_t bit;
    int mcu;
    uint16_t dc[MAX_COMPONENTS];
} Cursor;

// `scan` comes with its header, its Huffman tables and `avx2`.
Outcome open_scan(Scan *scan, size_t bytes_needed, Memory *memory);
int mcus_left_in_segment(const Scan *scan, const Cursor *cursor);
bool count_mcus(const Scan *scan, Cursor *cursor, int mcus);

// seek.c

bool walk_to(const Scan *scan, Cursor *cursor, int mcu);
bool seek_to(const Scan *scan, Cursor *cursor, int mcu);

// lockstep.c

enum { WALKERS = 4 };
enum { LAST_PART = 2 * CHUNK_BLOCKS }; // a block has two parts, DC and AC; this one ends a chunk

typedef struct {
    size_t bit, part;
    size_t done; // coefficients of the block
} Place;

typedef struct {
    const Scan *scan;
    const uint8_t *bytes; // the scan's
    Cursor cursor;        // at the start of the chunk
    Place place;          // in the chunk
    int mcu_blocks, chunk_mcus;
    int components[MAX_BLOCKS_IN_MCU];
    int tables[LAST_PART + 1]; // this and the next two are by part
    const Skip *skips[LAST_PART + 1];
    size_t starts[LAST_PART + 1]; // in bits; only those of the DC parts count
    Skip dc_skips[MAX_COMPONENTS][1 << SKIP_BITS], no_skips[1 << SKIP_BITS];
} Walker;

void start_walker(Walker *walker, const Scan *scan);
void aim_walker(Walker *walker, int mcu);
int run_walkers(Walker *walkers);
bool finish_walk(Walker *walker);

// entry_points.c

Bytes *find_entry_points(const Bytes *jpegs, size_t count, Memory *memory, bool avx2);
bool entry_points_fit(Bytes points, const Header *header);
Cursor entry_point_before(Bytes points, int mcu);
size_t bytes_to_reach(Bytes points, int mcu);

// blocks.c

enum { LANES = 3 }; // rows of MCUs that are decoded together

// One component's samples, for some columns of MCUs and the latest few rows of them.
typedef struct {
    uint8_t *samples;
    size_t stride;
    int rows;          // row y is kept at y % rows
    int left;          // the first column that is kept
    int width, height; // of the whole component
    int wider, taller; // how many pixels a sample covers
} Plane;

typedef struct BlockDecoder BlockDecoder;

BlockDecoder *new_block_decoder(const Scan *scan, const Plane *planes, int mcus, Memory *memory);
bool decode_rows(BlockDecoder *decoder, const Cursor *starts, int rows);

INLINE uint8_t *plane_row(const Plane *plane, int y) {
    return plane->samples + (size_t)(y % plane->rows) * plane->stride;
}

// idct.c: `count` blocks side by side, which it clears. It may read one more, and write its
// samples.

void idct(int16_t *blocks, int count, const int16_t *quantizers, uint8_t *out, size_t stride);
void idct_avx2(int16_t *, int, const int16_t *, uint8_t *, size_t);

// upsample.c: columns `left:right` of pixel row y, of a plane that is smaller than the image.
// `spare` has room for two such rows of uint16.

const uint8_t *upsample(const Plane *plane, int y, int left, int right, uint16_t *spare);
const uint8_t *upsample_avx2(const Plane *, int, int, int, uint16_t *);

// colour.c

void to_rgb(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int count, uint8_t *rgb);
void to_rgb_avx2(const uint8_t *, const uint8_t *, const uint8_t *, int, uint8_t *);

// filter.c

enum { BILINEAR = 1, BICUBIC, NEAREST };
enum { WEIGHT_BITS = 14, MAX_LENGTH = 1 << 24, MAX_CHANNELS = 4 };

// Source `start:stop` is resized to `size`. Of that, `low:high` is kept, and maybe flipped.
// Only pick.c takes a `low:high` that reaches beyond `0:size`, into the padding.
typedef struct {
    int32_t start, stop, size, low, high, flip;
} Span;

// Output i is the weighted sum of `taps` source pixels, from `start + first[i]` on.
typedef struct {
    int outputs, taps;
    int *first, *count; // beyond `count[i]`, the weights are 0
    int16_t *weights;
    int start, stop; // the source pixels that count
} Filter;

bool build_filter(Filter *filter, Span span, int kind, Memory *memory);

// convolve.c: two rows across, or one row down.

void convolve_across(const Filter *filter, int channels, const uint8_t *in[2], uint8_t *out[2]);
void convolve_across_avx2(const Filter *, int, const uint8_t *[2], uint8_t *[2]);
void convolve_down(const uint8_t **rows, const int16_t *weights, int taps, int size, uint8_t *out);
void convolve_down_avx2(const uint8_t **, const int16_t *, int, int, uint8_t *);

// resize.c

typedef struct {
    uint8_t *data;
    int height, width, channels;
    ptrdiff_t row_stride, pixel_stride, channel_stride;
} Pixels;

INLINE bool has_packed_rows(const Pixels *pixels) {
    return (pixels->width == 1 || pixels->pixel_stride == pixels->channels) &&
           (pixels->channels == 1 || pixels->channel_stride == 1);
}

typedef struct {
    const double *table; // a row for each step
    int count, columns;
} Steps;

enum { CONSTANT, EDGE, REFLECT, SYMMETRIC };

typedef struct {
    Pixels out; // contiguous
    Span down, across;
    int filter, padding;
    uint8_t fill[MAX_CHANNELS];
    Steps steps;
} Crop;

// The latest few rows of an image.
typedef struct {
    uint8_t *rows;
    size_t stride;
    int mask;
} Ring;

INLINE uint8_t *ring_row(const Ring *ring, int y) {
    return ring->rows + (size_t)(y & ring->mask) * ring->stride;
}

typedef struct Resizer Resizer;

// Makes several crops of one image, which it is given a row at a time.
typedef struct {
    Box box; // the part of the image that they need
    Resizer *resizers;
    int count;
    Ring source;
    bool avx2;
} Cropper;

bool open_cropper(Cropper *cropper, const Crop *crops, int count, Memory *memory, bool avx2);
void row_is_filled(Cropper *cropper, int y);

// inflate.c, png.c

bool inflate_exactly(Bytes stream, uint8_t *out, size_t size);
bool read_mask_header(Pixels *pixels, Bytes png);
Outcome decode_mask(Pixels *pixels, Bytes png, Memory *memory);

// pick.c

typedef struct {
    int *rows, *columns; // for each output, its place in the part that was cropped, or -1
} Picking;

int padded_index(int index, int length, int padding);
bool needs_picking(const Crop *crop);
bool plan_picking(Picking *picking, const Crop *crop, Crop *part, Memory *memory);
void pick_pixels(const Picking *picking, const Crop *crop, const Pixels *part);

// steps.c

bool run_steps(const Pixels *pixels, Steps steps, Memory *memory, bool avx2);
void look_up_floats(const uint8_t *pixels, size_t count, int channels, const float *tables,
                    float *out);

// checksum.c

enum { SHORT_MEMBER = 16 };

uint64_t checksum_of(Bytes bytes, uint64_t seed, bool avx2);

// render.c

typedef struct {
    Bytes jpeg, entry_points; // if there is no JPEG, the source is `pixels`
    Header header;
    Huffman *huffman; // kept from one job to the next
    Pixels pixels;
    Crop *crops;
    int crop_count;
} Job;

Outcome render(const Job *job, Memory *memory, bool avx2);
