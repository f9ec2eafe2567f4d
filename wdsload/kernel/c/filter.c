// The weights of Pillow's antialiased filters. They are worked out in integers, since floating
// point rounds differently from one CPU and compiler to the next.
#include "kernel.h"

enum { FRACTION_BITS = 16, UNIT = 1 << FRACTION_BITS };

// The filter's height at `distance` from its centre. Both are in UNITs.
INLINE int64_t height_at(int64_t distance, int kind) {
    if (kind == BILINEAR)
        return UNIT - distance;
    int64_t square = distance * distance >> FRACTION_BITS;
    int64_t cube = square * distance >> FRACTION_BITS;
    if (distance < UNIT)
        return (3 * cube - 5 * square) / 2 + UNIT;
    return (5 * square - cube) / 2 - 4 * distance + 2 * UNIT;
}

// Places are measured so that a source pixel is 2 * size wide, and an output pixel 2 * length.
typedef struct {
    int64_t length, size, reach;
    int64_t to_units; // times 2^30
    int kind;
} Grid;

INLINE int64_t height_of_pixel(const Grid *grid, int64_t pixel, int64_t centre) {
    int64_t distance = (2 * pixel + 1) * grid->size - centre;
    return height_at(MAX(distance, -distance) * grid->to_units >> 30, grid->kind);
}

// Rounds the running sum, and not each weight, so that they add up to exactly one.
static void fill_weights(const Grid *grid, int64_t centre, int first, int count, int64_t *sums,
                         int16_t *weights) {
    int64_t total = 0, given = 0;
    for (int tap = 0; tap < count; tap++)
        sums[tap] = total += height_of_pixel(grid, first + tap, centre);
    int64_t share = (INT64_C(1) << (46 + WEIGHT_BITS)) / total;
    for (int tap = 0; tap < count; tap++) {
        int64_t due = (sums[tap] * share + (INT64_C(1) << 45)) >> 46;
        weights[tap] = (int16_t)(due - given);
        given = due;
    }
}

// A quotient that follows a rising numerator, which is far cheaper than dividing each time.
typedef struct {
    int64_t whole, rest;
} Quotient;

INLINE Quotient divide(int64_t numerator, int64_t divisor) {
    int64_t whole = numerator / divisor - (numerator % divisor < 0);
    return (Quotient){whole, numerator - whole * divisor};
}

INLINE void advance(Quotient *quotient, Quotient step, int64_t divisor) {
    bool carries = quotient->rest + step.rest >= divisor;
    quotient->whole += step.whole + carries;
    quotient->rest += step.rest - (carries ? divisor : 0);
}

// False for lack of memory.
bool build_filter(Filter *filter, Span span, int kind, Memory *memory) {
    Grid grid = {.length = span.stop - span.start, .size = span.size};
    grid.kind = grid.length == grid.size ? BILINEAR : kind; // which then has a single tap
    int64_t unit = 2 * MAX(grid.length, grid.size);
    grid.reach = grid.kind == BICUBIC ? 2 * unit : unit;
    grid.to_units = (INT64_C(1) << (30 + FRACTION_BITS)) / unit;

    // The vector code takes two taps or groups of four, and four outputs at a time.
    int taps = (int)MIN((grid.reach + grid.size - 1) / grid.size, grid.length);
    *filter = (Filter){.outputs = span.high - span.low, .start = span.stop, .stop = span.start};
    filter->taps = taps <= 2 ? 2 : 4 * divide_up(taps, 4);
    size_t room = (size_t)filter->outputs + 3;
    size_t row_size = (size_t)filter->taps * sizeof(int16_t);
    int64_t *sums = allocate(memory, (size_t)filter->taps, sizeof(int64_t));
    if (!sums || !(filter->first = allocate(memory, room, sizeof(int))) ||
        !(filter->count = allocate(memory, room, sizeof(int))) ||
        !(filter->weights = allocate(memory, room, row_size)))
        return false;
    memset(filter->first, 0, room * sizeof(int));
    memset(filter->weights, 0, room * row_size);

    int64_t centre = (2 * (int64_t)span.low + 1) * grid.length, pixel = 2 * grid.size;
    Quotient left = divide(centre - grid.reach + grid.size, pixel);
    Quotient right = divide(centre + grid.reach + grid.size - 1, pixel);
    Quotient step = divide(2 * grid.length, pixel);
    for (int number = 0; number < filter->outputs; number++, centre += 2 * grid.length) {
        int output = span.flip ? filter->outputs - 1 - number : number;
        int first = (int)MAX(left.whole, 0), last = (int)MIN(right.whole, grid.length);
        advance(&left, step, pixel);
        advance(&right, step, pixel);
        int16_t *weights = filter->weights + (size_t)output * (size_t)filter->taps;
        fill_weights(&grid, centre, first, last - first, sums, weights);
        filter->first[output] = span.start + first;
        filter->count[output] = last - first;
        filter->start = MIN(filter->start, span.start + first);
        filter->stop = MAX(filter->stop, span.start + last);
    }
    for (int output = 0; output < filter->outputs; output++)
        filter->first[output] -= filter->start;
    return true;
}
