/* The segments are those of ITU-T T.81, annex B. Whatever is accepted here, libjpeg-turbo accepts
 * and understands in the same way. */
#include "codec/jpeg/frame.h"

#include "data/pixels.h"

#include <string.h>

const uint8_t fl_jpeg_zigzag_slots[64] = {
    0,  10, 33, 16, 43, 4,  12, 37, 26, 48, 1,  58, 20, 45, 2,  14, 35, 28, 52, 11, 49, 17,
    59, 5,  60, 18, 47, 6,  8,  39, 30, 50, 13, 53, 27, 32, 42, 21, 61, 3,  62, 22, 41, 24,
    54, 15, 51, 29, 36, 44, 19, 63, 7,  56, 9,  55, 31, 34, 46, 23, 57, 25, 38, 40,
};

enum {
    BASELINE_FRAME = 0xC0,
    EXTENDED_FRAME = 0xC1,
    PROGRESSIVE_FRAME = 0xC2,
    HUFFMAN_TABLES = 0xC4,
    START_OF_IMAGE = 0xD8,
    START_OF_SCAN = 0xDA,
    QUANT_TABLES = 0xDB,
    RESTART_INTERVAL = 0xDD,
    JFIF_APP = 0xE0,
    ADOBE_APP = 0xEE,
    LAST_APP = 0xEF,
    COMMENT = 0xFE,

    MAX_SIDE = 65500, /* libjpeg's limit */
    ADOBE_YCC = 1,
};

static uint32_t read_u16(const uint8_t *bytes) {
    return (uint32_t)bytes[0] << 8 | bytes[1];
}

static bool read_quant_tables(fl_jpeg_headers *seen, fl_bytes body) {
    for (size_t at = 0; at < body.size;) {
        size_t precision = body.data[at] >> 4, id = body.data[at] & 15;
        size_t table_bytes = 1 + 64 * (precision + 1);
        if (precision > 1 || id >= FL_JPEG_TABLE_IDS || table_bytes > body.size - at)
            return false;
        seen->quant[id] = body.data + at;
        at += table_bytes;
    }
    return true;
}

static bool read_huffman_tables(fl_jpeg_headers *seen, fl_bytes body) {
    for (size_t at = 0; at < body.size;) {
        size_t is_ac = body.data[at] >> 4, id = body.data[at] & 15;
        if (is_ac > 1 || id >= FL_JPEG_TABLE_IDS || body.size - at <= FL_JPEG_MAX_CODE_BITS)
            return false;
        fl_jpeg_code code = {body.data + at + 1, body.data + at + 1 + FL_JPEG_MAX_CODE_BITS,
                             !is_ac};
        size_t symbol_count = 0, code_space = 0;
        for (int i = 0; i < FL_JPEG_MAX_CODE_BITS; i++) {
            symbol_count += code.counts[i];
            code_space = 2 * code_space + code.counts[i];
        }
        at += 1 + FL_JPEG_MAX_CODE_BITS + symbol_count;
        if (symbol_count > 256 || at > body.size || code_space >> FL_JPEG_MAX_CODE_BITS)
            return false;
        for (size_t i = 0; code.is_dc && i < symbol_count; i++) {
            if (code.symbols[i] > 15)
                return false;
        }
        seen->codes[is_ac][id] = code;
    }
    return true;
}

static bool read_frame_header(fl_jpeg_frame *frame, fl_jpeg_headers *seen, fl_bytes body) {
    if (seen->components || body.size < 6 || body.data[0] != 8)
        return false;
    frame->height = (int32_t)read_u16(body.data + 1);
    frame->width = (int32_t)read_u16(body.data + 3);
    frame->component_count = body.data[5];
    seen->components = body.data + 6;
    return (frame->component_count == 1 || frame->component_count == 3) &&
           body.size == 6 + 3 * (size_t)frame->component_count &&
           FL_MIN(frame->width, frame->height) > 0 &&
           FL_MAX(frame->width, frame->height) <= MAX_SIDE &&
           (int64_t)frame->width * frame->height <= FL_MAX_PIXELS;
}

static bool read_segment(fl_jpeg_frame *frame, fl_jpeg_headers *seen, uint8_t marker,
                         fl_bytes body) {
    switch (marker) {
    case BASELINE_FRAME:
    case EXTENDED_FRAME:
    case PROGRESSIVE_FRAME:
        seen->is_progressive = marker == PROGRESSIVE_FRAME;
        return read_frame_header(frame, seen, body);
    case HUFFMAN_TABLES:
        return read_huffman_tables(seen, body);
    case QUANT_TABLES:
        return read_quant_tables(seen, body);
    case RESTART_INTERVAL:
        if (body.size == 2)
            seen->interval_mcus = read_u16(body.data);
        return body.size == 2;
    case JFIF_APP:
        seen->has_jfif |= body.size >= 14 && memcmp(body.data, "JFIF", 5) == 0;
        return true;
    case ADOBE_APP:
        if (body.size >= 12 && memcmp(body.data, "Adobe", 5) == 0) {
            seen->has_adobe = true;
            seen->adobe_transform = body.data[11];
        }
        return true;
    default:
        return marker == COMMENT || (marker >= JFIF_APP && marker <= LAST_APP);
    }
}

