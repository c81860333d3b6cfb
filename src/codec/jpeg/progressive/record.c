/* A record has no header, since its layout follows from the file, and the key holds the version.
 * The store gives it a checksum. It has each scan's entries, line by line, packed from the low bit
 * up, and then 8 bytes of zeros. An entry is:
 *
 *   its bit in the scan, in as many bits as the scan's size takes
 *   in an AC scan, the end-of-band run, cut to a line's length if every line has entries
 *   in a first DC scan, the predictor of each of its components, in FL_SCAN_DC_BITS bits */
#include "codec/jpeg/progressive/record.h"

#include "cache/keyed.h"

#include <string.h>

/* Change it with the layout or the plan. */
#define KEY_SEED UINT64_C(0x70726F6700000001)

enum {
    FILE_BYTES_PER_STORED_BYTE = 20,
    MOST_RECORD_BYTES = 1 << 20,
    PADDING_BYTES = 8,
    /* Closer entries would cost more to read than they save. */
    LEAST_MCUS_A_COLUMN = 3,
    MOST_RUN = 32767,
    DC_BIAS = 1 << (FL_SCAN_DC_BITS - 1),
};

fl_hash128 fl_scan_record_key(const fl_progressive *file) {
    return fl_hash_bytes128(KEY_SEED, file->frame.file.data, file->frame.file.size);
}

static uint32_t width_of(uint32_t largest) {
    return 32 - (uint32_t)__builtin_clz(largest | 1);
}

static uint32_t most_run(const fl_scan_record *record, const fl_scan *scan) {
    return record->row_step == 1 ? scan->across : MOST_RUN;
}

/* The predictors that an entry holds: those from the scan's first component to its last. */
static uint32_t predictor_count(const fl_scan *scan) {
    const uint8_t *components = scan->coding.component_of;
    return components[scan->coding.phases - 1] - components[0] + 1u;
}

/* Of what follows an entry's position. */
static uint32_t state_bits(const fl_scan_record *record, const fl_scan *scan) {
    if (scan->kind == FL_SCAN_FIRST_DC)
        return FL_SCAN_DC_BITS * predictor_count(scan);
    return scan->kind == FL_SCAN_REFINE_DC ? 0 : width_of(most_run(record, scan));
}

static size_t entry_bits(const fl_scan_record *record, const fl_scan *scan) {
    return width_of(scan->coding.size_bits) + state_bits(record, scan);
}

static uint32_t line_step(const fl_scan_record *record, const fl_scan *scan) {
    return record->row_step == 1 ? 1 : record->row_step * scan->lines_a_row;
}

/* Gives the bits of all entries. */
static size_t lay_out(fl_scan_record *record) {
    size_t bit = 0;
    for (uint32_t i = 0; i < record->file->scan_count; i++) {
        const fl_scan *scan = &record->file->scans[i];
        size_t lines = (scan->lines - 1) / line_step(record, scan) + 1;
        record->first_bits[i] = (uint32_t)bit;
        bit += lines * record->columns * entry_bits(record, scan);
    }
    record->size_bytes = (bit + 7) / 8 + PADDING_BYTES;
    return bit;
}

bool fl_scan_record_plan(fl_scan_record *record, const fl_progressive *file) {
    const fl_jpeg_frame *frame = &file->frame;
    size_t most_bytes = frame->file.size / FILE_BYTES_PER_STORED_BYTE;
    if (most_bytes <= FL_KEYED_OVERHEAD_BYTES + PADDING_BYTES)
        return false;
    most_bytes = FL_MIN(most_bytes - FL_KEYED_OVERHEAD_BYTES, MOST_RECORD_BYTES);
    size_t most_bits = 8 * (most_bytes - PADDING_BYTES);
    *record = (fl_scan_record){file, .columns = 1, .row_step = 1};
    size_t column_bits;
    while ((column_bits = lay_out(record)) > most_bits) {
        if (record->row_step >= frame->mcu_count / frame->mcus_across)
            return false;
        record->row_step += (record->row_step + 1) / 2;
    }
    if (record->row_step == 1) {
        size_t most_columns = FL_MAX(frame->mcus_across / LEAST_MCUS_A_COLUMN, 1);
        record->columns = (uint32_t)FL_MIN(most_bits / FL_MAX(column_bits, 1), most_columns);
        lay_out(record);
    }
    return true;
}

/* An entry serves the crops that start after it, and more start on the left. So the entries are
 * three times as close there as on the right. */
uint32_t fl_scan_record_unit(const fl_scan_record *record, const fl_scan *scan, uint32_t column) {
    uint64_t columns = record->columns;
    return (uint32_t)((columns + column) * column * scan->across / (2 * columns * columns));
}

bool fl_scan_record_has_line(const fl_scan_record *record, const fl_scan *scan, uint32_t line) {
    return line % line_step(record, scan) == 0;
}

static size_t find_entry(const fl_scan_record *record, const fl_scan *scan, uint32_t line,
                         uint32_t column) {
    size_t index = (size_t)(line / line_step(record, scan)) * record->columns + column;
    return record->first_bits[scan - record->file->scans] + index * entry_bits(record, scan);
}

static void put_bits(uint8_t *bytes, size_t bit, uint64_t value) {
    uint64_t word;
    memcpy(&word, bytes + bit / 8, sizeof word);
    word |= value << bit % 8;
    memcpy(bytes + bit / 8, &word, sizeof word);
}

static uint32_t take_bits(const uint8_t *bytes, size_t *bit, uint32_t width) {
    uint64_t word;
    memcpy(&word, bytes + *bit / 8, sizeof word);
    word >>= *bit % 8;
    *bit += width;
    return (uint32_t)(word & ((UINT64_C(1) << width) - 1));
}

void fl_scan_record_put(const fl_scan_record *record, const fl_scan *scan, uint32_t line,
                        uint32_t column, const fl_scan_cursor *cursor) {
    size_t bit = find_entry(record, scan, line, column);
    uint32_t position_bits = width_of(scan->coding.size_bits);
    uint64_t run = FL_MIN(cursor->run, most_run(record, scan));
    put_bits(record->bytes, bit, cursor->bit | run << position_bits);
    if (scan->kind != FL_SCAN_FIRST_DC)
        return;
    const int32_t *dc = cursor->dc + scan->coding.component_of[0];
    for (size_t i = 0; i < predictor_count(scan); i++)
        put_bits(record->bytes, bit + position_bits + i * FL_SCAN_DC_BITS,
                 (uint32_t)(dc[i] + DC_BIAS));
}

bool fl_scan_record_get(const fl_scan_record *record, const fl_scan *scan, uint32_t line,
                        uint32_t column, fl_scan_cursor *cursor) {
    size_t bit = find_entry(record, scan, line, column);
    *cursor =
        (fl_scan_cursor){.bit = take_bits(record->bytes, &bit, width_of(scan->coding.size_bits))};
    if (scan->kind == FL_SCAN_FIRST_DC) {
        int32_t *dc = cursor->dc + scan->coding.component_of[0];
        for (size_t i = 0; i < predictor_count(scan); i++)
            dc[i] = (int32_t)take_bits(record->bytes, &bit, FL_SCAN_DC_BITS) - DC_BIAS;
    } else {
        cursor->run = take_bits(record->bytes, &bit, state_bits(record, scan));
    }
    return cursor->bit <= scan->coding.size_bits;
}
