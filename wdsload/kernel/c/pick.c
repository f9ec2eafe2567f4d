// The geometry that only picks pixels and never blends them: padding, and nearest neighbours.
// The part of the source that it needs is cropped first, like any other crop.
#include "kernel.h"

// Which of `length` pixels stands at `index`, which may lie beyond them. -1 for the fill.
int padded_index(int index, int length, int padding) {
    if (index >= 0 && index < length)
        return index;
    if (padding == CONSTANT)
        return -1;
    if (padding == EDGE || length == 1)
        return index < 0 ? 0 : length - 1;
    int last = padding == SYMMETRIC ? 2 * length - 1 : 2 * length - 2;
    int period = last + (padding == SYMMETRIC), place = (index % period + period) % period;
    return place < length ? place : last - place;
}

// Pillow adds its step up in floating point, which decides the pixels that lie halfway.
static int *nearest_pixels(Span span, int count, Memory *memory) {
    int *pixels = allocate(memory, (size_t)count, sizeof(int)), length = span.stop - span.start;
    double step = (double)length / span.size, place = step / 2;
    for (int index = 0; pixels && index < count; index++, place += step)
        pixels[index] = MIN((int)place, length - 1);
    return pixels;
}

// For each output, its place in the part. `span` becomes that part.
static int *plan_axis(Span *span, const Crop *crop, Memory *memory) {
    int count = span->high - span->low, lowest = MAX_LENGTH, highest = 0;
    int *picks = allocate(memory, (size_t)count, sizeof(int)), *nearest = NULL;
    if (!picks ||
        (crop->filter == NEAREST && !(nearest = nearest_pixels(*span, span->size, memory))))
        return NULL;
    for (int output = 0; output < count; output++) {
        int index = span->flip ? span->high - 1 - output : span->low + output;
        int pick = padded_index(index, span->size, crop->padding);
        picks[output] = pick = nearest && pick >= 0 ? nearest[pick] : pick;
        lowest = pick >= 0 ? MIN(lowest, pick) : lowest;
        highest = MAX(highest, pick);
    }
    lowest = MIN(lowest, highest);
    for (int output = 0; output < count; output++)
        picks[output] -= picks[output] >= 0 ? lowest : 0;
    int size = nearest ? span->stop - span->start : span->size;
    *span = (Span){span->start, span->stop, size, lowest, highest + 1, false};
    return picks;
}

bool needs_picking(const Crop *crop) {
    return crop->filter == NEAREST || MIN(crop->down.low, crop->across.low) < 0 ||
           crop->down.high > crop->down.size || crop->across.high > crop->across.size;
}

// `part` becomes the crop to make first. False for lack of memory.
bool plan_picking(Picking *picking, const Crop *crop, Crop *part, Memory *memory) {
    *part = (Crop){.down = crop->down, .across = crop->across};
    part->filter = crop->filter == NEAREST ? BILINEAR : crop->filter;
    if (!(picking->rows = plan_axis(&part->down, crop, memory)) ||
        !(picking->columns = plan_axis(&part->across, crop, memory)))
        return false;
    int height = part->down.high - part->down.low, width = part->across.high - part->across.low;
    int channels = crop->out.channels;
    uint8_t *data = allocate(memory, (size_t)height, (size_t)(width * channels));
    part->out = (Pixels){data, height, width, channels, width * channels, channels, 1};
    return data != NULL;
}

INLINE void pick_row(const int *columns, int width, const int channels, const uint8_t *in,
                     const uint8_t *fill, uint8_t *restrict out) {
    UNROLLED for (int x = 0; x < width; x++, out += channels) {
        memcpy(out, in && columns[x] >= 0 ? in + columns[x] * channels : fill, (size_t)channels);
    }
}

void pick_pixels(const Picking *picking, const Crop *crop, const Pixels *part) {
    int width = crop->out.width, channels = crop->out.channels;
    for (int y = 0; y < crop->out.height; y++) {
        int row = picking->rows[y];
        const uint8_t *in = row < 0 ? NULL : part->data + row * part->row_stride;
        uint8_t *out = crop->out.data + y * crop->out.row_stride;
        if (y && row == picking->rows[y - 1])
            memcpy(out, out - crop->out.row_stride, (size_t)(width * channels));
        else if (channels == 3) // with a constant, each copy is a move or two
            pick_row(picking->columns, width, 3, in, crop->fill, out);
        else if (channels == 1)
            pick_row(picking->columns, width, 1, in, crop->fill, out);
        else
            pick_row(picking->columns, width, channels, in, crop->fill, out);
    }
}
