// Decodes a mask: a plain PNG with one value of up to 8 bits in each pixel, as it is stored.
#include "kernel.h"

enum { SIGNATURE = 8, FIRST_CHUNK = 33, CHUNK_FRAME = 12, GREY = 0, PALETTE = 3 };
enum { NO_FILTER, SUB, UP, AVERAGE, PAETH };

static size_t read_32(const uint8_t *bytes) {
    return (size_t)bytes[0] << 24 | (size_t)bytes[1] << 16 | (size_t)bytes[2] << 8 | bytes[3];
}

// Sets the size of `pixels`. False for any other file.
bool read_mask_header(Pixels *pixels, Bytes png) {
    const uint8_t *data = png.data;
    if (png.size < FIRST_CHUNK || memcmp(data, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16))
        return false;
    size_t width = read_32(data + 16), height = read_32(data + 20), bits = data[24];
    if (!width || !height || MAX(width, height) > MAX_LENGTH || !bits || 8 % bits ||
        (data[25] != GREY && data[25] != PALETTE) || data[26] || data[27] || data[28])
        return false;
    *pixels = (Pixels){.height = (int)height, .width = (int)width, .channels = 1};
    return true;
}

// Joins the chunks of pixel data. 0 unless the file is whole, and no animation.
static size_t join_chunks(Bytes png, uint8_t *out) {
    size_t joined = 0;
    for (size_t at = SIGNATURE, size; png.size - at >= CHUNK_FRAME; at += CHUNK_FRAME + size) {
        const uint8_t *name = png.data + at + 4;
        if ((size = read_32(png.data + at)) > png.size - at - CHUNK_FRAME ||
            !memcmp(name, "acTL", 4))
            break;
        if (!memcmp(name, "IEND", 4))
            return joined;
        if (!memcmp(name, "IDAT", 4)) {
            memcpy(out + joined, name + 4, size);
            joined += size;
        }
    }
    return 0;
}

INLINE uint8_t paeth(int left, int above, int corner) {
    int to_left = abs(above - corner), to_above = abs(left - corner);
    int to_corner = abs(left + above - 2 * corner);
    int other = to_above <= to_corner ? above : corner;
    return (uint8_t)(to_left <= MIN(to_above, to_corner) ? left : other);
}

// The filter's byte stands before the row, and then becomes the 0 to the left of it.
static bool unfilter(uint8_t *restrict row, const uint8_t *restrict above, ptrdiff_t size) {
    int filter = row[-1];
    uint8_t left = row[-1] = 0;
    for (ptrdiff_t x = 0; filter == UP && x < size; x++)
        row[x] = (uint8_t)(row[x] + above[x]);
    for (ptrdiff_t x = 0; filter == SUB && x < size; x++)
        row[x] = left = (uint8_t)(row[x] + left);
    for (ptrdiff_t x = 0; filter == AVERAGE && x < size; x++)
        row[x] = left = (uint8_t)(row[x] + (left + above[x]) / 2);
    for (ptrdiff_t x = 0; filter == PAETH && x < size; x++)
        row[x] = left = (uint8_t)(row[x] + paeth(left, above[x], above[x - 1]));
    return filter <= PAETH;
}

// `pixels` has the size from `read_mask_header`, and gets its values.
Outcome decode_mask(Pixels *pixels, Bytes png, Memory *memory) {
    size_t bits = png.data[24], width = (size_t)pixels->width, height = (size_t)pixels->height;
    size_t stride = 1 + (width * bits + 7) / 8;
    if (height > png.size * 1032 / stride) // more than any stream of that size can hold
        return IRREGULAR_SCAN;
    uint8_t *stream = allocate(memory, png.size + SLACK, 1);
    uint8_t *rows = allocate(memory, height + 1, stride); // the first is the zeros above the image
    uint8_t *values = bits < 8 ? allocate(memory, height, width) : rows;
    if (!stream || !rows || !values)
        return NO_MEMORY;
    size_t size = join_chunks(png, stream);
    memset(stream + size, 0, SLACK);
    memset(rows, 0, stride);
    if (!inflate_exactly((Bytes){stream, size}, rows + stride, height * stride))
        return IRREGULAR_SCAN;
    for (size_t y = 0; y < height; y++) {
        uint8_t *row = rows + (y + 1) * stride + 1;
        if (!unfilter(row, row - stride, (ptrdiff_t)stride - 1))
            return IRREGULAR_SCAN;
        for (size_t x = 0; bits < 8 && x < width; x++)
            values[y * width + x] =
                (uint8_t)((uint8_t)(row[x * bits / 8] << x * bits % 8) >> (8 - bits));
    }
    pixels->data = bits < 8 ? values : rows + stride + 1;
    pixels->row_stride = (ptrdiff_t)(bits < 8 ? width : stride);
    pixels->pixel_stride = pixels->channel_stride = 1;
    return OK;
}
