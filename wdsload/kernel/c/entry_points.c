// Writes and reads entry points. Version 1 is made of little-endian 64-bit words:
//
//   word 0    a hash of the JPEG and of the words below
//   word 1    the version in its low byte; above that, the number of MCUs from point to point
//   word 1+n  the cursor at MCU n * spacing. Its low 31 bits are the position in the unstuffed
//             scan, in bits; then come three DC coefficients plus 1024, of 11 bits each
//
// Points are only written for a scan that is sound from end to end, so the parts that a crop leaves
// out need no check. The caller vouches that they are this JPEG's: the hash is not compared here.
// Other points give wrong pixels or an error, but never an access out of bounds.
#include "kernel.h"

enum { VERSION = 1, WORD = 8, PREFIX = 2 * WORD };
enum { POSITION_BITS = 31, DC_BITS = 11, DC_OFFSET = 1024 };
enum { LEAST_SPACING = 8, BYTES_PER_THOUSAND = 19 };

// Each step can be undone, so a change to any one word always changes the hash.
INLINE uint64_t mix(uint64_t hash, uint64_t word) {
    return rotate_left((hash ^ word) * UINT64_C(0x9E3779B97F4A7C15), 29);
}

static uint64_t hash_bytes(uint64_t hash, const uint8_t *data, size_t size) {
    uint64_t a = 1, b = 2, c = 3, d = 4;
    size_t at = 0;
    for (; at + 4 * WORD <= size; at += 4 * WORD) {
        a = mix(a, load_64(data + at));
        b = mix(b, load_64(data + at + WORD));
        c = mix(c, load_64(data + at + 2 * WORD));
        d = mix(d, load_64(data + at + 3 * WORD));
    }
    for (; at < size; at++)
        hash = mix(hash, data[at]);
    return mix(mix(mix(mix(mix(hash, a), b), c), d), size);
}

static uint64_t hash_of(Bytes points, Bytes jpeg) {
    return hash_bytes(hash_bytes(0, jpeg.data, jpeg.size), points.data + WORD, points.size - WORD);
}

static void store_word(uint8_t *points, size_t index, uint64_t word) {
    memcpy(points + index * WORD, &word, WORD);
}

static bool store_point(uint8_t *points, size_t index, const Cursor *cursor) {
    uint64_t word = cursor->bit;
    bool fits = word >> POSITION_BITS == 0;
    for (int number = 0; number < MAX_COMPONENTS; number++) {
        uint64_t dc = (uint16_t)(cursor->dc[number] + DC_OFFSET);
        fits = fits && dc >> DC_BITS == 0;
        word |= dc << (POSITION_BITS + number * DC_BITS);
    }
    store_word(points, 1 + index, word);
    return fits;
}

static size_t size_of_points(const Header *header, int spacing) {
    return PREFIX + WORD * (size_t)((header->mcus - 1) / spacing);
}

static bool store_points(const Scan *scan, int spacing, uint8_t *out) {
    Cursor cursor = {0};
    for (int mcu = spacing; mcu < scan->header->mcus; mcu += spacing)
        if (!walk_to(scan, &cursor, mcu) || !store_point(out, (size_t)(mcu / spacing), &cursor))
            return false;
    return walk_to(scan, &cursor, scan->header->mcus);
}

size_t room_for_entry_points(Bytes jpeg) {
    return jpeg.size / 1000 * BYTES_PER_THOUSAND;
}

// Gives their size: 0 if there are none, and SIZE_MAX if memory ran out.
size_t find_entry_points(Bytes jpeg, uint8_t *out, bool avx2) {
    Header header;
    size_t room = room_for_entry_points(jpeg);
    if (room < PREFIX + WORD || read_header(&header, jpeg) != OK || header.mcus <= LEAST_SPACING)
        return 0;
    int most_points = (int)MIN((room - PREFIX) / WORD, (size_t)header.mcus);
    int spacing = MAX(LEAST_SPACING, divide_up(header.mcus, most_points + 1));

    Memory memory = {0};
    Scan scan = {.header = &header, .huffman = new_huffman(&memory), .avx2 = avx2};
    Outcome outcome = scan.huffman ? open_scan(&scan, SIZE_MAX, &memory) : NO_MEMORY;
    bool is_sound = outcome == OK && store_points(&scan, spacing, out);
    release_memory(&memory);
    if (!is_sound)
        return outcome == NO_MEMORY ? SIZE_MAX : 0;
    Bytes points = {out, size_of_points(&header, spacing)};
    store_word(out, 1, (uint64_t)spacing << 8 | VERSION);
    store_word(out, 0, hash_of(points, jpeg));
    return points.size;
}

static uint64_t spacing_of(Bytes points) {
    return load_64(points.data + WORD) >> 8;
}

// The functions below may only be given points for which this is true.
bool entry_points_fit(Bytes points, const Header *header) {
    if (points.size < PREFIX || points.data[WORD] != VERSION)
        return false;
    uint64_t spacing = spacing_of(points);
    return spacing >= 1 && spacing <= (uint64_t)header->mcus &&
           points.size == size_of_points(header, (int)spacing);
}

Cursor entry_point_before(Bytes points, int mcu) {
    int spacing = (int)spacing_of(points), index = mcu / spacing;
    Cursor cursor = {.mcu = index * spacing};
    if (index == 0)
        return cursor;
    uint64_t word = load_64(points.data + WORD * (size_t)(1 + index));
    cursor.bit = (size_t)(word % (UINT64_C(1) << POSITION_BITS));
    for (int number = 0; number < MAX_COMPONENTS; number++) {
        uint64_t dc = (word >> (POSITION_BITS + number * DC_BITS)) % (1 << DC_BITS);
        cursor.dc[number] = (uint16_t)(dc - DC_OFFSET);
    }
    return cursor;
}

// How much of the unstuffed scan is enough to decode all that comes before `mcu`.
size_t bytes_to_reach(Bytes points, int mcu) {
    int spacing = (int)spacing_of(points), index = divide_up(mcu, spacing);
    if (PREFIX + WORD * (size_t)index > points.size)
        return SIZE_MAX;
    return entry_point_before(points, index * spacing).bit / 8 + 1;
}
