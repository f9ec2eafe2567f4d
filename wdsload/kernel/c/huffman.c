// Turns a header's Huffman tables into tables that the next few bits of the scan index.
#include "kernel.h"

// The code `bits` of `length` bits, which stands for `symbol`, and whose next bit is `sign`.
INLINE Code describe_code(const CodeBook *book, unsigned bits, int length, int symbol, int sign) {
    int size = symbol & 15, run = symbol >> 4;
    if (book->is_ac && size == 0 && run != 15)
        run = END_OF_BLOCK;
    unsigned negative = sign ? 0 : (1u << size) - 1;
    return (Code){(uint8_t)(length + size), (uint8_t)run,
                  (uint16_t)(0 - (bits << size) - negative)};
}

static unsigned first_code(const CodeBook *book, int length) {
    return length == 1 ? 0 : (unsigned)book->limit[length - 2] >> (16 - length);
}

static unsigned last_code(const CodeBook *book, int length) { // exclusive
    return (unsigned)book->limit[length - 1] >> (16 - length);
}

static int symbol_of(const CodeBook *book, unsigned bits, int length) {
    return book->symbols[(int)bits + book->offset[length - 1]];
}

Code find_long_code(const CodeBook *book, uint64_t bits) {
    uint16_t start = (uint16_t)(bits >> 48), length = 1;
    for (int shorter = 0; shorter < 16; shorter++)
        length = (uint16_t)(length + (start >= book->limit[shorter]));
    if (length > 16)
        return (Code){0, 0, 0};
    unsigned code = (unsigned)start >> (16 - length);
    int sign = (int)(bits >> (63 - length) & 1);
    return describe_code(book, code, length, symbol_of(book, code, length), sign);
}

static bool read_book(CodeBook *book, const uint8_t *counts, bool is_ac) {
    book->symbols = counts + 16;
    book->is_ac = is_ac;
    int code = 0, symbols = 0;
    for (int length = 1; length <= 16; length++) {
        book->offset[length - 1] = symbols - code;
        code += counts[length - 1];
        symbols += counts[length - 1];
        if (code >= 1 << length) // no code may be all ones
            return false;
        book->limit[length - 1] = (uint16_t)(code << (16 - length));
        code *= 2;
    }
    for (int index = 0; index < symbols && !is_ac; index++)
        if (book->symbols[index] > 15)
            return false;
    return true;
}

// An entry's index takes in the sign, which is the first bit after the code.
static void fill_codes(Code *codes, const CodeBook *book) {
    memset(codes, 0, sizeof(Code) << CODE_BITS);
    for (int length = 1; length < CODE_BITS; length++) {
        size_t copies = (size_t)1 << (CODE_BITS - length - 1);
        for (unsigned at = 2 * first_code(book, length); at < 2 * last_code(book, length); at++) {
            int symbol = symbol_of(book, at / 2, length);
            Code code = describe_code(book, at / 2, length, symbol, at % 2);
            if (code.length > PEEKED_BITS / CODES_PER_PEEK)
                continue;
            for (size_t copy = 0; copy < copies; copy++)
                memcpy(&codes[at * copies + copy], &code, sizeof code);
        }
    }
}

// The table for `width` bits lies at `skips + 2^width`. Each entry is its first code, plus the
// entry of a narrower table for the bits that are left.
static void fill_skips(Skip *skips, int width, const CodeBook *book) {
    Skip *at = skips + (1 << width);
    for (int length = 1; length <= width; length++) {
        for (unsigned bits = first_code(book, length); bits < last_code(book, length); bits++) {
            Code code = describe_code(book, bits, length, symbol_of(book, bits, length), 0);
            bool ends = code.run == END_OF_BLOCK;
            Skip skip =
                (Skip)(((ends ? SKIP_ENDS_BLOCK : code.run) + 1) << SKIP_SHIFT | code.length);
            Skip *end = at + (1 << (width - length));
            if (ends || code.length >= width) {
                while (at < end)
                    *at++ = skip;
                continue;
            }
            size_t rests = (size_t)1 << (width - code.length);
            for (; at < end; at += rests)
                for (size_t rest = 0; rest < rests; rest++)
                    at[rest] = (Skip)(skip + skips[rests + rest]);
        }
    }
    while (at < skips + (2 << width))
        *at++ = width == SKIP_BITS ? NO_SKIP : 0;
}

Huffman *new_huffman(Memory *memory) {
    Huffman *huffman = allocate(memory, 1, sizeof(Huffman));
    if (huffman)
        huffman->built_for.components = 0;
    return huffman;
}

static bool have_same_tables(const Header *one, const Header *other) {
    bool are_same = one->components == other->components;
    for (int table = 0; are_same && table < 2 * one->components; table++) {
        const uint8_t *counts = one->component[table / 2].huffman[table % 2];
        const uint8_t *others = other->component[table / 2].huffman[table % 2];
        size_t symbols = 0;
        for (int length = 0; length < 16; length++)
            symbols += counts[length];
        are_same = !memcmp(counts, others, 16) && !memcmp(counts + 16, others + 16, symbols);
    }
    return are_same;
}

// Most encoders write the same tables into every file.
bool build_huffman(Huffman *huffman, const Header *header) {
    if (have_same_tables(&huffman->built_for, header))
        return true;
    huffman->built_for.components = 0;
    for (int number = 0; number < header->components; number++) {
        for (int kind = DC; kind <= AC; kind++) {
            const uint8_t *counts = header->component[number].huffman[kind];
            if (number && counts == header->component[number - 1].huffman[kind]) {
                huffman->table[number][kind] = huffman->table[number - 1][kind];
                continue;
            }
            int table = huffman->table[number][kind] = 2 * number + kind;
            if (!read_book(&huffman->books[table], counts, kind == AC))
                return false;
            fill_codes(huffman->codes + (table << CODE_BITS), &huffman->books[table]);
            for (int width = 1; width <= SKIP_BITS && kind == AC; width++)
                fill_skips(huffman->skips[number], width, &huffman->books[table]);
        }
    }
    huffman->books[EMPTY_TABLE] = (CodeBook){.symbols = NULL};
    fill_codes(huffman->codes + (EMPTY_TABLE << CODE_BITS), &huffman->books[EMPTY_TABLE]);
    huffman->built_for = *header;
    return true;
}
