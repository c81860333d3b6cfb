/* The rules are those of ITU-T T.81, G.1.1. libjpeg-turbo only warns of some breaches, and those
 * files are left to it too. */
#include "codec/jpeg/progressive/scans.h"

#include "codec/jpeg/progressive/tables.h"

#include <string.h>

enum {
    FIRST_RESTART = 0xD0,
    END_OF_IMAGE = 0xD9,
    MAX_FILE_BYTES = 1 << 28, /* so that a bit's position fits in 32 bits, with room to spare */
    MAX_SHIFT = 13,
    UNSEEN = 0xFF,
};

typedef struct parser {
    fl_progressive *file;
    fl_jpeg_headers seen;
    fl_arena *arena;
    uint8_t *data; /* where the next scan's goes */
    /* The bits that each coefficient still lacks, in zigzag order. */
    uint8_t shifts[FL_JPEG_COMPONENTS][64];
} parser;

/* The last three bytes of a scan's header. */
typedef struct band {
    uint32_t first, last, shift_before, shift;
} band;

static bool is_regular(band part, size_t components) {
    return part.first <= part.last && part.last < 64 && part.shift <= MAX_SHIFT &&
           (part.first ? components == 1 : part.last == 0) &&
           (!part.shift_before || part.shift_before == part.shift + 1);
}

/* A scan must go on from exactly where the ones before it left its coefficients. */
static bool advance_band(parser *from, size_t component, band part) {
    uint8_t *shifts = from->shifts[component];
    /* A component keeps the quantisation table that was in force at its first scan. */
    if (shifts[0] == UNSEEN &&
        (part.first || !fl_jpeg_take_quant(&from->file->frame, &from->seen, component)))
        return false;
    for (uint32_t k = part.first; k <= part.last; k++) {
        if (shifts[k] != (part.shift_before ? part.shift_before : UNSEEN))
            return false;
        shifts[k] = (uint8_t)part.shift;
    }
    return true;
}

static bool add_phases(parser *from, fl_scan *scan, size_t component, uint8_t table_ids) {
    const fl_jpeg_frame *frame = &from->file->frame;
    fl_scan_coding *coding = &scan->coding;
    const fl_scan_table *table = NULL;
    if (scan->kind != FL_SCAN_REFINE_DC) {
        bool is_ac = scan->kind != FL_SCAN_FIRST_DC;
        size_t id = is_ac ? table_ids & 15 : table_ids >> 4;
        if (id < FL_JPEG_TABLE_IDS)
            table = fl_scan_make_table(from->seen.codes[is_ac][id], scan->kind, coding->shift,
                                       from->arena);
        if (!table)
            return false;
    }
    bool has_several = scan->is_interleaved && component == 0;
    for (uint32_t n = has_several ? frame->luma_across * frame->luma_down : 1; n > 0; n--) {
        coding->component_of[coding->phases] = (uint8_t)component;
        coding->tables[coding->phases++] = table;
    }
    return true;
}

/* Luma alone has no blocks that only fill an MCU. */
static void lay_out_units(const parser *from, fl_scan *scan) {
    const fl_jpeg_frame *frame = &from->file->frame;
    bool is_luma = !scan->is_interleaved && scan->coding.component_of[0] == 0;
    scan->across = is_luma ? ((uint32_t)frame->width + 7) / 8 : frame->mcus_across;
    scan->lines =
        is_luma ? ((uint32_t)frame->height + 7) / 8 : frame->mcu_count / frame->mcus_across;
    scan->lines_a_row = is_luma ? frame->luma_down : 1;
    scan->interval =
        from->seen.interval_mcus ? from->seen.interval_mcus : scan->across * scan->lines;
}

static bool read_scan_header(parser *from, fl_scan *scan) {
    fl_bytes body = from->seen.scan_header;
    size_t count = body.size ? body.data[0] : 0;
    if (!count || body.size != 4 + 2 * count)
        return false;
    const uint8_t *tail = body.data + body.size - 3;
    band part = {tail[0], tail[1], tail[2] >> 4, tail[2] & 15};
    if (!is_regular(part, count))
        return false;
    *scan = (fl_scan){.coding = {.first_place = 63 - part.first,
                                 .last_place = 63 - part.last,
                                 .shift = part.shift,
                                 .order = &from->file->order},
                      .kind = (part.first ? FL_SCAN_FIRST_AC : FL_SCAN_FIRST_DC) +
                              (part.shift_before != 0),
                      .is_interleaved = count > 1};
    /* A scan lists its components in the frame's order. */
    const uint8_t *listed = body.data + 1;
    for (size_t c = 0; c < (size_t)from->file->frame.component_count && listed < tail; c++) {
        if (listed[0] != from->seen.components[3 * c])
            continue;
        if (!advance_band(from, c, part) || !add_phases(from, scan, c, listed[1]))
            return false;
        listed += 2;
    }
    lay_out_units(from, scan);
    return listed == tail;
}

