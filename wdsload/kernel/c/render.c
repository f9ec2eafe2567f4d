// Does one job: finds the MCUs under its crops, and passes them through the steps a band at a time.
#include "kernel.h"

enum { BAND_BYTES = 64 * 1024 }; // a band should stay in the CPU's cache

typedef struct {
    const Header *header;
    Cropper *cropper;
    Box mcus; // what must be decoded
    int band_rows;
    Scan scan;
    Cursor *starts; // of each row of `mcus`
    Plane planes[MAX_COMPONENTS];
    uint16_t *spare[MAX_COMPONENTS];
    BlockDecoder *blocks;
    Memory *memory;
} Decoding;

// Upsampling blends in the neighbours of the box's pixels.
static Box mcus_under(const Header *header, Box box) {
    int across = header->mcu_width > 8, down = header->mcu_height > 8;
    return (Box){MAX(box.top - down, 0) / header->mcu_height,
                 MAX(box.left - across, 0) / header->mcu_width,
                 divide_up(MIN(box.bottom + down, header->height), header->mcu_height),
                 divide_up(MIN(box.right + across, header->width), header->mcu_width)};
}

// Without entry points the scan is followed to its end, so that a damaged file fails for any crop.
static Outcome find_starts(Decoding *decoding, const Bytes *points) {
    const Header *header = decoding->header;
    Box mcus = decoding->mcus;
    size_t needed = SIZE_MAX;
    if (points)
        needed = bytes_to_reach(*points, (mcus.bottom - 1) * header->mcus_across + mcus.right);
    Outcome outcome = open_scan(&decoding->scan, needed, decoding->memory);
    if (outcome != OK)
        return outcome;
    if (!(decoding->starts =
              allocate(decoding->memory, (size_t)(mcus.bottom - mcus.top), sizeof(Cursor))))
        return NO_MEMORY;
    Cursor cursor = {0};
    for (int row = mcus.top; row < mcus.bottom; row++) {
        int mcu = row * header->mcus_across + mcus.left;
        if (points) {
            Cursor point = entry_point_before(*points, mcu);
            cursor = point.mcu > cursor.mcu ? point : cursor;
        }
        if (!seek_to(&decoding->scan, &cursor, mcu))
            return IRREGULAR_SCAN;
        decoding->starts[row - mcus.top] = cursor;
    }
    bool is_sound = points || seek_to(&decoding->scan, &cursor, header->mcus);
    return is_sound ? OK : IRREGULAR_SCAN;
}

static bool allocate_planes(Decoding *decoding) {
    const Header *header = decoding->header;
    int columns = decoding->mcus.right - decoding->mcus.left;
    int row_bytes = columns * header->mcu_width * header->mcu_height * MAX_COMPONENTS;
    decoding->band_rows = LANES * MAX(1, BAND_BYTES / LANES / row_bytes);
    size_t spare_size = 2 * sizeof(uint16_t) * (size_t)(columns * header->mcu_width + SLACK);
    for (int number = 0; number < MAX_COMPONENTS; number++) {
        if (!(decoding->spare[number] = allocate(decoding->memory, spare_size, 1)))
            return false;
        if (number >= header->components) { // grey is a colour with neutral chroma
            memset(decoding->spare[number], 128, spare_size);
            continue;
        }
        const Component *component = &header->component[number];
        Plane *plane = &decoding->planes[number];
        plane->wider = header->mcu_width / 8 / component->across;
        plane->taller = header->mcu_height / 8 / component->down;
        plane->width = divide_up(header->width, plane->wider);
        plane->height = divide_up(header->height, plane->taller);
        plane->left = 8 * component->across * decoding->mcus.left;
        plane->stride = (size_t)(8 * component->across * columns + 8); // the IDCT's extra block
        plane->rows = 8 * component->down * (decoding->band_rows + 1); // and the band before's last
        if (!(plane->samples =
                  allocate(decoding->memory, (size_t)plane->rows * plane->stride + SLACK, 1)))
            return false;
    }
    decoding->blocks =
        new_block_decoder(&decoding->scan, decoding->planes, columns, decoding->memory);
    return decoding->blocks != NULL;
}

