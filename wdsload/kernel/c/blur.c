// The steps that mix each pixel with its neighbours.
#include "steps.h"

typedef struct {
    int reach;
    uint16_t *weights;
    const uint8_t **rows;
    bool repeats_edge;
} Blur;

INLINE void mix_rows(const Blur *blur, const Image *image, uint8_t *out) {
    const uint8_t **centre = blur->rows + blur->reach;
    CHOOSE(image->avx2, blur_row)(centre, blur->weights, blur->reach, (size_t)image->width, out);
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
        mix_rows(blur, image, out);
    }
}

// All rows are first copied with their borders: a load would wait for a store that was just made.
INLINE void blur_across(const Blur *blur, const Image *image, const uint8_t *in, uint8_t *out,
                        uint8_t *padded) {
    int reach = blur->reach, width = image->width;
    size_t height = (size_t)image->height, stride = (size_t)(width + 2 * reach);
    for (size_t y = 0; y < height; y++)
        memcpy(padded + y * stride + reach, in + y * (size_t)width, (size_t)width);
    for (int border = 0; border < 2 * reach; border++) {
        int x = border < reach ? border : border + width;
        const uint8_t *column = in + inside(blur, x - reach, width);
        for (size_t y = 0; y < height; y++)
            padded[y * stride + (size_t)x] = column[y * (size_t)width];
    }
    for (size_t y = 0; y < height; y++) {
        for (int tap = 0; tap <= 2 * reach; tap++)
            blur->rows[tap] = padded + y * stride + tap;
        mix_rows(blur, image, out + y * (size_t)width);
    }
}

INLINE bool run_blur(Image *image, Step step) {
    Blur blur = {.reach = (int)parameter(step, 3, 0, MAX(step.count - 5, 0)),
                 .repeats_edge = parameter(step, 2, 0, 1) > 0};
    size_t taps = 2 * (size_t)blur.reach + 1;
    uint8_t *padded =
        allocate(image->memory, (size_t)image->height + SLACK, (size_t)image->width + taps);
    if (!padded || !(blur.rows = allocate(image->memory, taps, sizeof(uint8_t *))) ||
        !(blur.weights = allocate(image->memory, taps, sizeof(uint16_t))))
        return false;
    for (int tap = 0; tap <= blur.reach; tap++)
        blur.weights[tap] =
            (uint16_t)to_fixed(parameter(step, 4 + tap, 0, tap ? 0.5 : 1), tap ? 16 : 15);
    for (int channel = 0; channel < image->channels; channel++) {
        if (parameter(step, 1, 0, 1) > 0)
            blur_across(&blur, image, image->planes[channel], image->spare[channel], padded);
        else
            blur_down(&blur, image, image->planes[channel], image->spare[channel]);
    }
    swap_planes(image, image->channels);
    return true;
}

// A pixel counts 5 times, and each of its neighbours once.
INLINE void smooth_row(const uint8_t *restrict in, ptrdiff_t width, uint8_t *restrict out) {
    const uint8_t *above = in - width, *below = in + width;
    for (ptrdiff_t x = 1; x < width - 1; x++) {
        uint16_t sum = (uint16_t)(above[x - 1] + above[x] + above[x + 1] + in[x - 1] + 5 * in[x] +
                                  in[x + 1] + below[x - 1] + below[x] + below[x + 1] + 6);
        out[x] = (uint8_t)(sum / 13);
    }
}

INLINE bool blur_or_sharpen_inline(Image *image, int kind, Step step) {
    if (kind == BLUR) {
        Memory before = *image->memory;
        bool is_done = run_blur(image, step);
        release_since(image->memory, before);
        return is_done;
    }
    double factor = parameter(step, 1, 0, LARGEST_FACTOR);
    ptrdiff_t width = image->width;
    for (int channel = 0; channel < image->colours; channel++) {
        uint8_t *plane = image->planes[channel], *smooth = image->spare[channel];
        memcpy(smooth, plane, image->area); // the border stays
        for (ptrdiff_t y = 1; y < image->height - 1; y++)
            smooth_row(plane + y * width, width, smooth + y * width);
        CHOOSE(image->avx2, blend_planes)
        (plane, smooth, image->area, blend_of(factor, 1 - factor, 0));
    }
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
