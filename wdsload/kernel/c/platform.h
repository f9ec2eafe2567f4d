// All that depends on the compiler or the CPU.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define UNROLLED _Pragma("GCC unroll 8")
#define KEEP_WIDE(value) __asm__("" : "+r"(value)) // narrowing it would take more instructions
#define KEEP_LOOP _Pragma("GCC unroll 1") // unrolled first, it would not become vector code
#define swap_bytes __builtin_bswap64
#define take_next(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
#else
#include <intrin.h>
#define INLINE static __forceinline
#define UNLIKELY(condition) (condition)
#define UNROLLED
#define KEEP_WIDE(value)
#define restrict __restrict
#define KEEP_LOOP
#define swap_bytes _byteswap_uint64
#define take_next(counter) (int32_t) _InterlockedExchangeAdd((volatile long *)(counter), 1)
#endif

// Not on Windows, where GCC does not align the stack for AVX.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(_WIN32) && !defined(WITHOUT_AVX2)
#include <immintrin.h>
#define WITH_AVX2
#define AVX2 __attribute__((target("avx2,bmi,bmi2")))
#define cpu_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
// The function `name`, or `name_avx2`, which gives the same bytes.
#define CHOOSE(avx2, name) ((avx2) ? name##_avx2 : name)
#else
#define cpu_has_avx2() false
#define CHOOSE(avx2, name) ((void)(avx2), name)
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel is written for little-endian CPUs. wdsload works without it."
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// Vector loops may run this many bytes past the end of the kernel's own rows.
enum { SLACK = 128 };

INLINE int divide_up(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

// On 16 bits, since not every CPU's vectors can do this on 32.
INLINE uint8_t clamp_to_byte(int16_t value) {
    value = MAX(value, 0);
    value = MIN(value, 255);
    return (uint8_t)value;
}

INLINE uint64_t rotate_left(uint64_t value, unsigned count) {
    return value << (count & 63) | value >> (-count & 63);
}

INLINE uint64_t load_64(const uint8_t *bytes) {
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

#ifdef WITH_AVX2
AVX2 INLINE __m256i load_256(const void *bytes) {
    return _mm256_loadu_si256((const __m256i *)bytes);
}

AVX2 INLINE __m256i load_halves(const void *low, const void *high) {
    return _mm256_loadu2_m128i((const __m128i *)high, (const __m128i *)low);
}

AVX2 INLINE void store_halves(void *low, void *high, __m256i value) {
    _mm256_storeu2_m128i((__m128i *)high, (__m128i *)low, value);
}

// first * a + second * b, for each pair (first, second) of 16-bit numbers.
AVX2 INLINE __m256i weigh_pairs(__m256i pairs, int16_t a, int16_t b) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32((int)((uint16_t)a | (uint32_t)b << 16)));
}
#endif
