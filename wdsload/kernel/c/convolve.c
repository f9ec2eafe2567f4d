// The two passes of a resize. Like Pillow's, each rounds to bytes.
#include "kernel.h"

enum { HALF = 1 << (WEIGHT_BITS - 1) };

INLINE void convolve_pixels(const Filter *filter, const int channels, const int taps,
                            const uint8_t *in, uint8_t *restrict out) {
    const int16_t *weights = filter->weights;
    for (int output = 0; output < filter->outputs; output++, weights += taps) {
        const uint8_t *pixel = in + filter->first[output] * channels;
        for (int channel = 0; channel < channels; channel++) {
            int32_t sum = HALF;
            for (int tap = 0; tap < taps; tap++)
                sum += pixel[tap * channels + channel] * weights[tap];
            sum >>= WEIGHT_BITS;
            *out++ = UNLIKELY(sum & ~255) ? clamp_to_byte((int16_t)sum) : (uint8_t)sum;
        }
    }
}

// The commonest cases pass constants, so that their loops unroll.
void convolve_across(const Filter *filter, int channels, const uint8_t *in[2], uint8_t *out[2]) {
    for (int row = 0; row < 2; row++) {
        if (channels != 3)
            convolve_pixels(filter, channels, filter->taps, in[row], out[row]);
        else if (filter->taps == 2)
            convolve_pixels(filter, 3, 2, in[row], out[row]);
        else if (filter->taps == 4)
            convolve_pixels(filter, 3, 4, in[row], out[row]);
        else
            convolve_pixels(filter, 3, filter->taps, in[row], out[row]);
    }
}

void convolve_down(const uint8_t **rows, const int16_t *weights, int taps, int size, uint8_t *out) {
    enum { GROUP = 64 };
    for (int at = 0; at < size; at += GROUP) {
        int32_t sums[GROUP];
        uint8_t bytes[GROUP];
        for (int x = 0; x < GROUP; x++)
            sums[x] = HALF;
        for (int tap = 0; tap < taps; tap++)
            for (int x = 0; x < GROUP; x++)
                sums[x] += (int16_t)rows[tap][at + x] * weights[tap];
        for (int x = 0; x < GROUP; x++)
            bytes[x] = clamp_to_byte((int16_t)(sums[x] >> WEIGHT_BITS));
        memcpy(out + at, bytes, (size_t)MIN(GROUP, size - at));
    }
}

#ifdef WITH_AVX2
AVX2 INLINE __m256i add_two_taps(__m256i sums, __m256i pairs, const int16_t *weights) {
    int32_t both;
    memcpy(&both, weights, sizeof both);
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi32(both)));
}

AVX2 INLINE __m256i round_to_bytes(const __m256i sums[4]) {
    __m256i low = _mm256_packs_epi32(_mm256_srai_epi32(sums[0], WEIGHT_BITS),
                                     _mm256_srai_epi32(sums[1], WEIGHT_BITS));
    __m256i high = _mm256_packs_epi32(_mm256_srai_epi32(sums[2], WEIGHT_BITS),
                                      _mm256_srai_epi32(sums[3], WEIGHT_BITS));
    return _mm256_packus_epi16(low, high);
}

// A shuffle that widens two neighbouring pixels into a pair of 16-bit numbers for each channel.
AVX2 INLINE __m256i pairing(int channels, int pixel) {
    __m256i first = _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3);
    first = _mm256_add_epi32(first, _mm256_set1_epi32(pixel * channels));
    __m256i second = _mm256_slli_epi32(_mm256_add_epi32(first, _mm256_set1_epi32(channels)), 16);
    return _mm256_or_si256(_mm256_or_si256(first, second), _mm256_set1_epi16(INT16_MIN));
}

