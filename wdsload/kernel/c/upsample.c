// Brings a component to full size as libjpeg does. A sample that covers two pixels is blended 3 to
// 1 with its nearest neighbour, with roundings that alternate. At other ratios it is repeated.
#include "kernel.h"

// Samples `first:last` of the row, blended with the row above or below: 4 times their value.
INLINE void blend_down(const Plane *plane, int y, int first, int last, uint16_t *restrict sums) {
    int row = y / plane->taller, other = row;
    if (plane->taller == 2)
        other = y % 2 ? MIN(row + 1, plane->height - 1) : MAX(row - 1, 0);
    const uint8_t *near = plane_row(plane, row) + (first - plane->left);
    const uint8_t *far = plane_row(plane, other) + (first - plane->left);
    for (int x = 0; x < last - first; x++)
        sums[x] = (uint16_t)(3 * near[x] + far[x]);
}

// Two pixels for each of `count` sums, which have a neighbour on both sides.
INLINE void blend_across(const uint16_t *sums, int count, int taller, uint16_t *restrict pairs) {
    uint16_t round_left = taller == 2 ? 8 : 4, round_right = taller == 2 ? 7 : 8;
    for (int x = 0; x < count; x++) {
        uint16_t left = (uint16_t)(3 * sums[x] + sums[x - 1] + round_left) >> 4;
        uint16_t right = (uint16_t)(3 * sums[x] + sums[x + 1] + round_right) >> 4;
        pairs[x] = (uint16_t)(left | right << 8);
    }
}

INLINE const uint8_t *upsample_inline(const Plane *plane, int y, int left, int right,
                                      uint16_t *spare) {
    int count = right - left;
    uint16_t *sums = spare + count + SLACK / 2;
    uint8_t *out = (uint8_t *)spare;
    if (plane->wider == 2 && plane->taller <= 2 && plane->width > 2) {
        int first = left / 2, last = divide_up(right, 2);
        // Only the neighbours that count were decoded. The image's edge is its own neighbour.
        int before = left % 2 == 0 && first > 0, after = right % 2 == 0 && last < plane->width;
        blend_down(plane, y, first - before, last + after, sums - before);
        sums[-1] = sums[-before];
        sums[last - first] = sums[last - first - 1 + after];
        blend_across(sums, last - first, plane->taller, spare);
        return out + left % 2;
    }
    if (plane->wider == 1 && plane->taller == 2) {
        blend_down(plane, y, left, right, sums);
        for (int x = 0; x < count; x++)
            out[x] = (uint8_t)((sums[x] + 1 + y % 2) >> 2);
        return out;
    }
    const uint8_t *row = plane_row(plane, y / plane->taller);
    for (int x = 0; x < count; x++)
        out[x] = row[(left + x) / plane->wider - plane->left];
    return out;
}

const uint8_t *upsample(const Plane *plane, int y, int left, int right, uint16_t *spare) {
    return upsample_inline(plane, y, left, right, spare);
}

#ifdef WITH_AVX2
AVX2 const uint8_t *upsample_avx2(const Plane *plane, int y, int left, int right, uint16_t *spare) {
    return upsample_inline(plane, y, left, right, spare);
}
#endif
