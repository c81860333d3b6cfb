/* The scans of a progressive JPEG: their headers, checked, and their data, ready to be read. */
#ifndef FL_CODEC_JPEG_PROGRESSIVE_SCANS_H
#define FL_CODEC_JPEG_PROGRESSIVE_SCANS_H

#include "codec/jpeg/frame.h"
#include "kernels/progressive.h"

/* Encoders write about ten. */
#define FL_PROGRESSIVE_SCANS 64

/* The DC and the lowest AC coefficients, which block smoothing estimates if scans are missing. */
#define FL_JPEG_SMOOTHED_COEFFICIENTS 10

typedef struct fl_scan {
    fl_scan_coding coding;
    fl_scan_kind kind;
    bool is_interleaved;
    uint32_t across, lines;        /* its units form a grid */
    uint32_t lines_a_row;          /* of MCUs: 2 for luma alone, if an MCU is two blocks high */
    uint32_t interval;             /* the units between restart markers, or all of them */
    const uint32_t *interval_ends; /* in bits */
} fl_scan;

typedef struct fl_progressive {
    fl_jpeg_frame frame;
    fl_scan_order order;
    uint32_t scan_count;
    fl_scan scans[FL_PROGRESSIVE_SCANS];
} fl_progressive;

/* NULL unless the file is progressive, of a kind that we handle, and faultless in its headers and
 * markers up to the end marker. `encoded` and `arena` must outlive the result. No byte past
 * `encoded` is read. */
const fl_progressive *fl_progressive_open(fl_bytes encoded, fl_arena *arena);

#endif
