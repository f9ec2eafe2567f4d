// YCbCr to RGB, with libjpeg's 16-bit constants and rounding.
#include "kernel.h"

// The factors in 65536ths, less the nearest whole number so that they fit 16 bits.
enum {
    RED_FROM_CR = 91881 - 65536,
    GREEN_FROM_CB = -22554,
    GREEN_FROM_CR = -46802 + 65536,
    BLUE_FROM_CB = 116130 - 2 * 65536,
    HALF = 32768,
};
enum { GROUP = 32 }; // pixels at a time

// (value * factor + HALF) >> 16, from the upper half of a 16-bit product.
INLINE int16_t scale(int16_t value, int16_t factor) {
    int16_t halves = (int16_t)((int16_t)(2 * value) * factor >> 16);
    return (int16_t)(halves + 1) >> 1;
}

void to_rgb(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int count, uint8_t *rgb) {
    for (int at = 0; at < count; at += GROUP) {
        uint32_t pixels[GROUP]; // with a fourth byte, compilers can interleave them in vectors
        for (int x = 0; x < GROUP; x++) {
            int16_t luma = y[at + x];
            int16_t blue = (int16_t)(cb[at + x] - 128), red = (int16_t)(cr[at + x] - 128);
            int16_t green = (int16_t)((blue * GREEN_FROM_CB + red * GREEN_FROM_CR + HALF) >> 16);
            uint16_t r = clamp_to_byte((int16_t)(luma + red + scale(red, RED_FROM_CR)));
            uint16_t g = clamp_to_byte((int16_t)(luma - red + green));
            uint16_t b = clamp_to_byte((int16_t)(luma + 2 * blue + scale(blue, BLUE_FROM_CB)));
            pixels[x] = (uint16_t)(r | g << 8) | (uint32_t)b << 16;
        }
        UNROLLED for (int x = 0; x < GROUP; x++, rgb += 3) {
            memcpy(rgb, &pixels[x], 4);
        }
    }
}

#ifdef WITH_AVX2
AVX2 INLINE __m256i widen(__m256i bytes, const int side, int16_t offset) {
    __m256i zero = _mm256_setzero_si256();
    __m256i wide = side ? _mm256_unpackhi_epi8(bytes, zero) : _mm256_unpacklo_epi8(bytes, zero);
    return _mm256_sub_epi16(wide, _mm256_set1_epi16(offset));
}

// Halving the factor loses a bit of the red one, which changes none of its 256 results.
AVX2 INLINE __m256i scale_avx2(__m256i values, int factor) {
    return _mm256_mulhrs_epi16(values, _mm256_set1_epi16((int16_t)(factor / 2)));
}

AVX2 INLINE __m256i green_part(__m256i pairs) {
    __m256i sums = weigh_pairs(pairs, GREEN_FROM_CB, GREEN_FROM_CR);
    return _mm256_srai_epi32(_mm256_add_epi32(sums, _mm256_set1_epi32(HALF)), 16);
}

// 16 pixels fill three vectors of 16 bytes, and each place holds each channel in just one of them.
// So a channel is put in order once, and the three are then blended.
AVX2 INLINE void store_interleaved(__m256i channels[3], uint8_t *rgb) {
    static const int8_t ORDER[3][16] = {{0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5},
                                        {5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10},
                                        {10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15}};
    static const int8_t THIRDS[19] = {-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0};
    UNROLLED for (int n = 0; n < 3; n++) {
        channels[n] = _mm256_shuffle_epi8(channels[n], load_halves(ORDER[n], ORDER[n]));
    }
    UNROLLED for (int n = 0; n < 3; n++) {
        const int8_t *green = THIRDS + (n + 2) % 3, *blue = THIRDS + (n + 1) % 3;
        __m256i bytes = _mm256_blendv_epi8(channels[0], channels[1], load_halves(green, green));
        bytes = _mm256_blendv_epi8(bytes, channels[2], load_halves(blue, blue));
        store_halves(rgb + 16 * n, rgb + 48 + 16 * n, bytes);
    }
}

AVX2 void to_rgb_avx2(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int count,
                      uint8_t *rgb) {
    for (int at = 0; at < count; at += GROUP) {
        __m256i r[2], g[2], b[2];
        UNROLLED for (int side = 0; side < 2; side++) {
            __m256i luma = widen(load_256(y + at), side, 0);
            __m256i blue = widen(load_256(cb + at), side, 128);
            __m256i red = widen(load_256(cr + at), side, 128);
            __m256i green = _mm256_packs_epi32(green_part(_mm256_unpacklo_epi16(blue, red)),
                                               green_part(_mm256_unpackhi_epi16(blue, red)));
            r[side] = _mm256_add_epi16(_mm256_add_epi16(luma, red), scale_avx2(red, RED_FROM_CR));
            g[side] = _mm256_add_epi16(_mm256_sub_epi16(luma, red), green);
            b[side] = _mm256_add_epi16(_mm256_add_epi16(luma, _mm256_add_epi16(blue, blue)),
                                       scale_avx2(blue, BLUE_FROM_CB));
        }
        __m256i channels[3] = {_mm256_packus_epi16(r[0], r[1]), _mm256_packus_epi16(g[0], g[1]),
                               _mm256_packus_epi16(b[0], b[1])};
        store_interleaved(channels, rgb + 3 * at);
    }
}
#endif
