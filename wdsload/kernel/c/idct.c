// The accurate integer inverse DCT, with libjpeg's constants and rounding, and so its samples.
// No sum can overflow 32 bits, whatever the coefficients are.
#include "kernel.h"

enum { FIRST_SHIFT = 11, SECOND_SHIFT = 18 };

// What inputs 0 and 4 (times plus or minus ONE), 2 and 6, and 1, 3, 5 and 7 add to output n.
// Output 7 - n has the same even part, and the opposite odd part.
enum { ONE = 8192 };
static const int16_t EVEN[2][2] = {{10703, 4433}, {4433, -10704}};
static const int16_t ODD[4][4] = {{11363, 9633, 6437, 2260},
                                  {9633, -2259, -11362, -6436},
                                  {6437, -11362, 2261, 9633},
                                  {2260, -6436, 9633, -11363}};

INLINE void transform_columns(const int16_t *restrict in, int16_t *restrict out, const int shift) {
    for (int x = 0; x < 8; x++) {
        int32_t even[4];
        UNROLLED for (int n = 0; n < 2; n++) {
            int32_t outer =
                in[8 * 0 + x] * ONE + in[8 * 4 + x] * (n ? -ONE : ONE) + (1 << (shift - 1));
            int32_t inner = in[8 * 2 + x] * EVEN[n][0] + in[8 * 6 + x] * EVEN[n][1];
            even[n] = outer + inner;
            even[3 - n] = outer - inner;
        }
        UNROLLED for (int n = 0; n < 4; n++) {
            int32_t odd = in[8 * 1 + x] * ODD[n][0] + in[8 * 3 + x] * ODD[n][1] +
                          in[8 * 5 + x] * ODD[n][2] + in[8 * 7 + x] * ODD[n][3];
            out[8 * n + x] = (int16_t)((even[n] + odd) >> shift);
            out[8 * (7 - n) + x] = (int16_t)((even[n] - odd) >> shift);
        }
    }
}

// Interleaving the first half of a block with its second half, three times over, transposes it.
INLINE void interleave_halves(const int16_t *restrict in, int16_t *restrict out) {
    for (int n = 0; n < 32; n++) {
        out[2 * n] = in[n];
        out[2 * n + 1] = in[32 + n];
    }
}

INLINE void transform_and_transpose(int16_t *block, const int shift) {
    int16_t other[64];
    transform_columns(block, other, shift);
    interleave_halves(other, block);
    interleave_halves(block, other);
    interleave_halves(other, block);
}

void idct(int16_t *blocks, int count, const int16_t *quantizers, uint8_t *out, size_t stride) {
    for (; count > 0; count--, blocks += 64, out += 8) {
        int16_t block[64];
        uint8_t samples[64];
        for (int n = 0; n < 64; n++)
            block[n] = (int16_t)(blocks[n] * quantizers[n]);
        memset(blocks, 0, sizeof block);
        transform_and_transpose(block, FIRST_SHIFT);
        transform_and_transpose(block, SECOND_SHIFT);
        for (int n = 0; n < 64; n++)
            samples[n] = clamp_to_byte((int16_t)(block[n] + 128));
        for (size_t y = 0; y < 8; y++)
            memcpy(out + y * stride, samples + 8 * y, 8);
    }
}

#ifdef WITH_AVX2
// Each vector holds a row of one block in its low half, and of the next block in its high half.

AVX2 INLINE __m256i interleave(__m256i a, __m256i b, const int side) {
    return side ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
}

