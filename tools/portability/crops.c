// The kernel without Python: writes the entry points, checksum and some crops of each JPEG file to
// stdout.
#include <stdio.h>

#include "kernel.h"

enum { MAX_FILE = 1 << 24, MAX_SIDE = 300, CROPS = 8, STEP_KINDS = 11, COLUMNS = 12 };

static int draw_below(int limit) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (int)(state >> 8) % limit;
}

static Span draw_span(int length, bool resizes) {
    Span span = {.start = draw_below(length)};
    span.stop = span.start + 1 + draw_below(length - span.start);
    span.size = resizes ? 1 + draw_below(MAX_SIDE) : span.stop - span.start;
    span.low = resizes && draw_below(2) ? -draw_below(9) : 0;
    span.high = MIN(span.size, MAX_SIDE + span.low);
    span.flip = draw_below(2);
    return span;
}

static Steps draw_steps(int count) {
    static double table[CROPS * COLUMNS];
    for (int at = 0; at < count * COLUMNS; at++)
        table[at] = at % COLUMNS ? draw_below(3000) / 997.0 - 0.3 : draw_below(STEP_KINDS);
    return (Steps){table, count, COLUMNS};
}

static bool write_crop(Job *job, int number) {
    static uint8_t out[MAX_SIDE * MAX_SIDE * 3];
    Crop crop = {.filter = BILINEAR + number % 3, .padding = draw_below(4)};
    crop.steps = draw_steps(number / 3);
    crop.down = draw_span(job->header.height, number > 0);
    crop.across = draw_span(job->header.width, number > 0);
    int height = crop.down.high - crop.down.low, width = crop.across.high - crop.across.low;
    crop.out = (Pixels){out, height, width, 3, 3 * width, 3, 1};
    job->crops = &crop;
    Memory memory = {0};
    job->huffman = new_huffman(&memory);
    Outcome outcome = render(job, &memory, cpu_has_avx2());
    release_memory(&memory);
    fwrite(out, 3, (size_t)(crop.out.height * crop.out.width), stdout);
    return outcome == OK || outcome == OK_WITH_ENTRY_POINTS;
}

int main(int count, char **paths) {
    static uint8_t jpeg[MAX_FILE];
    for (int index = 1; index < count; index++) {
        FILE *file = fopen(paths[index], "rb");
        if (!file)
            return 1;
        Job job = {.jpeg = {jpeg, fread(jpeg, 1, MAX_FILE, file)}, .crop_count = 1};
        fclose(file);
        if (read_header(&job.header, job.jpeg) != OK)
            continue;
        Bytes copies[WALKERS]; // enough to go in lockstep
        for (int number = 0; number < WALKERS; number++)
            copies[number] = job.jpeg;
        Memory memory = {0};
        const Bytes *points = find_entry_points(copies, WALKERS, &memory, cpu_has_avx2());
        if (!points)
            return 1;
        for (int number = 0; number < WALKERS && points->size; number++)
            fwrite(points[number].data, 1, points[number].size, stdout);
        uint64_t checksum = checksum_of(job.jpeg, 7, cpu_has_avx2());
        fwrite(&checksum, sizeof checksum, 1, stdout);
        for (int number = 0; number < CROPS; number++) {
            job.entry_points = number < CROPS / 2 ? *points : (Bytes){0};
            if (!write_crop(&job, number))
                return 1;
        }
        release_memory(&memory);
    }
    return 0;
}
