// Shears, shifts or rotates an image within its frame.
#include "steps.h"

enum { PLACE_BITS = 24, TAP_BITS = 12 };
static const int64_t HALF_PIXEL = 1 << (PLACE_BITS - 1);

// A copy of what the loops need, since a store to a plane could otherwise change any of it.
typedef struct {
    const uint8_t *in[MAX_CHANNELS];
    uint8_t *out[MAX_CHANNELS];
    int64_t height, width, area; // the fill is kept at `area`, after the last pixel
} Frame;

INLINE int64_t index_or_fill(const Frame *frame, int64_t x, int64_t y) {
    bool is_inside =
        ((uint64_t)x < (uint64_t)frame->width) & ((uint64_t)y < (uint64_t)frame->height);
    return is_inside ? y * frame->width + x : frame->area;
}

INLINE void copy_pixel(const Frame *frame, int channels, int64_t from, int64_t at) {
    UNROLLED for (int channel = 0; channel < channels; channel++) {
        frame->out[channel][at] = frame->in[channel][from];
    }
}

// Blends with the fill at the border, as torchvision does on tensors.
INLINE void sample_bilinear(const Frame *frame, int channels, int64_t u, int64_t v, int64_t at) {
    u -= HALF_PIXEL, v -= HALF_PIXEL;
    int64_t x = u >> PLACE_BITS, y = v >> PLACE_BITS;
    int32_t right = (int32_t)(u >> (PLACE_BITS - 10) & 1023);
    int32_t down = (int32_t)(v >> (PLACE_BITS - 10) & 1023);
    int64_t a = index_or_fill(frame, x, y), b = index_or_fill(frame, x + 1, y);
    int64_t c = index_or_fill(frame, x, y + 1), d = index_or_fill(frame, x + 1, y + 1);
    UNROLLED for (int channel = 0; channel < channels; channel++) {
        const uint8_t *in = frame->in[channel];
        int32_t upper = in[a] * 1024 + (in[b] - in[a]) * right;
        int32_t lower = in[c] * 1024 + (in[d] - in[c]) * right;
        frame->out[channel][at] =
            (uint8_t)((upper * 1024 + (lower - upper) * down + (1 << 19)) >> 20);
    }
}

typedef struct {
    int64_t pixels[4];
    int32_t weights[4];
    bool is_one_pixel; // as along one axis of every shear and shift
} Taps;

// Pillow's curve, which torchvision and timm use.
INLINE Taps cubic_taps(int64_t place, int64_t length) {
    Taps taps;
    place -= HALF_PIXEL;
    int32_t t = (int32_t)(place >> (PLACE_BITS - TAP_BITS) & ((1 << TAP_BITS) - 1));
    int32_t square = t * t >> TAP_BITS, cube = square * t >> TAP_BITS;
    taps.weights[0] = 2 * square - cube - t;
    taps.weights[1] = cube - 2 * square + (1 << TAP_BITS);
    taps.weights[2] = square - cube + t;
    taps.weights[3] = cube - square;
    taps.is_one_pixel = t == 0;
    UNROLLED for (int n = 0; n < 4; n++) {
        taps.pixels[n] = MIN(MAX((place >> PLACE_BITS) - 1 + n, 0), length - 1);
    }
    return taps;
}

INLINE int32_t weigh(const uint8_t *in, const Taps *taps, int64_t stride) {
    return in[taps->pixels[0] * stride] * taps->weights[0] +
           in[taps->pixels[1] * stride] * taps->weights[1] +
           in[taps->pixels[2] * stride] * taps->weights[2] +
           in[taps->pixels[3] * stride] * taps->weights[3];
}

INLINE void sample_bicubic(const Frame *frame, int channels, int64_t u, int64_t v, int64_t at) {
    Taps across = cubic_taps(u, frame->width), down = cubic_taps(v, frame->height);
    UNROLLED for (int channel = 0; channel < channels; channel++) {
        const uint8_t *in = frame->in[channel];
        int32_t sum = 0;
        if (down.is_one_pixel) {
            sum = weigh(in + down.pixels[1] * frame->width, &across, 1);
        } else if (across.is_one_pixel) {
            sum = weigh(in + across.pixels[1], &down, frame->width);
        } else {
            UNROLLED for (int n = 0; n < 4; n++) {
                sum +=
                    (weigh(in + down.pixels[n] * frame->width, &across, 1) >> 4) * down.weights[n];
            }
            sum >>= TAP_BITS - 4;
        }
        frame->out[channel][at] = clamp_to_byte((int16_t)(sum >> TAP_BITS));
    }
}

INLINE void warp_frame(const Frame frame, const int64_t *matrix, const int filter,
                       const int channels) {
    int64_t across = matrix[0], down = matrix[3], at = 0;
    for (int64_t y = 0; y < frame.height; y++) {
        int64_t u = (across + matrix[1] * (2 * y + 1)) / 2 + matrix[2];
        int64_t v = (down + matrix[4] * (2 * y + 1)) / 2 + matrix[5];
        for (int64_t end = at + frame.width; at < end; at++, u += across, v += down) {
            int64_t nearest = index_or_fill(&frame, u >> PLACE_BITS, v >> PLACE_BITS);
            if (filter == BILINEAR)
                sample_bilinear(&frame, channels, u, v, at);
            else if (filter == BICUBIC && nearest != frame.area)
                sample_bicubic(&frame, channels, u, v, at);
            else
                copy_pixel(&frame, channels, nearest, at);
        }
    }
}

void warp(Image *image, Step step) {
    Frame frame = {.height = image->height, .width = image->width, .area = (int64_t)image->area};
    int64_t matrix[6];
    for (int n = 0; n < 6; n++) {
        double most = n % 3 == 2 ? 4.0 * MAX_LENGTH : 256;
        matrix[n] = to_fixed(parameter(step, 1 + n, -most, most), PLACE_BITS);
    }
    for (int channel = 0; channel < image->channels; channel++) {
        image->planes[channel][image->area] = level_of(step, 8, channel);
        frame.in[channel] = image->planes[channel];
        frame.out[channel] = image->spare[channel];
    }
    // The commonest cases pass constants, so that their loops unroll.
    int filter = (int)parameter(step, 7, BILINEAR, NEAREST);
    if (image->channels != 3)
        warp_frame(frame, matrix, filter, MIN(image->channels, MAX_CHANNELS));
    else if (filter == NEAREST)
        warp_frame(frame, matrix, NEAREST, 3);
    else if (filter == BILINEAR)
        warp_frame(frame, matrix, BILINEAR, 3);
    else
        warp_frame(frame, matrix, BICUBIC, 3);
    swap_planes(image, image->channels);
}