AVX2 INLINE void transform_columns_avx2(__m256i rows[8], const int shift) {
    __m256i out[2][8];
    UNROLLED for (int side = 0; side < 2; side++) {
        __m256i in04 = interleave(rows[0], rows[4], side),
                in26 = interleave(rows[2], rows[6], side);
        __m256i in13 = interleave(rows[1], rows[3], side),
                in57 = interleave(rows[5], rows[7], side);
        __m256i even[4];
        UNROLLED for (int n = 0; n < 2; n++) {
            __m256i outer = _mm256_add_epi32(weigh_pairs(in04, ONE, n ? -ONE : ONE),
                                             _mm256_set1_epi32(1 << (shift - 1)));
            __m256i inner = weigh_pairs(in26, EVEN[n][0], EVEN[n][1]);
            even[n] = _mm256_add_epi32(outer, inner);
            even[3 - n] = _mm256_sub_epi32(outer, inner);
        }
        UNROLLED for (int n = 0; n < 4; n++) {
            __m256i odd = _mm256_add_epi32(weigh_pairs(in13, ODD[n][0], ODD[n][1]),
                                           weigh_pairs(in57, ODD[n][2], ODD[n][3]));
            out[side][n] = _mm256_add_epi32(even[n], odd);
            out[side][7 - n] = _mm256_sub_epi32(even[n], odd);
        }
    }
    UNROLLED for (int n = 0; n < 8; n++) {
        __m256i left = _mm256_srai_epi32(out[0][n], shift);
        if (shift ==
            FIRST_SHIFT) // wraps like the portable code, and leaves the order 0 4 1 5 2 6 3 7
            rows[n] =
                _mm256_blend_epi16(left, _mm256_slli_epi32(out[1][n], 16 - FIRST_SHIFT), 0xAA);
        else
            rows[n] = _mm256_packs_epi32(left, _mm256_srai_epi32(out[1][n], shift));
    }
}

// Also undoes the order that the first pass leaves.
AVX2 INLINE void transpose_avx2(__m256i rows[8]) {
    UNROLLED for (int round = 0; round < 3; round++) {
        __m256i mixed[8];
        UNROLLED for (int n = 0; n < 8; n++) {
            mixed[n] = interleave(rows[n / 2], rows[n / 2 + 4], n % 2);
        }
        UNROLLED for (int n = 0; n < 8; n++) {
            rows[round < 2 ? n : n / 2 + n % 2 * 4] = mixed[n];
        }
    }
}

// As bytes, the block takes half as many vectors.
AVX2 INLINE void store_transposed(const __m256i columns[8], uint8_t *out, size_t stride) {
    __m256i bytes[4], mixed[4];
    UNROLLED for (int n = 0; n < 4; n++) {
        __m256i centred = _mm256_packs_epi16(columns[2 * n], columns[2 * n + 1]);
        bytes[n] = _mm256_xor_si256(centred, _mm256_set1_epi8(-128));
    }
    UNROLLED for (int round = 0; round < 3; round++) {
        UNROLLED for (int n = 0; n < 2; n++) {
            mixed[2 * n] = _mm256_unpacklo_epi8(bytes[n], bytes[n + 2]);
            mixed[2 * n + 1] = _mm256_unpackhi_epi8(bytes[n], bytes[n + 2]);
        }
        UNROLLED for (int n = 0; n < 4; n++) {
            bytes[n] = mixed[n];
        }
    }
    UNROLLED for (size_t n = 0; n < 4; n++) {
        uint8_t *row = out + 2 * n * stride;
        store_halves(row, row + stride, _mm256_permute4x64_epi64(bytes[n], 0xD8));
    }
}

AVX2 void idct_avx2(int16_t *blocks, int count, const int16_t *quantizers, uint8_t *out,
                    size_t stride) {
    for (; count > 0; count -= 2, blocks += 128, out += 16) {
        __m256i rows[8];
        UNROLLED for (int y = 0; y < 8; y++) {
            __m128i factors = _mm_loadu_si128((const __m128i *)(quantizers + 8 * y));
            rows[y] = _mm256_mullo_epi16(load_halves(blocks + 8 * y, blocks + 64 + 8 * y),
                                         _mm256_broadcastsi128_si256(factors));
        }
        UNROLLED for (int n = 0; n < 8; n++) {
            if (n < 4 || count > 1)
                _mm256_storeu_si256((__m256i *)blocks + n, _mm256_setzero_si256());
        }
        transform_columns_avx2(rows, FIRST_SHIFT);
        transpose_avx2(rows);
        transform_columns_avx2(rows, SECOND_SHIFT);
        store_transposed(rows, out, stride);
    }
}
#endif