// The two rows lie in the two halves of each vector.
AVX2 INLINE void convolve_pixels_avx2(const Filter *filter, int channels, const int taps,
                                      const uint8_t *in[2], uint8_t *out[2]) {
    static const int8_t CLOSE_UP[MAX_CHANNELS][16] = {
        {0, 4, 8, 12},
        {0, 1, 4, 5, 8, 9, 12, 13},
        {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14},
        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    __m256i close_up = load_halves(CLOSE_UP[channels - 1], CLOSE_UP[channels - 1]);
    __m256i first_pair = pairing(channels, 0), second_pair = pairing(channels, 2);
    const uint8_t *upper = in[0], *lower = in[1];
    uint8_t *upper_out = out[0], *lower_out = out[1];
    const int16_t *weights = filter->weights;
    const int *first = filter->first, *end = first + filter->outputs;
    for (; first < end; first += 4, weights += 4 * (ptrdiff_t)taps) {
        __m256i sums[4];
        UNROLLED for (int n = 0; n < 4; n++) {
            sums[n] = _mm256_set1_epi32(HALF);
        }
        for (ptrdiff_t tap = 0; tap < taps; tap += 4) {
            UNROLLED for (ptrdiff_t n = 0; n < 4; n++) {
                ptrdiff_t at = (first[n] + tap) * channels;
                const int16_t *own = weights + n * taps + tap;
                __m256i pixels = load_halves(upper + at, lower + at);
                sums[n] = add_two_taps(sums[n], _mm256_shuffle_epi8(pixels, first_pair), own);
                if (taps > 2)
                    sums[n] =
                        add_two_taps(sums[n], _mm256_shuffle_epi8(pixels, second_pair), own + 2);
            }
        }
        store_halves(upper_out, lower_out, _mm256_shuffle_epi8(round_to_bytes(sums), close_up));
        upper_out += 4 * channels;
        lower_out += 4 * channels;
    }
}

AVX2 void convolve_across_avx2(const Filter *filter, int channels, const uint8_t *in[2],
                               uint8_t *out[2]) {
    if (filter->taps == 2)
        convolve_pixels_avx2(filter, channels, 2, in, out);
    else if (filter->taps == 4)
        convolve_pixels_avx2(filter, channels, 4, in, out);
    else
        convolve_pixels_avx2(filter, channels, MAX(filter->taps, 8), in, out);
}

AVX2 INLINE void convolve_rows_avx2(const uint8_t **restrict rows, const int16_t *restrict weights,
                                    const int taps, int size, uint8_t *restrict out) {
    __m256i zero = _mm256_setzero_si256();
    for (int next = 0; next < size; next += 32) {
        int at = MIN(next, size - 32); // `out` is the caller's, and has no slack
        __m256i sums[4];
        UNROLLED for (int n = 0; n < 4; n++) {
            sums[n] = _mm256_set1_epi32(HALF);
        }
        for (int tap = 0; tap < taps; tap += 2) {
            __m256i upper = load_256(rows[tap] + at), lower = load_256(rows[tap + 1] + at);
            __m256i left = _mm256_unpacklo_epi8(upper, lower);
            __m256i right = _mm256_unpackhi_epi8(upper, lower);
            sums[0] = add_two_taps(sums[0], _mm256_unpacklo_epi8(left, zero), weights + tap);
            sums[1] = add_two_taps(sums[1], _mm256_unpackhi_epi8(left, zero), weights + tap);
            sums[2] = add_two_taps(sums[2], _mm256_unpacklo_epi8(right, zero), weights + tap);
            sums[3] = add_two_taps(sums[3], _mm256_unpackhi_epi8(right, zero), weights + tap);
        }
        _mm256_storeu_si256((__m256i *)(out + at), round_to_bytes(sums));
    }
}

// An odd number of taps must be followed by a row with no weight.
AVX2 void convolve_down_avx2(const uint8_t **rows, const int16_t *weights, int taps, int size,
                             uint8_t *out) {
    if (size < 32)
        convolve_down(rows, weights, taps, size, out);
    else if (taps <= 2)
        convolve_rows_avx2(rows, weights, 2, size, out);
    else if (taps <= 4)
        convolve_rows_avx2(rows, weights, 4, size, out);
    else
        convolve_rows_avx2(rows, weights, taps, size, out);
}
#endif
