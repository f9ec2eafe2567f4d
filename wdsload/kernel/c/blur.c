// The steps that mix each pixel with its neighbours.
#include "steps.h"

enum { GROUP = 32 }; // pixels at a time

typedef struct {
    int reach;
    uint16_t *weights; // from the centre outward, in 65536ths; the centre's is halved
    const uint8_t **rows;
    bool repeats_edge;
} Blur;

// `rows[reach]` is the centre. It may write past the row's end.
INLINE void blur_row(const Blur *blur, size_t width, uint8_t *out) {
    const uint8_t **centre = blur->rows + blur->reach;
    for (size_t at = 0; at < width; at += GROUP) {
        uint16_t sums[GROUP]; // in 128ths of a level
        uint8_t bytes[GROUP];
        for (int x = 0; x < GROUP; x++)
            sums[x] = (uint16_t)(64 + (blur->reach + 1) / 2); // each product is rounded down
        for (int tap = 0; tap <= blur->reach; tap++) {
            const uint8_t *before = centre[-tap] + at, *after = centre[tap] + at;
            uint16_t weight = blur->weights[tap];
            KEEP_LOOP for (int x = 0; x < GROUP; x++) {
                uint16_t pair = (uint16_t)((before[x] + after[x]) << 7);
                sums[x] = (uint16_t)(sums[x] + (uint16_t)((uint32_t)pair * weight >> 16));
            }
        }
        for (int x = 0; x < GROUP; x++)
            bytes[x] = clamp_to_byte((int16_t)(sums[x] >> 7));
        memcpy(out + at, bytes, GROUP);
    }
}

INLINE size_t inside(const Blur *blur, int index, int length) {
    if (index >= 0 && index < length)
        return (size_t)index;
    return (size_t)padded_index(index, length, blur->repeats_edge ? EDGE : REFLECT);
}

INLINE void blur_down(const Blur *blur, const Image *image, const uint8_t *in, uint8_t *out) {
    size_t width = (size_t)image->width;
    for (int y = 0; y < image->height; y++, out += width) {
        for (int tap = -blur->reach; tap <= blur->reach; tap++)
            blur->rows[blur->reach + tap] = in + inside(blur, y + tap, image->height) * width;
        blur_row(blur, width, out);
    }
}

// Each row is first copied, with its borders, into `padded`.
INLINE void blur_across(const Blur *blur, const Image *image, const uint8_t *in, uint8_t *out,
                        uint8_t *padded, int *borders) {
    int reach = blur->reach, width = image->width;
    for (int tap = 0; tap <= 2 * reach; tap++)
        blur->rows[tap] = padded + tap;
    for (int x = 0; x < reach; x++) {
        borders[2 * x] = (int)inside(blur, x - reach, width);
        borders[2 * x + 1] = (int)inside(blur, width + x, width);
    }
    for (int y = 0; y < image->height; y++, in += width, out += width) {
        for (int x = 0; x < reach; x++) {
            padded[x] = in[borders[2 * x]];
            padded[reach + width + x] = in[borders[2 * x + 1]];
        }
        memcpy(padded + reach, in, (size_t)width);
        blur_row(blur, (size_t)width, out);
    }
}

INLINE bool run_blur(Image *image, Step step) {
    Blur blur = {.reach = (int)parameter(step, 3, 0, MAX(step.count - 5, 0)),
                 .repeats_edge = parameter(step, 2, 0, 1) > 0};
    size_t taps = 2 * (size_t)blur.reach + 1;
    uint8_t *padded = allocate(image->memory, (size_t)image->width + taps + SLACK, 1);
    int *borders = allocate(image->memory, taps, sizeof(int));
    if (!padded || !borders || !(blur.rows = allocate(image->memory, taps, sizeof(uint8_t *))) ||
        !(blur.weights = allocate(image->memory, taps, sizeof(uint16_t))))
        return false;
    for (int tap = 0; tap <= blur.reach; tap++)
        blur.weights[tap] =
            (uint16_t)to_fixed(parameter(step, 4 + tap, 0, tap ? 0.5 : 1), tap ? 16 : 15);
    for (int channel = 0; channel < image->channels; channel++) {
        if (parameter(step, 1, 0, 1) > 0)
            blur_across(&blur, image, image->planes[channel], image->spare[channel], padded,
                        borders);
        else
            blur_down(&blur, image, image->planes[channel], image->spare[channel]);
    }
    swap_planes(image, image->channels);
    return true;
}

// Blends a pixel with a smoothed one, in which it counts 5 times and each neighbour once.
INLINE void sharpen_row(const uint8_t *restrict in, ptrdiff_t width, int32_t factor,
                        uint8_t *restrict out) {
    const uint8_t *above = in - width, *below = in + width;
    for (ptrdiff_t x = 1; x < width - 1; x++) {
        uint16_t sum = (uint16_t)(above[x - 1] + above[x] + above[x + 1] + in[x - 1] + 5 * in[x] +
                                  in[x + 1] + below[x - 1] + below[x] + below[x + 1] + 6);
        int32_t smooth = (uint16_t)((uint32_t)sum * 5042 >> 16); // a thirteenth
        out[x] = scaled_to_byte(smooth * (1 << FACTOR_BITS) + factor * (in[x] - smooth));
    }
}

INLINE bool blur_or_sharpen_inline(Image *image, int kind, Step step) {
    if (kind == BLUR)
        return run_blur(image, step);
    int32_t factor = (int32_t)to_fixed(parameter(step, 1, 0, LARGEST_FACTOR), FACTOR_BITS);
    ptrdiff_t width = image->width;
    for (int channel = 0; channel < image->colours; channel++) {
        uint8_t *in = image->planes[channel], *out = image->spare[channel];
        memcpy(out, in, image->area); // the border stays
        for (ptrdiff_t y = 1; y < image->height - 1; y++)
            sharpen_row(in + y * width, width, factor, out + y * width);
    }
    swap_planes(image, image->colours);
    return true;
}

bool blur_or_sharpen(Image *image, int kind, Step step) {
    return blur_or_sharpen_inline(image, kind, step);
}

#ifdef WITH_AVX2
AVX2 bool blur_or_sharpen_avx2(Image *image, int kind, Step step) {
    return blur_or_sharpen_inline(image, kind, step);
}
#endif