/* Moves `rest`, which starts at a marker, over the fill bytes before it. Gives its code, or 0. */
static uint8_t find_marker(fl_bytes *rest) {
    while (rest->size >= 2 && rest->data[1] == 0xFF)
        *rest = (fl_bytes){rest->data + 1, rest->size - 1};
    return rest->size >= 2 ? rest->data[1] : 0;
}

/* Leaves `rest` at the marker that ends the scan. */
static bool read_scan_data(parser *from, fl_scan *scan, fl_bytes *rest) {
    const fl_jpeg_kernels *kernels = fl_jpeg_kernels_for(fl_isa_active());
    uint32_t intervals = (scan->across * scan->lines - 1) / scan->interval + 1;
    uint32_t *ends =
        fl_arena_alloc(from->arena, FL_MIN(intervals, rest->size / 2 + 1), sizeof *ends);
    if (!ends)
        return false;
    size_t size_bytes = 0;
    for (uint32_t i = 0; i < intervals; i++) {
        const uint8_t *end = rest->data + rest->size;
        size_bytes += kernels->unstuff(&rest->data, end, from->data + size_bytes);
        rest->size = (size_t)(end - rest->data);
        ends[i] = (uint32_t)size_bytes * 8;
        uint8_t marker = find_marker(rest);
        if (!marker || (i + 1 < intervals && marker != FIRST_RESTART + i % 8))
            return false;
        if (i + 1 < intervals)
            *rest = (fl_bytes){rest->data + 2, rest->size - 2};
    }
    scan->interval_ends = ends;
    scan->coding.data = from->data;
    scan->coding.size_bits = (uint32_t)size_bytes * 8;
    from->data += size_bytes;
    return true;
}

static bool read_scans(parser *from) {
    fl_progressive *file = from->file;
    while (file->scan_count < FL_PROGRESSIVE_SCANS) {
        fl_scan *scan = &file->scans[file->scan_count++];
        fl_bytes rest = file->frame.scan;
        if (!read_scan_header(from, scan) || !read_scan_data(from, scan, &rest))
            return false;
        if (rest.data[1] == END_OF_IMAGE)
            return true;
        if (!fl_jpeg_read_to_scan(&file->frame, &from->seen, rest))
            return false;
    }
    return false;
}

/* libjpeg-turbo estimates the lowest coefficients from the blocks around, unless they are whole. */
static bool needs_smoothing(const parser *from) {
    static const uint8_t whole[FL_JPEG_SMOOTHED_COEFFICIENTS] = {0};
    for (int c = 0; c < from->file->frame.component_count; c++) {
        if (memcmp(from->shifts[c], whole, sizeof whole) != 0)
            return true;
    }
    return false;
}

static void make_order(fl_scan_order *order) {
    for (int place = 0; place < 64; place++) {
        uint8_t slot = order->slots[place] = fl_jpeg_zigzag_slots[63 - place];
        order->mask_bytes[slot] = (uint16_t)(place / 8);
        order->mask_bits[slot] = (uint16_t)(1 << place % 8);
    }
}

const fl_progressive *fl_progressive_open(fl_bytes encoded, fl_arena *arena) {
    fl_progressive *file = fl_arena_alloc(arena, 1, sizeof *file);
    parser from = {.file = file, .arena = arena};
    if (!file || encoded.size > MAX_FILE_BYTES ||
        !fl_jpeg_read_to_first_scan(&file->frame, &from.seen, encoded) || !from.seen.is_progressive)
        return NULL;
    file->scan_count = 0;
    make_order(&file->order);
    memset(from.shifts, UNSEEN, sizeof from.shifts);
    from.data = fl_arena_alloc(arena, file->frame.scan.size + FL_SCAN_SLACK_BYTES, 1);
    if (!from.data || !read_scans(&from) || needs_smoothing(&from))
        return NULL;
    memset(from.data, 0, FL_SCAN_SLACK_BYTES);
    return file;
}
