// Makes crops from an image's rows as they arrive, so that only a few rows are ever held.
#include "kernel.h"

struct Resizer {
    const Crop *crop;
    Filter across, down;
    bool is_down_first;
    Ring halfway; // rows that have had the first pass
    Ring done;    // if the pass across is the second: its rows, since it writes past their ends
    const uint8_t **tap_rows;
    int rows_done;
};

static bool open_ring(Ring *ring, int least_rows, int row_bytes, Memory *memory) {
    size_t rows = 2;
    while (rows < (size_t)least_rows)
        rows *= 2;
    *ring = (Ring){.stride = (size_t)row_bytes + SLACK, .mask = (int)rows - 1};
    return (ring->rows = allocate(memory, rows, ring->stride)) != NULL;
}

// Both passes round and clip, so their order shows. This is Pillow's, as of version 13.
static bool is_down_first(const Crop *crop) {
    int rows_lost = crop->down.stop - crop->down.start - crop->down.size;
    int columns_lost = crop->across.stop - crop->across.start - crop->across.size;
    return rows_lost > 0 && rows_lost > 2 * columns_lost;
}

static bool open_resizer(Resizer *resizer, const Crop *crop, Memory *memory) {
    const Filter *across = &resizer->across;
    *resizer = (Resizer){.crop = crop, .is_down_first = is_down_first(crop)};
    Span down = crop->down;
    down.flip = false; // rows are made in the source's order, and stored in reverse
    if (!build_filter(&resizer->across, crop->across, crop->filter, memory) ||
        !build_filter(&resizer->down, down, crop->filter, memory) ||
        !(resizer->tap_rows = allocate(memory, (size_t)resizer->down.taps + 1, sizeof(uint8_t *))))
        return false;
    int channels = crop->out.channels, out_bytes = crop->out.width * channels;
    if (!resizer->is_down_first)
        return open_ring(&resizer->halfway, resizer->down.taps + 1, out_bytes, memory);
    int in_bytes = (across->stop - across->start + across->taps) * channels;
    return open_ring(&resizer->halfway, 2, in_bytes, memory) &&
           open_ring(&resizer->done, 2, out_bytes, memory);
}

static uint8_t *output_row(const Crop *crop, int y) {
    return crop->out.data + (crop->down.flip ? crop->out.height - 1 - y : y) * crop->out.row_stride;
}

// Rows y and y + 1, whose first `skipped` bytes lie before the filter's start.
static void pass_across(const Resizer *resizer, const Ring *from, int skipped, const Ring *to,
                        int y, bool avx2) {
    const Crop *crop = resizer->crop;
    const uint8_t *in[2] = {ring_row(from, y) + skipped, ring_row(from, y + 1) + skipped};
    uint8_t *out[2] = {ring_row(to, y), ring_row(to, y + 1)};
    if (crop->across.size != crop->across.stop - crop->across.start || crop->across.flip)
        CHOOSE(avx2, convolve_across)(&resizer->across, crop->out.channels, in, out);
    else
        for (int row = 0; row < 2; row++)
            memcpy(out[row], in[row], (size_t)(crop->out.width * crop->out.channels));
}

// Makes the next output row, of `size` bytes.
static void pass_down(Resizer *resizer, const Ring *from, int skipped, int size, uint8_t *out,
                      bool avx2) {
    const Filter *down = &resizer->down;
    int y = resizer->rows_done++, taps = down->count[y];
    for (int tap = 0; tap <= taps; tap++)
        resizer->tap_rows[tap] = ring_row(from, down->start + down->first[y] + tap) + skipped;
    const int16_t *weights = down->weights + (size_t)y * (size_t)down->taps;
    if (taps == 1)
        memcpy(out, resizer->tap_rows[0], (size_t)size);
    else
        CHOOSE(avx2, convolve_down)(resizer->tap_rows, weights, taps, size, out);
}

static bool can_make_row(const Resizer *resizer, int rows_given) {
    const Filter *down = &resizer->down;
    int y = resizer->rows_done;
    return y < down->outputs && down->start + down->first[y] + down->count[y] <= rows_given;
}

// Takes the image's rows `start:stop`: two, or the last one.
static void take_rows(Resizer *resizer, const Cropper *cropper, int start, int stop) {
    const Crop *crop = resizer->crop;
    if (stop <= resizer->down.start || start >= resizer->down.stop)
        return;
    int skipped = (resizer->across.start - cropper->box.left) * crop->out.channels;
    int in_bytes = (resizer->across.stop - resizer->across.start) * crop->out.channels;
    int out_bytes = crop->out.width * crop->out.channels;
    bool avx2 = cropper->avx2;
    if (!resizer->is_down_first)
        pass_across(resizer, &cropper->source, skipped, &resizer->halfway, start, avx2);
    while (can_make_row(resizer, stop)) {
        int y = resizer->rows_done, upper = y - y % 2;
        if (!resizer->is_down_first) {
            pass_down(resizer, &resizer->halfway, 0, out_bytes, output_row(crop, y), avx2);
            continue;
        }
        pass_down(resizer, &cropper->source, skipped, in_bytes, ring_row(&resizer->halfway, y),
                  avx2);
        if (y == upper && y + 1 < crop->out.height)
            continue; // the pass across takes two rows
        pass_across(resizer, &resizer->halfway, 0, &resizer->done, upper, avx2);
        for (int row = upper; row <= y; row++)
            memcpy(output_row(crop, row), ring_row(&resizer->done, row), (size_t)out_bytes);
    }
}

// There must be a crop. False for lack of memory.
bool open_cropper(Cropper *cropper, const Crop *crops, int count, Memory *memory, bool avx2) {
    *cropper = (Cropper){.box = {MAX_LENGTH, MAX_LENGTH, 0, 0}, .count = count, .avx2 = avx2};
    if (!(cropper->resizers = allocate(memory, (size_t)count, sizeof(Resizer))))
        return false;

    Box *box = &cropper->box;
    int rows = 2, most_taps = 0;
    for (int number = 0; number < count; number++) {
        Resizer *resizer = &cropper->resizers[number];
        if (!open_resizer(resizer, &crops[number], memory))
            return false;
        *box = (Box){MIN(box->top, resizer->down.start), MIN(box->left, resizer->across.start),
                     MAX(box->bottom, resizer->down.stop), MAX(box->right, resizer->across.stop)};
        most_taps = MAX(most_taps, resizer->across.taps); // those with no weight are read too
        if (resizer->is_down_first)
            rows = MAX(rows, resizer->down.taps + 1);
    }
    int row_bytes = (box->right - box->left + most_taps) * crops->out.channels;
    return open_ring(&cropper->source, rows, row_bytes, memory);
}

// Says that the box's part of row y is now in `source`. Rows must come in order.
void row_is_filled(Cropper *cropper, int y) {
    int is_second = (y - cropper->box.top) % 2;
    if (is_second || y + 1 == cropper->box.bottom)
        for (int number = 0; number < cropper->count; number++)
            take_rows(&cropper->resizers[number], cropper, y - is_second, y + 1);
}
