// Reads a JPEG's markers up to its scan, and decides whether the kernel takes it.
#include "kernel.h"

enum {
    BASELINE_FRAME = 0xC0,
    EXTENDED_FRAME = 0xC1,
    PROGRESSIVE_FRAME = 0xC2,
    HUFFMAN_TABLES = 0xC4,
    LAST_FRAME = 0xCF,
    START_OF_SCAN = 0xDA,
    QUANTIZER_TABLES = 0xDB,
    RESTART_INTERVAL = 0xDD,
    JFIF = 0xE0,
    ADOBE = 0xEE,
    LAST_APPLICATION = 0xEF,
    COMMENT = 0xFE,
};
enum { SLOTS = 4, LIBJPEG_MAX_LENGTH = 65500 };

// What the markers before the scan have said.
typedef struct {
    Bytes frame;
    const uint8_t *quantizers[SLOTS], *huffman[2][SLOTS];
    int restart_interval;
    bool is_jfif, is_adobe;
    int adobe_transform;
} Markers;

static int read_16(const uint8_t *bytes) {
    return bytes[0] << 8 | bytes[1];
}

static bool note_quantizers(Markers *markers, Bytes body) {
    size_t at = 0;
    while (at < body.size) {
        int is_wide = body.data[at] >> 4, slot = body.data[at] & 15;
        if (is_wide > 1 || slot >= SLOTS)
            return false;
        markers->quantizers[slot] = body.data + at;
        at += is_wide ? 129 : 65;
    }
    return at == body.size;
}

static bool note_huffman(Markers *markers, Bytes body) {
    size_t at = 0;
    while (at + 17 <= body.size) {
        int kind = body.data[at] >> 4, slot = body.data[at] & 15;
        size_t symbols = 0;
        for (size_t length = 1; length <= 16; length++)
            symbols += body.data[at + length];
        if (kind > AC || slot >= SLOTS || symbols > 256)
            return false;
        markers->huffman[kind][slot] = body.data + at + 1;
        at += 17 + symbols;
    }
    return at == body.size;
}

static Outcome note_marker(Markers *markers, int marker, Bytes body) {
    bool is_regular = true;
    if (marker == BASELINE_FRAME || marker == EXTENDED_FRAME) {
        is_regular = !markers->frame.data;
        markers->frame = body;
    } else if (marker == HUFFMAN_TABLES) {
        is_regular = note_huffman(markers, body);
    } else if (marker == QUANTIZER_TABLES) {
        is_regular = note_quantizers(markers, body);
    } else if (marker == RESTART_INTERVAL && body.size == 2) {
        markers->restart_interval = read_16(body.data);
    } else if (marker >= PROGRESSIVE_FRAME && marker <= LAST_FRAME) {
        return marker == PROGRESSIVE_FRAME ? PROGRESSIVE : OTHER_CODING;
    } else if (marker == JFIF && body.size >= 14 && !memcmp(body.data, "JFIF", 5)) {
        markers->is_jfif = true;
    } else if (marker == ADOBE && body.size >= 12 && !memcmp(body.data, "Adobe", 5)) {
        markers->is_adobe = true;
        markers->adobe_transform = body.data[11];
    } else {
        is_regular = marker == COMMENT || (marker >= JFIF && marker <= LAST_APPLICATION);
    }
    return is_regular ? OK : IRREGULAR_HEADER;
}

// No field says so outright. These are the signs that libjpeg goes by, in its order.
static bool is_ycbcr(const Markers *markers) {
    const uint8_t *components = markers->frame.data + 6;
    if (markers->is_jfif)
        return true;
    if (markers->is_adobe)
        return markers->adobe_transform == 1;
    return !(components[0] == 'R' && components[3] == 'G' && components[6] == 'B');
}

