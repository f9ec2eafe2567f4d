// XXH3 with 64 bits, as sidecars and entry points store it, for more than SHORT_MEMBER bytes.
// Python's xxhash gives the same, but takes the GIL for every member.
#include "kernel.h"

enum { STRIPE = 64, STRIPES_IN_BLOCK = 16, BLOCK = STRIPE * STRIPES_IN_BLOCK };

// The algorithm's constants.
static const uint8_t SECRET[192] = {
    0xb8, 0xfe, 0x6c, 0x39, 0x23, 0xa4, 0x4b, 0xbe, 0x7c, 0x01, 0x81, 0x2c, 0xf7, 0x21, 0xad, 0x1c,
    0xde, 0xd4, 0x6d, 0xe9, 0x83, 0x90, 0x97, 0xdb, 0x72, 0x40, 0xa4, 0xa4, 0xb7, 0xb3, 0x67, 0x1f,
    0xcb, 0x79, 0xe6, 0x4e, 0xcc, 0xc0, 0xe5, 0x78, 0x82, 0x5a, 0xd0, 0x7d, 0xcc, 0xff, 0x72, 0x21,
    0xb8, 0x08, 0x46, 0x74, 0xf7, 0x43, 0x24, 0x8e, 0xe0, 0x35, 0x90, 0xe6, 0x81, 0x3a, 0x26, 0x4c,
    0x3c, 0x28, 0x52, 0xbb, 0x91, 0xc3, 0x00, 0xcb, 0x88, 0xd0, 0x65, 0x8b, 0x1b, 0x53, 0x2e, 0xa3,
    0x71, 0x64, 0x48, 0x97, 0xa2, 0x0d, 0xf9, 0x4e, 0x38, 0x19, 0xef, 0x46, 0xa9, 0xde, 0xac, 0xd8,
    0xa8, 0xfa, 0x76, 0x3f, 0xe3, 0x9c, 0x34, 0x3f, 0xf9, 0xdc, 0xbb, 0xc7, 0xc7, 0x0b, 0x4f, 0x1d,
    0x8a, 0x51, 0xe0, 0x4b, 0xcd, 0xb4, 0x59, 0x31, 0xc8, 0x9f, 0x7e, 0xc9, 0xd9, 0x78, 0x73, 0x64,
    0xea, 0xc5, 0xac, 0x83, 0x34, 0xd3, 0xeb, 0xc3, 0xc5, 0x81, 0xa0, 0xff, 0xfa, 0x13, 0x63, 0xeb,
    0x17, 0x0d, 0xdd, 0x51, 0xb7, 0xf0, 0xda, 0x49, 0xd3, 0x16, 0x55, 0x26, 0x29, 0xd4, 0x68, 0x9e,
    0x2b, 0x16, 0xbe, 0x58, 0x7d, 0x47, 0xa1, 0xfc, 0x8f, 0xf8, 0xb8, 0xd1, 0x7a, 0xd0, 0x31, 0xce,
    0x45, 0xcb, 0x3a, 0x8f, 0x95, 0x16, 0x04, 0x28, 0xaf, 0xd7, 0xfb, 0xca, 0xbb, 0x4b, 0x40, 0x7e};
static const uint64_t FIRST_SUMS[8] = {0xC2B2AE3D,         0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F,
                                       0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x85EBCA77,
                                       0x27D4EB2F165667C5, 0x9E3779B1};

static void add_stripes(uint64_t *restrict sums, const uint8_t *data, size_t count,
                        const uint8_t *secret) {
    for (; count > 0; count--, data += STRIPE, secret += 8)
        UNROLLED for (int lane = 0; lane < 8; lane++) {
            uint64_t word = load_64(data + 8 * lane), keyed = word ^ load_64(secret + 8 * lane);
            sums[lane ^ 1] += word;
            sums[lane] += (keyed & UINT32_MAX) * (keyed >> 32);
        }
}

