// The kernel without Python: writes the entry points and some crops of each JPEG file to stdout.
#include <stdio.h>

#include "kernel.h"

enum { MAX_FILE = 1 << 24, MAX_SIDE = 300, CROPS = 4 };

static int draw_below(int limit) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (int)(state >> 8) % limit;
}

static Span draw_span(int length, bool resizes) {
    Span span = {.start = draw_below(length)};
    span.stop = span.start + 1 + draw_below(length - span.start);
    span.size = resizes ? 1 + draw_below(MAX_SIDE) : span.stop - span.start;
    span.high = MIN(span.size, MAX_SIDE);
    span.flip = draw_below(2);
    return span;
}

static bool write_crop(Job *job, int number) {
    static uint8_t out[MAX_SIDE * MAX_SIDE * 3];
    Crop crop = {.filter = number % 2};
    crop.down = draw_span(job->header.height, number > 0);
    crop.across = draw_span(job->header.width, number > 0);
    crop.out = (Pixels){out, crop.down.high, crop.across.high, 3, 3 * crop.across.high, 3, 1};
    job->crops = &crop;
    Memory memory = {0};
    Outcome outcome = render(job, &memory, cpu_has_avx2());
    fwrite(out, 3, (size_t)(crop.out.height * crop.out.width), stdout);
    return outcome == OK || outcome == OK_WITH_ENTRY_POINTS;
}

int main(int count, char **paths) {
    static uint8_t jpeg[MAX_FILE], points[MAX_FILE];
    for (int index = 1; index < count; index++) {
        FILE *file = fopen(paths[index], "rb");
        if (!file)
            return 1;
        Job job = {.jpeg = {jpeg, fread(jpeg, 1, MAX_FILE, file)}, .crop_count = 1};
        fclose(file);
        if (read_header(&job.header, job.jpeg) != OK)
            continue;
        size_t size = find_entry_points(job.jpeg, points, cpu_has_avx2());
        fwrite(points, 1, size, stdout);
        for (int number = 0; number < CROPS; number++) {
            job.entry_points = (Bytes){points, number < CROPS / 2 ? size : 0};
            if (!write_crop(&job, number))
                return 1;
        }
    }
    return 0;
}