static Outcome read_frame(Header *header, const Markers *markers) {
    const uint8_t *frame = markers->frame.data;
    if (markers->frame.size < 6 || markers->frame.size != 6 + 3 * (size_t)frame[5])
        return IRREGULAR_HEADER;
    header->height = read_16(frame + 1);
    header->width = read_16(frame + 3);
    header->components = frame[5];
    if (frame[0] != 8)
        return OTHER_CODING;
    if (header->components != 1 && !(header->components == 3 && is_ycbcr(markers)))
        return OTHER_COLOURS;
    bool fits = MAX(header->width, header->height) <= LIBJPEG_MAX_LENGTH;
    return header->width && header->height && fits ? OK : IRREGULAR_HEADER;
}

static Outcome read_components(Header *header, const Markers *markers, Bytes scan) {
    size_t count = (size_t)header->components;
    if (scan.size != 4 + 2 * count || scan.data[0] != count)
        return OTHER_CODING; // a scan for each component

    for (size_t number = 0; number < count; number++) {
        const uint8_t *in_frame = markers->frame.data + 6 + 3 * number;
        const uint8_t *in_scan = scan.data + 1 + 2 * number;
        int dc = in_scan[1] >> 4, ac = in_scan[1] & 15;
        if (in_scan[0] != in_frame[0] || in_frame[2] >= SLOTS || dc >= SLOTS || ac >= SLOTS)
            return IRREGULAR_HEADER;
        Component component = {.across = in_frame[1] >> 4,
                               .down = in_frame[1] & 15,
                               .quantizers = markers->quantizers[in_frame[2]],
                               .huffman = {markers->huffman[DC][dc], markers->huffman[AC][ac]}};
        if (!component.quantizers || !component.huffman[DC] || !component.huffman[AC])
            return IRREGULAR_HEADER;
        if (MIN(component.across, component.down) < 1 || MAX(component.across, component.down) > 4)
            return IRREGULAR_HEADER;
        if (count == 1) // a lone component is coded block by block, whatever its sampling says
            component.across = component.down = 1;
        header->component[number] = component;
    }
    return OK;
}

static Outcome lay_out_mcus(Header *header, int restart_interval) {
    int across = header->component[0].across, down = header->component[0].down, blocks = 0;
    for (int number = 0; number < header->components; number++) {
        const Component *component = &header->component[number];
        blocks += component->across * component->down;
        if (across % component->across || down % component->down || blocks > MAX_BLOCKS_IN_MCU)
            return OTHER_SAMPLING;
    }
    header->mcu_width = 8 * across;
    header->mcu_height = 8 * down;
    header->mcus_across = divide_up(header->width, header->mcu_width);
    header->mcus = header->mcus_across * divide_up(header->height, header->mcu_height);
    header->segment_mcus = restart_interval ? restart_interval : header->mcus;
    return OK;
}

Outcome read_header(Header *header, Bytes jpeg) {
    if (jpeg.size < 2 || read_16(jpeg.data) != 0xFFD8)
        return NOT_JPEG;
    Markers markers = {0};
    Outcome outcome = OK;
    size_t at = 2;
    while (outcome == OK) {
        if (jpeg.size - at < 4 || jpeg.data[at] != 0xFF)
            return IRREGULAR_HEADER;
        int marker = jpeg.data[at + 1];
        if (marker == 0xFF) { // a fill byte
            at++;
            continue;
        }
        size_t length = (size_t)read_16(jpeg.data + at + 2);
        if (length < 2 || length > jpeg.size - at - 2)
            return IRREGULAR_HEADER;
        Bytes body = {jpeg.data + at + 4, length - 2};
        at += 2 + length;
        if (marker == START_OF_SCAN) {
            header->scan = (Bytes){jpeg.data + at, jpeg.size - at};
            if ((outcome = read_frame(header, &markers)) != OK ||
                (outcome = read_components(header, &markers, body)) != OK)
                return outcome;
            return lay_out_mcus(header, markers.restart_interval);
        }
        outcome = note_marker(&markers, marker, body);
    }
    return outcome;
}
