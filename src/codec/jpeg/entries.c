/* A record, in version 1. Its numbers are little-endian, and the store gives it a checksum.
 *
 *   u8      the version
 *   u16     the spacing, in MCUs
 *   u8[4]   the widths in bits of an entry's fields: its position, then each component's predictor
 *   i16[3]  the least of each predictor
 *   ...     each entry but the first, which is all zeros, packed from the low bit up: its distance
 *           in bits from the one before, then each predictor less the least
 *
 * The key is the hash of the whole file, so a record cannot go stale. */
#include "codec/jpeg/entries.h"

#include "cache/keyed.h"

#include <string.h>

enum {
    HEADER_BYTES = 13,
    FIELDS = 1 + FL_JPEG_COMPONENTS,
    FILE_BYTES_PER_STORED_BYTE = 20,
    MOST_RECORD_BYTES = 1 << 20,
    /* Closer entries would cost more to read than they save. */
    LEAST_SPACING_MCUS = 2,
};

typedef struct layout {
    uint16_t spacing_mcus;
    uint8_t widths[FIELDS];
    int16_t least[FL_JPEG_COMPONENTS];
} layout;

_Static_assert(1 + sizeof(layout) == HEADER_BYTES, "the layout is stored as it is");

fl_hash128 fl_jpeg_entries_key(const fl_jpeg_frame *frame) {
    return fl_hash_bytes128(0, frame->file.data, frame->file.size);
}

static uint8_t width_of(uint32_t largest) {
    return largest ? (uint8_t)(32 - __builtin_clz(largest)) : 0;
}

static size_t record_bytes(const fl_jpeg_frame *frame, const layout *plan) {
    size_t entry_bits = 0;
    for (int field = 0; field < FIELDS; field++)
        entry_bits += plan->widths[field];
    return HEADER_BYTES + ((frame->mcu_count - 1) / plan->spacing_mcus * entry_bits + 7) / 8;
}

static layout measure(const fl_jpeg_frame *frame, const fl_jpeg_entry *every_mcu, size_t spacing) {
    uint32_t farthest = 0;
    int16_t least[FL_JPEG_COMPONENTS] = {0}, most[FL_JPEG_COMPONENTS] = {0};
    for (size_t mcu = spacing; mcu < frame->mcu_count; mcu += spacing) {
        farthest |= every_mcu[mcu].bit - every_mcu[mcu - spacing].bit;
        for (int c = 0; c < FL_JPEG_COMPONENTS; c++) {
            int16_t dc = (int16_t)every_mcu[mcu].dc[c];
            least[c] = FL_MIN(least[c], dc);
            most[c] = FL_MAX(most[c], dc);
        }
    }
    layout plan = {.spacing_mcus = (uint16_t)spacing, .widths = {width_of(farthest)}};
    for (int c = 0; c < FL_JPEG_COMPONENTS; c++) {
        plan.least[c] = least[c];
        plan.widths[1 + c] = width_of((uint32_t)(most[c] - least[c]));
    }
    return plan;
}

static bool plan_record(const fl_jpeg_frame *frame, const fl_jpeg_entry *every_mcu, layout *plan) {
    size_t most_bytes = frame->file.size / FILE_BYTES_PER_STORED_BYTE;
    if (most_bytes <= FL_KEYED_OVERHEAD_BYTES + HEADER_BYTES)
        return false;
    most_bytes = FL_MIN(most_bytes - FL_KEYED_OVERHEAD_BYTES, MOST_RECORD_BYTES);
    /* Each row of a crop starts at an entry, so with less than one a row, rows would be redone. */
    size_t most_spacing = FL_MAX(frame->mcus_across, LEAST_SPACING_MCUS);
    for (size_t spacing = LEAST_SPACING_MCUS; spacing <= most_spacing;) {
        *plan = measure(frame, every_mcu, spacing);
        size_t size_bytes = record_bytes(frame, plan);
        if (size_bytes <= most_bytes)
            return true;
        spacing = spacing * (size_bytes - HEADER_BYTES) / (most_bytes - HEADER_BYTES) + 1;
    }
    return false;
}

typedef struct bit_writer {
    uint8_t *at; /* with 8 bytes of room */
    uint64_t pending;
    unsigned pending_bits;
} bit_writer;

static inline void put_bits(bit_writer *writer, uint64_t value, unsigned width) {
    writer->pending |= value << writer->pending_bits;
    writer->pending_bits += width;
    memcpy(writer->at, &writer->pending, sizeof writer->pending);
    writer->at += writer->pending_bits / 8;
    writer->pending >>= writer->pending_bits / 8 * 8;
    writer->pending_bits %= 8;
}

