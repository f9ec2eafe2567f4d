// Runs an image's pixel steps, one after another, while it is in the CPU's cache.
#include "steps.h"

INLINE void merge_rgb(const uint8_t *restrict a, const uint8_t *restrict b,
                      const uint8_t *restrict c, size_t count, uint8_t *restrict pixels) {
    for (size_t x = 0; x < count; x++)
        pixels[3 * x] = a[x], pixels[3 * x + 1] = b[x], pixels[3 * x + 2] = c[x];
}

INLINE void split_rgb(const uint8_t *restrict pixels, size_t count, uint8_t *restrict a,
                      uint8_t *restrict b, uint8_t *restrict c) {
    for (size_t x = 0; x < count; x++)
        a[x] = pixels[3 * x], b[x] = pixels[3 * x + 1], c[x] = pixels[3 * x + 2];
}

// From the interleaved pixels to the planes, or back.
INLINE void rearrange_inline(const Image *image, uint8_t *pixels, bool to_planes) {
    uint8_t *const *planes = image->planes;
    size_t channels = (size_t)image->channels;
    if (channels == 3 && to_planes)
        split_rgb(pixels, image->area, planes[0], planes[1], planes[2]);
    else if (channels == 3)
        merge_rgb(planes[0], planes[1], planes[2], image->area, pixels);
    else
        for (size_t channel = 0; channel < channels; channel++)
            for (size_t at = 0; at < image->area; at++) {
                uint8_t *mixed = pixels + at * channels + channel, *own = planes[channel] + at;
                *(to_planes ? own : mixed) = *(to_planes ? mixed : own);
            }
}

static void rearrange(const Image *image, uint8_t *pixels, bool to_planes) {
    rearrange_inline(image, pixels, to_planes);
}

#ifdef WITH_AVX2
AVX2 static void rearrange_avx2(const Image *image, uint8_t *pixels, bool to_planes) {
    rearrange_inline(image, pixels, to_planes);
}
#endif

// A normal number, cut to a whole one and then to a byte, as torchvision's noise on bytes is.
static uint8_t noise_level(uint64_t seed, uint64_t index) {
    static const uint32_t BEYOND[4] = {1362839000, 195422000, 11595500, 272050}; // of 2^32
    uint64_t hash = seed + (index + 1) * UINT64_C(0x9E3779B97F4A7C15);
    hash = (hash ^ hash >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    hash = (hash ^ hash >> 27) * UINT64_C(0x94D049BB133111EB);
    int size = 0;
    for (int sigmas = 0; sigmas < 4; sigmas++)
        size += hash >> 32 < BEYOND[sigmas];
    return (uint8_t)(hash >> 31 & 1 ? -size : size);
}

static void cover_box(const Image *image, int kind, Step step) {
    int top = (int)parameter(step, 1, 0, image->height);
    int left = (int)parameter(step, 2, 0, image->width);
    int bottom = top + (int)parameter(step, 3, 0, image->height - top);
    size_t width = (size_t)parameter(step, 4, 0, image->width - left);
    uint64_t seed = (uint64_t)parameter(step, 5, 0, 1e18), drawn = 0;
    bool is_one_colour = parameter(step, 6, 0, 1) > 0;
    for (int channel = 0; channel < image->channels; channel++) {
        uint8_t level = kind == FILL ? level_of(step, 5, channel) : noise_level(seed, drawn++);
        for (int y = top; y < bottom; y++) {
            uint8_t *row = image->planes[channel] + (size_t)y * (size_t)image->width + left;
            memset(row, level, width);
            for (size_t x = 0; kind == NOISE && !is_one_colour && x < width; x++)
                row[x] = noise_level(seed, drawn++);
        }
    }
}

// False for lack of memory.
bool run_steps(const Pixels *pixels, Steps steps, Memory *memory, bool avx2) {
    Image image = {.height = pixels->height, .width = pixels->width, .memory = memory};
    image.avx2 = avx2;
    image.channels = pixels->channels;
    image.colours = image.channels > 2 ? 3 : 1;
    image.area = (size_t)image.height * (size_t)image.width;
    for (int channel = 0; channel < image.channels; channel++)
        if (!(image.planes[channel] = allocate(memory, image.area + SLACK, 1)) ||
            !(image.spare[channel] = allocate(memory, image.area + SLACK, 1)))
            return false;
    CHOOSE(avx2, rearrange)(&image, pixels->data, true);
    for (int number = 0; number < steps.count; number++) {
        Step step = {steps.table + (size_t)number * (size_t)steps.columns, steps.columns};
        int kind = (int)parameter(step, 0, MIX, NOISE);
        if (kind >= FILL)
            cover_box(&image, kind, step);
        else if (kind == WARP)
            warp(&image, step);
        else if (kind < SHARPEN)
            CHOOSE(avx2, change_tones)(&image, kind, step);
        else if (!CHOOSE(avx2, blur_or_sharpen)(&image, kind, step))
            return false;
    }
    CHOOSE(avx2, rearrange)(&image, pixels->data, false);
    return true;
}

// Normalize: each channel's table has the float for each of the 256 levels.
void look_up_floats(const uint8_t *pixels, size_t count, int channels, const float *tables,
                    float *out) {
    size_t at = 0;
    for (; channels == 3 && at + 3 <= count; at += 3) {
        out[at] = tables[pixels[at]];
        out[at + 1] = tables[256 + pixels[at + 1]];
        out[at + 2] = tables[512 + pixels[at + 2]];
    }
    for (size_t table = 0; at < count; at++) {
        out[at] = tables[256 * table + pixels[at]];
        table = table + 1 < (size_t)channels ? table + 1 : 0;
    }
}
