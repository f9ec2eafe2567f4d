// Inflates a zlib stream (RFC 1950 and 1951) of a known size. Python's zlib would take the GIL for
// every mask. A stream that is not exactly right is left for Pillow to explain.
#include "kernel.h"

enum { TABLE_BITS = 9, LONGEST_CODE = 15, LITERALS = 288, DISTANCES = 32, END_OF_DATA = 256 };

typedef struct {
    const uint8_t *data; // followed by SLACK zeros
    size_t bit, end;
} Reader;

typedef struct {
    uint16_t short_codes[1 << TABLE_BITS]; // a symbol times 16, plus its length; 0 if it is longer
    uint16_t counts[LONGEST_CODE + 1], symbols[LITERALS];
} Codes;

// Past the end it stays there, and gives zeros.
INLINE uint64_t peek(const Reader *reader) {
    return load_64(reader->data + MIN(reader->bit, reader->end) / 8) >> reader->bit % 8;
}

INLINE unsigned take_bits(Reader *reader, unsigned count) {
    unsigned bits = (unsigned)peek(reader) & ((1u << count) - 1);
    reader->bit += count;
    return bits;
}

static bool build_codes(Codes *codes, const uint8_t *lengths, int count) {
    memset(codes, 0, sizeof *codes);
    unsigned code = 0, place = 0;
    for (unsigned length = 1; length <= LONGEST_CODE; length++, code *= 2) {
        for (int symbol = 0; symbol < count; symbol++) {
            if (lengths[symbol] != length)
                continue;
            if (code >> length)
                return false;
            unsigned reversed = 0;
            for (unsigned bit = 0; bit < length; bit++)
                reversed |= (code >> bit & 1) << (length - 1 - bit);
            for (unsigned at = reversed; length <= TABLE_BITS && !(at >> TABLE_BITS);
                 at += 1u << length)
                codes->short_codes[at] = (uint16_t)((unsigned)symbol << 4 | length);
            codes->symbols[place++] = (uint16_t)symbol;
            codes->counts[length]++;
            code++;
        }
    }
    return true;
}

// -1 for a code that no symbol has.
INLINE int take_symbol(Reader *reader, const Codes *codes) {
    uint64_t bits = peek(reader);
    int entry = codes->short_codes[bits % (1 << TABLE_BITS)], code = 0, first = 0, place = 0;
    if (entry) {
        reader->bit += (size_t)entry % 16;
        return entry / 16;
    }
    for (size_t length = 1; length <= LONGEST_CODE; length++, bits >>= 1) {
        code = 2 * code + (int)(bits & 1);
        if (code - first < codes->counts[length]) {
            reader->bit += length;
            return codes->symbols[place + code - first];
        }
        place += codes->counts[length];
        first = 2 * (first + codes->counts[length]);
    }
    return -1;
}

static bool read_codes(Reader *reader, bool are_fixed, Codes *literals, Codes *distances) {
    static const uint8_t ORDER[19] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                      11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[LITERALS + DISTANCES] = {0};
    int first = LITERALS, total = LITERALS + DISTANCES, at = 0;
    for (; are_fixed && at < total; at++)
        lengths[at] = at < 144 ? 8 : at < 256 ? 9 : at < 280 ? 7 : at < LITERALS ? 8 : 5;
    if (!are_fixed) {
        first = 257 + (int)take_bits(reader, 5);
        total = first + 1 + (int)take_bits(reader, 5);
        for (unsigned index = 0, count = 4 + take_bits(reader, 4); index < count; index++)
            lengths[ORDER[index]] = (uint8_t)take_bits(reader, 3);
        if (!build_codes(literals, lengths, 19))
            return false;
    }
    while (at < total) {
        int symbol = take_symbol(reader, literals), times = 1;
        if (symbol >= 16)
            times = (symbol == 18 ? 11 : 3) +
                    (int)take_bits(reader, symbol == 18 ? 7 : (unsigned)symbol - 14);
        if (symbol < 0 || (symbol == 16 && at == 0) || at + times > total)
            return false;
        memset(lengths + at,
               symbol < 16    ? symbol
               : symbol == 16 ? lengths[at - 1]
                              : 0,
               (size_t)times);
        at += times;
    }
    return build_codes(literals, lengths, first) &&
           build_codes(distances, lengths + first, total - first);
}