bool fl_jpeg_pack_entries(const fl_jpeg_frame *frame, const fl_jpeg_entry *every_mcu,
                          fl_arena *arena, fl_bytes *record) {
    layout plan;
    if (!plan_record(frame, every_mcu, &plan))
        return false;
    size_t size_bytes = record_bytes(frame, &plan), spacing = plan.spacing_mcus;
    uint8_t *bytes = fl_arena_alloc(arena, size_bytes + sizeof(uint64_t), 1);
    if (!bytes)
        return false;
    bytes[0] = FL_JPEG_ENTRIES_VERSION;
    memcpy(bytes + 1, &plan, sizeof plan);
    bit_writer writer = {.at = bytes + HEADER_BYTES};
    for (size_t mcu = spacing; mcu < frame->mcu_count; mcu += spacing) {
        put_bits(&writer, every_mcu[mcu].bit - every_mcu[mcu - spacing].bit, plan.widths[0]);
        uint64_t predictors = 0;
        unsigned width = 0;
        for (int c = 0; c < FL_JPEG_COMPONENTS; c++) {
            predictors |= (uint64_t)(uint16_t)(every_mcu[mcu].dc[c] - plan.least[c]) << width;
            width += plan.widths[1 + c];
        }
        put_bits(&writer, predictors, width);
    }
    *record = (fl_bytes){bytes, size_bytes};
    return true;
}

/* The next 57 bits or more. A record has its header, so its last 8 bytes can always be read. */
static inline uint64_t get_bits(fl_bytes record, size_t bit) {
    uint64_t word;
    size_t byte = FL_MIN(bit / 8, record.size - sizeof word);
    memcpy(&word, record.data + byte, sizeof word);
    return word >> (bit - 8 * byte) % 64;
}

static inline uint64_t low_bits(uint64_t word, unsigned width) {
    return word & ((UINT64_C(1) << width) - 1);
}

bool fl_jpeg_open_record(const fl_jpeg_frame *frame, fl_bytes record, fl_jpeg_packed_entries *out) {
    layout plan;
    if (record.size < HEADER_BYTES || record.data[0] != FL_JPEG_ENTRIES_VERSION)
        return false;
    memcpy(&plan, record.data + 1, sizeof plan);
    for (int field = 0; field < FIELDS; field++) {
        if (plan.widths[field] > (field == 0 ? 32 : 16))
            return false;
    }
    if (plan.spacing_mcus < LEAST_SPACING_MCUS ||
        plan.spacing_mcus > FL_MAX(frame->mcus_across, LEAST_SPACING_MCUS) ||
        record.size != record_bytes(frame, &plan))
        return false;
    out->spacing_mcus = plan.spacing_mcus;
    memcpy(out->widths, plan.widths, sizeof plan.widths);
    memcpy(out->least, plan.least, sizeof plan.least);
    out->bits = (fl_bytes){record.data + HEADER_BYTES, record.size - HEADER_BYTES};
    return true;
}

bool fl_jpeg_unpack_entries(const fl_jpeg_frame *frame, fl_bytes record, fl_arena *arena,
                            fl_jpeg_entries *entries) {
    fl_jpeg_packed_entries stored;
    if (!fl_jpeg_open_record(frame, record, &stored))
        return false;
    const fl_jpeg_packed_entries plan = stored;
    size_t count = (frame->mcu_count - 1) / plan.spacing_mcus + 1;
    /* A distance is never zero, so what is allocated is bounded by the record. */
    if (count > 1 && plan.widths[0] == 0)
        return false;
    fl_jpeg_entry *items = fl_arena_alloc(arena, count, sizeof *items);
    if (!items)
        return false;
    items[0] = (fl_jpeg_entry){0};
    uint64_t position = 0;
    for (size_t i = 1, bit = 8 * HEADER_BYTES; i < count; i++) {
        position += low_bits(get_bits(record, bit), plan.widths[0]);
        items[i].bit = (uint32_t)position;
        bit += plan.widths[0];
        uint64_t predictors = get_bits(record, bit);
        for (int c = 0; c < FL_JPEG_COMPONENTS; c++) {
            unsigned width = plan.widths[1 + c];
            items[i].dc[c] = (uint16_t)(low_bits(predictors, width) + (uint16_t)plan.least[c]);
            predictors >>= width;
            bit += width;
        }
    }
    *entries = (fl_jpeg_entries){items, plan.spacing_mcus};
    return position / 8 < frame->scan.size && position < UINT32_MAX;
}
