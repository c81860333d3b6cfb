/* The entry points of a progressive JPEG: a grid of cursors for each scan. They are written and
 * read in place, in the record that the store keeps. */
#ifndef FL_CODEC_JPEG_PROGRESSIVE_RECORD_H
#define FL_CODEC_JPEG_PROGRESSIVE_RECORD_H

#include "base/hash.h"
#include "codec/jpeg/progressive/scans.h"

/* All but `bytes` follows from the file's size and headers. */
typedef struct fl_scan_record {
    const fl_progressive *file;
    uint32_t columns;  /* the entries in a line */
    uint32_t row_step; /* 1 if every line has entries; else one line in so many rows of MCUs has */
    size_t size_bytes;
    uint32_t first_bits[FL_PROGRESSIVE_SCANS]; /* where each scan's entries start */
    uint8_t *bytes;
} fl_scan_record;

fl_hash128 fl_scan_record_key(const fl_progressive *file);

/* Plans as many entries as fit, with the store's overhead, in 5% of the file's size, and in 1 MiB.
 * False if none do. */
bool fl_scan_record_plan(fl_scan_record *record, const fl_progressive *file);

/* The unit of a line before which an entry stands. It is the line's end for `columns`, and the
 * same for all the AC scans of a component, so that they meet the same blocks. */
uint32_t fl_scan_record_unit(const fl_scan_record *record, const fl_scan *scan, uint32_t column);

bool fl_scan_record_has_line(const fl_scan_record *record, const fl_scan *scan, uint32_t line);

/* The bytes start as zeros. */
void fl_scan_record_put(const fl_scan_record *record, const fl_scan *scan, uint32_t line,
                        uint32_t column, const fl_scan_cursor *cursor);

/* Takes any bytes of the planned size. False if the entry lies outside its scan. */
bool fl_scan_record_get(const fl_scan_record *record, const fl_scan *scan, uint32_t line,
                        uint32_t column, fl_scan_cursor *cursor);

#endif
