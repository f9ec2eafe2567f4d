// The loops that the steps spend their time in. Compilers make poor vector code of them, so each
// has an AVX2 form. They may run past the end of their planes, by less than SLACK.
#include "steps.h"

enum { RED = 2989, GREEN = 5870, BLUE = 1140, WHOLE = 10000 }; // their shares of grey
enum { GROUP = 32 };

// With as many bits after the point as let both weights fit into 16. Their sum stays exact.
Blend blend_of(double own, double other, double offset) {
    int bits = 14;
    while (bits > 7 && MAX(own, -other) * (1 << bits) > 32000)
        bits--;
    int64_t first = to_fixed(own, bits);
    return (Blend){(int16_t)first, (int16_t)(to_fixed(own + other, bits) - first),
                   (int32_t)to_fixed(offset, bits), bits};
}

void blend_planes(uint8_t *own, const uint8_t *other, size_t count, Blend blend) {
    for (size_t at = 0; at < count; at++) {
        int32_t sum = (blend.own * own[at] + blend.other * other[at] + blend.offset) >> blend.bits;
        own[at] = (uint8_t)MIN(MAX(sum, 0), 255);
    }
}

// Rounded down, as torchvision's is.
void to_grey(uint8_t *const planes[3], size_t count, uint8_t *restrict grey) {
    const uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    for (size_t at = 0; at < count; at++)
        grey[at] =
            (uint8_t)((uint32_t)(RED * red[at] + GREEN * green[at] + BLUE * blue[at]) / WHOLE);
}

// In 128ths of a level. Each product is rounded down, which the start makes up for.
INLINE uint16_t first_sum(int reach) {
    return (uint16_t)(64 + (reach + 1) / 2);
}

void blur_row(const uint8_t **centre, const uint16_t *weights, int reach, size_t width,
              uint8_t *restrict out) {
    for (size_t at = 0; at < width; at += GROUP) {
        uint16_t sums[GROUP];
        for (int x = 0; x < GROUP; x++)
            sums[x] = first_sum(reach);
        for (int tap = 0; tap <= reach; tap++) {
            const uint8_t *before = centre[-tap] + at, *after = centre[tap] + at;
            uint16_t weight = weights[tap];
            KEEP_LOOP for (int x = 0; x < GROUP; x++) {
                uint16_t pair = (uint16_t)(before[x] + after[x]);
                sums[x] = (uint16_t)(sums[x] + ((uint32_t)pair * weight >> 9));
            }
        }
        for (int x = 0; x < GROUP; x++)
            out[at + (size_t)x] = clamp_to_byte((int16_t)(sums[x] >> 7));
    }
}

#ifdef WITH_AVX2

AVX2 INLINE __m256i interleave_bytes(__m256i first, __m256i second, const int side) {
    return side ? _mm256_unpackhi_epi8(first, second) : _mm256_unpacklo_epi8(first, second);
}

// a * first + b * second for a quarter of the bytes, in the order that `store_quarters` undoes.
AVX2 INLINE __m256i weigh_quarter(__m256i first, __m256i second, const int quarter, int16_t a,
                                  int16_t b) {
    __m256i pairs = interleave_bytes(first, second, quarter / 2);
    return weigh_pairs(interleave_bytes(pairs, _mm256_setzero_si256(), quarter % 2), a, b);
}

AVX2 INLINE void store_quarters(uint8_t *out, const __m256i quarters[4]) {
    _mm256_storeu_si256((__m256i *)out,
                        _mm256_packus_epi16(_mm256_packs_epi32(quarters[0], quarters[1]),
                                            _mm256_packs_epi32(quarters[2], quarters[3])));
}

AVX2 void blend_planes_avx2(uint8_t *own, const uint8_t *other, size_t count, Blend blend) {
    __m256i offset = _mm256_set1_epi32(blend.offset), bits = _mm256_set1_epi32(blend.bits);
    for (size_t at = 0; at < count; at += GROUP) {
        __m256i first = load_256(own + at), second = load_256(other + at), quarters[4];
        UNROLLED for (int n = 0; n < 4; n++) {
            __m256i sums = weigh_quarter(first, second, n, blend.own, blend.other);
            quarters[n] = _mm256_srav_epi32(_mm256_add_epi32(sums, offset), bits);
        }
        store_quarters(own + at, quarters);
    }
}

// A float divides these numbers exactly, once they lie halfway between two whole ones.
AVX2 void to_grey_avx2(uint8_t *const planes[3], size_t count, uint8_t *grey) {
    const uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    for (size_t at = 0; at < count; at += GROUP) {
        __m256i r = load_256(red + at), g = load_256(green + at), b = load_256(blue + at);
        __m256i quarters[4];
        UNROLLED for (int n = 0; n < 4; n++) {
            __m256i twice = _mm256_add_epi32(weigh_quarter(r, g, n, 2 * RED, 2 * GREEN),
                                             weigh_quarter(b, _mm256_set1_epi8(1), n, 2 * BLUE, 1));
            __m256 level = _mm256_mul_ps(_mm256_cvtepi32_ps(twice), _mm256_set1_ps(0.5f / WHOLE));
            quarters[n] = _mm256_cvttps_epi32(level);
        }
        store_quarters(grey + at, quarters);
    }
}

AVX2 void blur_row_avx2(const uint8_t **centre, const uint16_t *weights, int reach, size_t width,
                        uint8_t *out) {
    __m256i twice_64 = _mm256_set1_epi8(64);
    for (size_t at = 0; at < width; at += GROUP) {
        __m256i sums[2];
        sums[0] = sums[1] = _mm256_set1_epi16((int16_t)first_sum(reach));
        for (int tap = 0; tap <= reach; tap++) {
            __m256i before = load_256(centre[-tap] + at), after = load_256(centre[tap] + at);
            __m256i weight = _mm256_set1_epi16((int16_t)weights[tap]);
            UNROLLED for (int side = 0; side < 2; side++) {
                __m256i half =
                    _mm256_maddubs_epi16(interleave_bytes(before, after, side), twice_64);
                __m256i product = _mm256_mulhi_epu16(_mm256_add_epi16(half, half), weight);
                sums[side] = _mm256_add_epi16(sums[side], product);
            }
        }
        _mm256_storeu_si256(
            (__m256i *)(out + at),
            _mm256_packus_epi16(_mm256_srli_epi16(sums[0], 7), _mm256_srli_epi16(sums[1], 7)));
    }
}

#endif
