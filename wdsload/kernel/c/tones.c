// The steps that change each pixel by itself. They leave an alpha channel alone.
#include "steps.h"

INLINE double mean_of(const uint8_t *plane, size_t area) {
    uint64_t total = 0;
    for (size_t start = 0; start < area; start += MAX_LENGTH) {
        uint32_t sum = 0;
        for (size_t at = start, stop = MIN(start + MAX_LENGTH, area); at < stop; at++)
            sum += plane[at];
        total += sum;
    }
    return (double)total / (double)area;
}

INLINE void mix(const Image *image, Step step) {
    double own = parameter(step, 1, 0, LARGEST_FACTOR);
    double grey = parameter(step, 2, 1 - LARGEST_FACTOR, 1);
    double mean = parameter(step, 3, 1 - LARGEST_FACTOR, 1);
    uint8_t *greys = image->planes[0];
    if (image->colours == 3 && (grey != 0 || mean != 0))
        CHOOSE(image->avx2, to_grey)(image->planes, image->area, greys = image->spare[0]);
    Blend blend = blend_of(own, grey, mean != 0 ? mean * mean_of(greys, image->area) : 0);
    for (int channel = 0; channel < image->colours; channel++)
        CHOOSE(image->avx2, blend_planes)(image->planes[channel], greys, image->area, blend);
}

// The colour wheel has six sectors, each as long as the pixel's chroma, in sixteenths of a level.
INLINE uint8_t level_on_wheel(int16_t place, int16_t highest, int16_t chroma) {
    int16_t wheel = (int16_t)(6 * chroma), wrapped = (int16_t)(place - wheel);
    place = wrapped >= 0 ? wrapped : place;
    int16_t falling = (int16_t)(4 * chroma - place), dip = MIN(place, falling);
    dip = MAX(MIN(dip, chroma), 0);
    return (uint8_t)(highest - ((int16_t)(dip + 8) >> 4));
}

// A turn keeps the highest and the lowest channel's level, so it needs no division.
INLINE void turn_hue(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue,
                     size_t area, uint16_t turn) {
    for (size_t at = 0; at < area; at++) {
        int16_t r = red[at], g = green[at], b = blue[at];
        int16_t highest = MAX(r, g), lowest = MIN(r, g);
        highest = MAX(highest, b), lowest = MIN(lowest, b);
        int16_t chroma = (int16_t)(highest - lowest);
        // One sector further than the hue, so that it is never negative.
        int16_t from_red = (int16_t)(chroma + g - b), from_green = (int16_t)(3 * chroma + b - r);
        int16_t hue = (int16_t)(5 * chroma + r - g);
        hue = highest == g ? from_green : hue;
        hue = highest == r ? from_red : hue;
        chroma = (int16_t)(16 * chroma);
        uint16_t wheel = (uint16_t)(6 * chroma);
        uint16_t place = (uint16_t)(16 * hue + (uint16_t)((uint32_t)wheel * turn >> 16));
        uint16_t wrapped = (uint16_t)(place - wheel);
        place = MIN(place, wrapped);
        // Two sectors back, since four ahead could overflow 16 bits.
        int16_t for_red = (int16_t)(place - 2 * chroma);
        for_red = (int16_t)(for_red + (for_red < 0 ? wheel : 0));
        red[at] = level_on_wheel(for_red, highest, chroma);
        green[at] = level_on_wheel((int16_t)(place + 2 * chroma), highest, chroma);
        blue[at] = level_on_wheel((int16_t)place, highest, chroma);
    }
}

INLINE void solarize(uint8_t *plane, size_t area, Step step) {
    uint8_t threshold = (uint8_t)parameter(step, 1, 0, 255);
    uint8_t inverted = parameter(step, 1, 0, 256) > 255 ? 0 : 255; // the bits
    uint8_t lift = (uint8_t)parameter(step, 2, 0, 128);
    for (size_t at = 0; at < area; at++) {
        uint8_t level = (uint8_t)(plane[at] + (plane[at] < 128 ? lift : 0));
        plane[at] = level ^ (level >= threshold ? inverted : 0);
    }
}

INLINE void posterize(uint8_t *plane, size_t area, Step step) {
    uint8_t kept = (uint8_t)(0xFF00 >> (int)parameter(step, 1, 0, 8));
    for (size_t at = 0; at < area; at++)
        plane[at] &= kept;
}

INLINE void autocontrast(uint8_t *plane, size_t area) {
    uint8_t lowest = 255, highest = 0;
    for (size_t at = 0; at < area; at++)
        lowest = MIN(lowest, plane[at]), highest = MAX(highest, plane[at]);
    if (lowest == highest || highest - lowest == 255)
        return;
    uint32_t factor = (255u << 16) / (uint32_t)(highest - lowest) + 1;
    for (size_t at = 0; at < area; at++)
        plane[at] = (uint8_t)((uint8_t)(plane[at] - lowest) * factor >> 16);
}

static void equalize(uint8_t *plane, size_t area) {
    size_t counts[4][256] = {{0}}; // apart, so that equal neighbours do not wait for each other
    for (size_t at = 0; at + 4 <= area; at += 4)
        UNROLLED for (size_t n = 0; n < 4; n++) {
            counts[n][plane[at + n]]++;
        }
    for (size_t at = area - area % 4; at < area; at++)
        counts[0][plane[at]]++;
    size_t darker[256], total = 0, below_brightest = 0;
    for (int level = 0; level < 256; level++) {
        darker[level] = total;
        total += counts[0][level] + counts[1][level] + counts[2][level] + counts[3][level];
        below_brightest = total > darker[level] ? darker[level] : below_brightest;
    }
    size_t step = below_brightest / 255;
    uint8_t table[256];
    for (size_t level = 0; level < 256; level++)
        table[level] = (uint8_t)(step ? MIN((darker[level] + step / 2) / step, 255) : level);
    UNROLLED for (size_t at = 0; at < area; at++) {
        plane[at] = table[plane[at]];
    }
}

INLINE void change_tones_inline(Image *image, int kind, Step step) {
    uint8_t *const *planes = image->planes;
    if (kind == MIX)
        mix(image, step);
    if (kind == HUE && image->colours == 3)
        turn_hue(planes[0], planes[1], planes[2], image->area,
                 (uint16_t)to_fixed(parameter(step, 1, -1, 1), 16));
    for (int channel = 0; channel < image->colours; channel++) {
        if (kind == SOLARIZE)
            solarize(planes[channel], image->area, step);
        else if (kind == POSTERIZE)
            posterize(planes[channel], image->area, step);
        else if (kind == AUTOCONTRAST)
            autocontrast(planes[channel], image->area);
        else if (kind == EQUALIZE)
            equalize(planes[channel], image->area);
    }
}

void change_tones(Image *image, int kind, Step step) {
    change_tones_inline(image, kind, step);
}

#ifdef WITH_AVX2
AVX2 void change_tones_avx2(Image *image, int kind, Step step) {
    change_tones_inline(image, kind, step);
}
#endif