static void convert_row(const Decoding *decoding, int y) {
    Box box = decoding->cropper->box;
    const uint8_t *rows[MAX_COMPONENTS];
    for (int number = 0; number < MAX_COMPONENTS; number++) {
        const Plane *plane = &decoding->planes[number];
        uint16_t *spare = decoding->spare[number];
        if (number >= decoding->header->components)
            rows[number] = (uint8_t *)spare;
        else if (plane->wider == 1 && plane->taller == 1)
            rows[number] = plane_row(plane, y) + (box.left - plane->left);
        else

            rows[number] =
                CHOOSE(decoding->scan.avx2, upsample)(plane, y, box.left, box.right, spare);
    }
    uint8_t *rgb = ring_row(&decoding->cropper->source, y);
    CHOOSE(decoding->scan.avx2, to_rgb)(rows[0], rows[1], rows[2], box.right - box.left, rgb);
    row_is_filled(decoding->cropper, y);
}

static Outcome decode_bands(const Decoding *decoding) {
    Box box = decoding->cropper->box, mcus = decoding->mcus;
    int y = box.top;
    for (int top = mcus.top; top < mcus.bottom; top += decoding->band_rows) {
        int bottom = MIN(top + decoding->band_rows, mcus.bottom);
        if (!decode_rows(decoding->blocks, decoding->starts + (top - mcus.top), bottom - top))
            return IRREGULAR_SCAN;
        // A band's last row of pixels may be blended with the next band's first.
        int ready = bottom < mcus.bottom ? bottom * decoding->header->mcu_height - 1 : box.bottom;
        for (; y < ready; y++)
            convert_row(decoding, y);
    }
    return OK;
}

static Outcome crop_jpeg(const Job *job, Cropper *cropper, Memory *memory) {
    Decoding decoding = {.header = &job->header, .cropper = cropper, .memory = memory};
    decoding.scan = (Scan){.header = &job->header, .huffman = job->huffman, .avx2 = cropper->avx2};
    decoding.mcus = mcus_under(&job->header, cropper->box);
    bool has_points = entry_points_fit(job->entry_points, &job->header);
    Outcome outcome = find_starts(&decoding, has_points ? &job->entry_points : NULL);
    if (outcome == OK)
        outcome = allocate_planes(&decoding) ? decode_bands(&decoding) : NO_MEMORY;
    return outcome == OK && has_points ? OK_WITH_ENTRY_POINTS : outcome;
}

static Outcome crop_pixels(const Pixels *pixels, Cropper *cropper) {
    Box box = cropper->box;
    for (int y = box.top; y < box.bottom; y++) {
        const uint8_t *in = pixels->data + y * pixels->row_stride + box.left * pixels->pixel_stride;
        uint8_t *out = ring_row(&cropper->source, y);
        if (has_packed_rows(pixels))
            memcpy(out, in, (size_t)((box.right - box.left) * pixels->channels));
        else
            for (int x = 0; x < box.right - box.left; x++)
                for (int channel = 0; channel < pixels->channels; channel++)
                    *out++ = in[x * pixels->pixel_stride + channel * pixels->channel_stride];
        row_is_filled(cropper, y);
    }
    return OK_FROM_PIXELS;
}

static Outcome make_crops(const Job *job, Memory *memory, bool avx2) {
    Crop *parts = allocate(memory, (size_t)job->crop_count, sizeof(Crop));
    Picking *pickings = allocate(memory, (size_t)job->crop_count, sizeof(Picking));
    if (!parts || !pickings)
        return NO_MEMORY;
    for (int number = 0; number < job->crop_count; number++) {
        const Crop *crop = &job->crops[number];
        parts[number] = *crop;
        if (needs_picking(crop) && !plan_picking(&pickings[number], crop, &parts[number], memory))
            return NO_MEMORY;
    }
    Cropper cropper;
    if (!open_cropper(&cropper, parts, job->crop_count, memory, avx2))
        return NO_MEMORY;
    Outcome outcome =
        job->jpeg.data ? crop_jpeg(job, &cropper, memory) : crop_pixels(&job->pixels, &cropper);
    for (int number = 0; number < job->crop_count && outcome <= OK_FROM_PIXELS; number++)
        if (needs_picking(&job->crops[number]))
            pick_pixels(&pickings[number], &job->crops[number], &parts[number].out);
    return outcome;
}

Outcome render(const Job *job, Memory *memory, bool avx2) {
    Memory before = *memory;
    Outcome outcome = make_crops(job, memory, avx2);
    release_since(memory, before);
    for (int number = 0; number < job->crop_count && outcome <= OK_FROM_PIXELS; number++) {
        const Crop *crop = &job->crops[number];
        if (crop->steps.count && !run_steps(&crop->out, crop->steps, memory, avx2))
            outcome = NO_MEMORY;
        release_since(memory, before);
    }
    return outcome;
}
