// The pixel steps. Each works on planes, mostly in plain loops that compilers turn into vector
// code. wdsload/transforms/steps.py describes their parameters.
#pragma once

#include "kernel.h"

enum { MIX, HUE, SOLARIZE, POSTERIZE, AUTOCONTRAST, EQUALIZE, SHARPEN, BLUR, WARP, FILL, NOISE };

// One image. A step may write into `spare`, and then swap it with the planes.
typedef struct {
    uint8_t *planes[MAX_CHANNELS], *spare[MAX_CHANNELS]; // each is followed by SLACK bytes
    int height, width, channels;
    int colours; // the channels without alpha
    size_t area;
    Memory *memory;
    bool avx2;
} Image;

typedef struct {
    const double *values; // its kind, and then its parameters
    int count;
} Step;

// Whatever the table holds, the result lies from `low` to `high`.
INLINE double parameter(Step step, int index, double low, double high) {
    double value = index < step.count ? step.values[index] : 0;
    return value >= low ? MIN(value, high) : low;
}

INLINE int64_t to_fixed(double value, int bits) {
    return (int64_t)(value * (double)(INT64_C(1) << bits) + (value < 0 ? -0.5 : 0.5));
}

// From `index` on stand a count, and then one level or one for each channel.
INLINE uint8_t level_of(Step step, int index, int channel) {
    int own = parameter(step, index, 0, MAX_CHANNELS) > 1 ? channel : 0;
    return (uint8_t)(int)parameter(step, index + 1 + own, -65536, 65536);
}

INLINE void swap_planes(Image *image, int count) {
    for (int channel = 0; channel < count; channel++) {
        uint8_t *plane = image->planes[channel];
        image->planes[channel] = image->spare[channel];
        image->spare[channel] = plane;
    }
}

// blend.c

enum { LARGEST_FACTOR = 128 };

// (own * a pixel + other * its partner + offset) >> bits
typedef struct {
    int16_t own, other;
    int32_t offset, bits;
} Blend;

Blend blend_of(double own, double other, double offset);
void blend_planes(uint8_t *own, const uint8_t *other, size_t count, Blend blend);
void blend_planes_avx2(uint8_t *, const uint8_t *, size_t, Blend);
void to_grey(uint8_t *const planes[3], size_t count, uint8_t *grey);
void to_grey_avx2(uint8_t *const[3], size_t, uint8_t *);
// The weights run from the centre outward, in 65536ths. The centre's is halved.
void blur_row(const uint8_t **centre, const uint16_t *weights, int reach, size_t width,
              uint8_t *out);
void blur_row_avx2(const uint8_t **, const uint16_t *, int, size_t, uint8_t *);

// tones.c
void change_tones(Image *image, int kind, Step step);
void change_tones_avx2(Image *, int, Step);

// blur.c. False for lack of memory.
bool blur_or_sharpen(Image *image, int kind, Step step);
bool blur_or_sharpen_avx2(Image *, int, Step);

// warp.c
void warp(Image *image, Step step);