// Lengths and distances have `1 << shift` codes for each count of extra bits.
INLINE size_t take_amount(Reader *reader, unsigned code, unsigned shift) {
    if (code >> shift == 0)
        return code;
    unsigned extra = (code >> shift) - 1;
    return ((code % (1u << shift) + (1u << shift)) << extra) + take_bits(reader, extra);
}

// Gives the new number of bytes in `out`, or SIZE_MAX.
static size_t inflate_block(Reader *reader, bool is_fixed, uint8_t *out, size_t done, size_t size) {
    Codes literals, distances;
    if (!read_codes(reader, is_fixed, &literals, &distances))
        return SIZE_MAX;
    for (int symbol; (symbol = take_symbol(reader, &literals)) != END_OF_DATA;) {
        if (symbol < 0 || symbol > 285 || done == size || reader->bit > reader->end)
            return SIZE_MAX;
        if (symbol < END_OF_DATA) {
            out[done++] = (uint8_t)symbol;
            continue;
        }
        size_t length = symbol == 285 ? 258 : 3 + take_amount(reader, (unsigned)symbol - 257, 2);
        int code = take_symbol(reader, &distances);
        size_t distance =
            code < 0 || code > 29 ? SIZE_MAX : 1 + take_amount(reader, (unsigned)code, 1);
        if (distance > done || length > size - done)
            return SIZE_MAX;
        const uint8_t *from = out + done - distance;
        for (size_t end = done + length, count; done < end; done += count) // a repeat doubles
            memcpy(out + done, from, count = MIN(end - done, (size_t)(out + done - from)));
    }
    return done;
}

static uint32_t adler_of(const uint8_t *data, size_t size) {
    enum { MODULUS = 65521, RUN = 4096 }; // no sum of a run overflows
    uint64_t low = 1, high = 0;
    for (size_t start = 0; start < size; start += RUN) {
        uint16_t count = (uint16_t)MIN(RUN, size - start);
        uint32_t sum = 0, weighted = 0;
        for (uint16_t at = 0; at < count; at++) {
            sum += data[start + at];
            weighted += (uint32_t)data[start + at] * (uint16_t)(count - at);
        }
        high = (high + low * count + weighted) % MODULUS;
        low = (low + sum) % MODULUS;
    }
    return (uint32_t)(high << 16 | low);
}

// `stream` must be followed by SLACK zeros.
bool inflate_exactly(Bytes stream, uint8_t *out, size_t size) {
    Reader reader = {stream.data, 16, 8 * stream.size};
    if ((stream.data[0] & 15) != 8 || stream.data[1] & 32 ||
        (256 * stream.data[0] + stream.data[1]) % 31)
        return false;
    size_t done = 0;
    for (bool is_last = false; !is_last;) {
        is_last = take_bits(&reader, 1);
        unsigned kind = take_bits(&reader, 2);
        if (kind == 0) { // stored
            reader.bit += -reader.bit % 8;
            size_t length = take_bits(&reader, 16);
            if (length + take_bits(&reader, 16) != 0xFFFF || reader.bit + 8 * length > reader.end ||
                length > size - done)
                return false;
            memcpy(out + done, stream.data + reader.bit / 8, length);
            done += length;
            reader.bit += 8 * length;
        } else if (kind == 3 ||
                   (done = inflate_block(&reader, kind == 1, out, done, size)) == SIZE_MAX) {
            return false;
        }
        if (reader.bit > reader.end)
            return false;
    }
    reader.bit += -reader.bit % 8;
    return done == size && reader.bit + 32 <= reader.end &&
           swap_bytes(peek(&reader)) >> 32 == adler_of(out, size);
}