#ifdef WITH_AVX2
AVX2 static void add_stripes_avx2(uint64_t *sums, const uint8_t *data, size_t count,
                                  const uint8_t *secret) {
    __m256i halves[2] = {load_256(sums), load_256(sums + 4)};
    for (; count > 0; count--, data += STRIPE, secret += 8)
        UNROLLED for (int n = 0; n < 2; n++) {
            __m256i words = load_256(data + 32 * n);
            __m256i keyed = _mm256_xor_si256(words, load_256(secret + 32 * n));
            __m256i products = _mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32));
            __m256i swapped = _mm256_shuffle_epi32(words, 0x4E);
            halves[n] = _mm256_add_epi64(halves[n], _mm256_add_epi64(products, swapped));
        }
    memcpy(sums, halves, sizeof halves);
}
#endif

// The two halves of the 128-bit product, folded into one.
static uint64_t folded_product(uint64_t a, uint64_t b) {
    uint64_t a_low = a & UINT32_MAX, b_low = b & UINT32_MAX;
    uint64_t first = (a >> 32) * b_low + (a_low * b_low >> 32);
    uint64_t second = a_low * (b >> 32) + (first & UINT32_MAX);
    return a * b ^ ((a >> 32) * (b >> 32) + (first >> 32) + (second >> 32));
}

static uint64_t avalanche(uint64_t hash) {
    hash = (hash ^ hash >> 37) * UINT64_C(0x165667919E3779F9);
    return hash ^ hash >> 32;
}

static uint64_t mix_16(const uint8_t *data, const uint8_t *key, uint64_t seed) {
    return folded_product(load_64(data) ^ (load_64(key) + seed),
                          load_64(data + 8) ^ (load_64(key + 8) - seed));
}

static uint64_t checksum_of_few(Bytes bytes, uint64_t seed) {
    const uint8_t *data = bytes.data, *last = data + bytes.size - 16;
    uint64_t hash = bytes.size * FIRST_SUMS[1];
    if (bytes.size <= 128) {
        for (size_t n = 0; 32 * n < bytes.size; n++)
            hash += mix_16(data + 16 * n, SECRET + 32 * n, seed) +
                    mix_16(last - 16 * n, SECRET + 32 * n + 16, seed);
        return avalanche(hash);
    }
    for (size_t n = 0; n < 8; n++)
        hash += mix_16(data + 16 * n, SECRET + 16 * n, seed);
    hash = avalanche(hash);
    for (size_t n = 8; n < bytes.size / 16; n++)
        hash += mix_16(data + 16 * n, SECRET + 16 * (n - 8) + 3, seed);
    return avalanche(hash + mix_16(last, SECRET + 119, seed));
}

uint64_t checksum_of(Bytes bytes, uint64_t seed, bool avx2) {
    if (bytes.size <= 240)
        return checksum_of_few(bytes, seed);
    uint64_t sums[8], words[sizeof SECRET / 8];
    memcpy(sums, FIRST_SUMS, sizeof sums);
    for (size_t n = 0; n < sizeof SECRET / 8; n++)
        words[n] = load_64(SECRET + 8 * n) + (n % 2 ? 0 - seed : seed);
    const uint8_t *secret = (const uint8_t *)words, *last_key = secret + sizeof words - STRIPE;
    const uint8_t *data = bytes.data, *end = data + bytes.size;
    for (; end - data > BLOCK; data += BLOCK) {
        CHOOSE(avx2, add_stripes)(sums, data, STRIPES_IN_BLOCK, secret);
        for (int lane = 0; lane < 8; lane++)
            sums[lane] =
                (sums[lane] ^ sums[lane] >> 47 ^ load_64(last_key + 8 * lane)) * FIRST_SUMS[7];
    }
    CHOOSE(avx2, add_stripes)(sums, data, (size_t)(end - data - 1) / STRIPE, secret);
    CHOOSE(avx2, add_stripes)(sums, end - STRIPE, 1, last_key - 7);
    uint64_t hash = bytes.size * FIRST_SUMS[1];
    for (int lane = 0; lane < 8; lane += 2)
        hash += folded_product(sums[lane] ^ load_64(secret + 11 + 8 * lane),
                               sums[lane + 1] ^ load_64(secret + 19 + 8 * lane));
    return avalanche(hash);
}
