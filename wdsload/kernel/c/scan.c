// Copies the coded data without its stuffed bytes and markers, so that one load fetches 57 bits.
#include "kernel.h"

enum { FIRST_RESTART = 0xD0, END_OF_IMAGE = 0xD9 };
enum { PADDING = CHUNK_BLOCKS * MAX_BLOCK_BYTES + SLACK };

// Copies up to the next FF, and gives the number of bytes before it.
static size_t copy_plain_bytes(const uint8_t *in, size_t size, uint8_t *out) {
    const uint8_t *found = memchr(in, 0xFF, size);
    size_t count = found ? (size_t)(found - in) : size;
    memcpy(out, in, count);
    return count;
}

#ifdef WITH_AVX2
AVX2 static size_t copy_plain_bytes_avx2(const uint8_t *in, size_t size, uint8_t *out) {
    size_t at = 0;
    for (; at + 32 <= size; at += 32) {
        __m256i bytes = load_256(in + at);
        _mm256_storeu_si256((__m256i *)(out + at), bytes);
        int found = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
        if (found)
            return at + _tzcnt_u32((unsigned)found);
    }
    return at + copy_plain_bytes(in + at, size - at, out + at);
}
#endif

// False unless the markers are in order, up to the end of the image or to `bytes_needed`.
static bool unstuff(Scan *scan, size_t segments, size_t bytes_needed) {
    const uint8_t *in = scan->header->scan.data, *end = in + scan->header->scan.size;
    uint8_t *out = scan->bytes;
    size_t size = 0, segment = 0;
    while (size <= bytes_needed && segment < segments) {
        size_t count = CHOOSE(scan->avx2, copy_plain_bytes)(in, (size_t)(end - in), out + size);
        in += count;
        size += count;
        if (end - in < 2)
            return false;
        if (in[1] == 0) {
            out[size++] = 0xFF;
        } else if (in[1] == 0xFF && end - in > 2 && in[2] != 0) { // a fill byte before a marker
            in++;
            continue;
        } else if (in[1] == (segment + 1 < segments ? FIRST_RESTART + segment % 8 : END_OF_IMAGE)) {
            scan->segment_ends[segment++] = 8 * size;
        } else {
            return false;
        }
        in += 2;
    }
    while (segment < segments)
        scan->segment_ends[segment++] = 8 * size;
    memset(out + size, 0, PADDING);
    scan->size = size;
    return true;
}

Outcome open_scan(Scan *scan, size_t bytes_needed, Memory *memory) {
    const Header *header = scan->header;
    size_t segments = (size_t)divide_up(header->mcus, header->segment_mcus);
    if (segments > header->scan.size / 2 || header->scan.size > SIZE_MAX / 16)
        return IRREGULAR_SCAN;
    if (!(scan->segment_ends = allocate(memory, segments, sizeof(size_t))) ||
        !(scan->bytes = allocate(memory, header->scan.size + PADDING, 1)))
        return NO_MEMORY;
    if (!unstuff(scan, segments, bytes_needed))
        return IRREGULAR_SCAN;
    return build_huffman(scan->huffman, header) ? OK : IRREGULAR_HEADER;
}

int mcus_left_in_segment(const Scan *scan, const Cursor *cursor) {
    const Header *header = scan->header;
    int left = header->segment_mcus - cursor->mcu % header->segment_mcus;
    return MIN(left, header->mcus - cursor->mcu);
}

// Notes that `mcus` of one segment have been read. False if they overran it, or if they were its
// last and left some of it unread.
bool count_mcus(const Scan *scan, Cursor *cursor, int mcus) {
    size_t end = scan->segment_ends[cursor->mcu / scan->header->segment_mcus];
    bool is_finished = mcus == mcus_left_in_segment(scan, cursor);
    if (cursor->bit > end || (is_finished && end - cursor->bit >= 8))
        return false;
    cursor->mcu += mcus;
    if (is_finished)
        *cursor = (Cursor){.bit = end, .mcu = cursor->mcu};
    return true;
}