/* A JPEG need not name its colour space. This is libjpeg's guess. */
static bool is_ycc(const fl_jpeg_headers *seen) {
    if (seen->has_jfif)
        return true;
    if (seen->has_adobe)
        return seen->adobe_transform == ADOBE_YCC;
    return seen->components[0] != 'R' || seen->components[3] != 'G' || seen->components[6] != 'B';
}

static bool lay_out_mcus(fl_jpeg_frame *frame, const fl_jpeg_headers *seen) {
    const uint8_t *listed = seen->components;
    uint32_t across = listed[1] >> 4, down = listed[1] & 15;
    if (FL_MIN(across, down) < 1 || FL_MAX(across, down) > 4)
        return false;
    if (frame->component_count == 1) {
        across = down = 1; /* a lone component is not interleaved, whatever its sampling says */
    } else if (FL_MAX(across, down) > 2 || listed[4] != 0x11 || listed[7] != 0x11 ||
               listed[0] == listed[3] || listed[0] == listed[6] || listed[3] == listed[6] ||
               !is_ycc(seen)) {
        return false;
    }
    frame->luma_across = across;
    frame->luma_down = down;
    frame->phases = across * down + (uint32_t)frame->component_count - 1;
    for (uint32_t phase = 0; phase < frame->phases; phase++)
        frame->component_of[phase] = (uint8_t)(FL_MAX(phase + 1, across * down) - across * down);
    frame->mcus_across = ((uint32_t)frame->width - 1) / (8 * across) + 1;
    frame->mcu_count = frame->mcus_across * (((uint32_t)frame->height - 1) / (8 * down) + 1);
    frame->interval_mcus = seen->interval_mcus ? seen->interval_mcus : frame->mcu_count;
    return true;
}

bool fl_jpeg_take_quant(fl_jpeg_frame *frame, const fl_jpeg_headers *seen, size_t component) {
    size_t id = seen->components[3 * component + 2];
    const uint8_t *quant = id < FL_JPEG_TABLE_IDS ? seen->quant[id] : NULL;
    for (int k = 0; quant && k < 64; k++)
        frame->components[component].quant[fl_jpeg_zigzag_slots[k]] =
            (int16_t)(quant[0] >> 4 ? read_u16(quant + 1 + 2 * k) : quant[1 + k]);
    return quant != NULL;
}

bool fl_jpeg_read_to_scan(fl_jpeg_frame *frame, fl_jpeg_headers *seen, fl_bytes rest) {
    for (size_t at = 0; rest.size - at >= 4 && rest.data[at] == 0xFF;) {
        uint8_t marker = rest.data[at + 1];
        if (marker == 0xFF) { /* a fill byte */
            at++;
            continue;
        }
        size_t length = read_u16(rest.data + at + 2);
        if (length < 2 || length > rest.size - at - 2)
            return false;
        fl_bytes body = {rest.data + at + 4, length - 2};
        at += 2 + length;
        if (marker == START_OF_SCAN) {
            seen->scan_header = body;
            frame->scan = (fl_bytes){rest.data + at, rest.size - at};
            return true;
        }
        if (!read_segment(frame, seen, marker, body))
            return false;
    }
    return false;
}

bool fl_jpeg_read_to_first_scan(fl_jpeg_frame *frame, fl_jpeg_headers *seen, fl_bytes file) {
    *seen = (fl_jpeg_headers){0};
    frame->file = file;
    return file.size >= 2 && file.data[0] == 0xFF && file.data[1] == START_OF_IMAGE &&
           fl_jpeg_read_to_scan(frame, seen, (fl_bytes){file.data + 2, file.size - 2}) &&
           seen->components && lay_out_mcus(frame, seen);
}

bool fl_jpeg_read_frame(fl_jpeg_frame *frame, fl_bytes file) {
    static const uint8_t every_coefficient[] = {0, 63, 0};
    fl_jpeg_headers seen;
    if (!fl_jpeg_read_to_first_scan(frame, &seen, file) || seen.is_progressive)
        return false;
    fl_bytes body = seen.scan_header;
    size_t count = (size_t)frame->component_count;
    if (body.size != 4 + 2 * count || body.data[0] != count ||
        memcmp(body.data + 1 + 2 * count, every_coefficient, sizeof every_coefficient) != 0)
        return false;
    for (size_t c = 0; c < count; c++) {
        const uint8_t *scanned = body.data + 1 + 2 * c;
        size_t dc_id = scanned[1] >> 4, ac_id = scanned[1] & 15;
        if (scanned[0] != seen.components[3 * c] || (dc_id | ac_id) >= FL_JPEG_TABLE_IDS)
            return false;
        fl_jpeg_component *component = &frame->components[c];
        component->dc = seen.codes[0][dc_id];
        component->ac = seen.codes[1][ac_id];
        if (!component->dc.counts || !component->ac.counts || !fl_jpeg_take_quant(frame, &seen, c))
            return false;
    }
    return true;
}
