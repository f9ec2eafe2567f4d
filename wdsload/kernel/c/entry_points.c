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

// One JPEG whose points are being found.
typedef struct {
    size_t index;
    Header header;
    Scan scan;
    Memory memory; // for the scan
    int spacing;
    uint8_t *out; // NULL when no JPEG is left
} Search;

typedef struct {
    const Bytes *jpegs;
    Bytes *points;
    size_t count, started;
    Memory *memory;
    bool is_out_of_memory;
    Search searches[WALKERS];
    Walker walkers[WALKERS];
} Finder;

// The MCU of the next point after the cursor, or the end of the scan.
static int next_stop(const Search *search, const Cursor *cursor) {
    return MIN((cursor->mcu / search->spacing + 1) * search->spacing, search->header.mcus);
}

// Stores a point if the cursor is at one. False if it cannot be stored.
static bool note_cursor(const Search *search, const Cursor *cursor) {
    return cursor->mcu % search->spacing || cursor->mcu == search->header.mcus ||
           store_point(search->out, (size_t)(cursor->mcu / search->spacing), cursor);
}

static Outcome open_search(Search *search, Bytes jpeg, Memory *memory) {
    Header *header = &search->header;
    size_t room = jpeg.size / 1000 * BYTES_PER_THOUSAND;
    if (room < PREFIX + WORD || read_header(header, jpeg) != OK || header->mcus <= LEAST_SPACING)
        return NOT_JPEG;
    int most_points = (int)MIN((room - PREFIX) / WORD, (size_t)header->mcus);
    search->spacing = MAX(LEAST_SPACING, divide_up(header->mcus, most_points + 1));
    Outcome outcome = open_scan(&search->scan, SIZE_MAX, &search->memory);
    if (outcome == OK &&
        !(search->out = allocate(memory, size_of_points(header, search->spacing), 1)))
        return NO_MEMORY;
    return outcome;
}

// Gives a walker the next JPEG that may have points. False if there is none.
static bool start_search(Finder *finder, int number) {
    Search *search = &finder->searches[number];
    Walker *walker = &finder->walkers[number];
    search->out = NULL;
    while (!search->out && finder->started < finder->count) {
        release_memory(&search->memory);
        search->index = finder->started++;
        if (open_search(search, finder->jpegs[search->index], finder->memory) == NO_MEMORY)
            finder->is_out_of_memory = true;
    }
    if (!search->out)
        return false;
    start_walker(walker, &search->scan);
    aim_walker(walker, next_stop(search, &walker->cursor));
    return true;
}

static void finish_search(Finder *finder, const Search *search) {
    Bytes points = {search->out, size_of_points(&search->header, search->spacing)};
    store_word(search->out, 1, (uint64_t)search->spacing << 8 | VERSION);
    store_word(search->out, 0, hash_of(points, finder->jpegs[search->index]));
    finder->points[search->index] = points;
}

// For as long as every walker has a JPEG.
static void search_together(Finder *finder) {
    bool are_busy = true;
    for (int number = 0; number < WALKERS; number++)
        are_busy = start_search(finder, number);
    while (are_busy) {
        int number = run_walkers(finder->walkers);
        Search *search = &finder->searches[number];
        Walker *walker = &finder->walkers[number];
        bool is_sound = finish_walk(walker) && note_cursor(search, &walker->cursor);
        if (is_sound && walker->cursor.mcu < search->header.mcus) {
            aim_walker(walker, next_stop(search, &walker->cursor));
            continue;
        }
        if (is_sound)
            finish_search(finder, search);
        are_busy = start_search(finder, number);
    }
}

static void search_alone(Finder *finder, const Search *search, Cursor cursor) {
    while (cursor.mcu < search->header.mcus)
        if (!walk_to(&search->scan, &cursor, next_stop(search, &cursor)) ||
            !note_cursor(search, &cursor))
            return;
    finish_search(finder, search);
}

// The points of each JPEG, which may be empty. NULL if memory ran out.
Bytes *find_entry_points(const Bytes *jpegs, size_t count, Memory *memory, bool avx2) {
    Finder *finder = allocate(memory, 1, sizeof(Finder));
    Bytes *points = allocate(memory, count, sizeof(Bytes));
    if (!finder || !points)
        return NULL;
    memset(points, 0, count * sizeof(Bytes));
    memset(finder, 0, sizeof(Finder));
    finder->jpegs = jpegs;
    finder->points = points;
    finder->count = count;
    finder->memory = memory;
    for (Search *search = finder->searches; search < finder->searches + WALKERS; search++) {
        search->scan =
            (Scan){.header = &search->header, .huffman = new_huffman(memory), .avx2 = avx2};
        if (!search->scan.huffman)
            return NULL;
    }
    search_together(finder);
    for (int number = 0; number < WALKERS; number++) {
        Search *search = &finder->searches[number];
        if (search->out)
            search_alone(finder, search, finder->walkers[number].cursor);
        release_memory(&search->memory);
    }
    return finder->is_out_of_memory ? NULL : points;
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
