/* Decodes a progressive JPEG a row of MCUs at a time, with a cursor in each scan. */
#ifndef FL_CODEC_JPEG_PROGRESSIVE_ROWS_H
#define FL_CODEC_JPEG_PROGRESSIVE_ROWS_H

#include "codec/jpeg/planes.h"
#include "codec/jpeg/progressive/record.h"

/* What a visit is to give. */
typedef struct fl_scan_request {
    fl_jpeg_cut cut; /* with an empty rectangle, no pixels */
    fl_strip_sink sink;
    const fl_scan_kernels *kernels;
} fl_scan_request;

/* Reads all of every scan, and fills in `record` unless that is NULL. False at anything irregular,
 * or if memory ran out. */
bool fl_scan_first_visit(const fl_progressive *file, const fl_scan_record *record,
                         const fl_scan_request *request, fl_arena *arena);

/* Reads only from the entry points before the cut. False if memory ran out, or if it finds that the
 * record is not this file's. It need not find that, but it stays in bounds. */
bool fl_scan_later_visit(const fl_scan_record *record, const fl_scan_request *request,
                         fl_arena *arena);

#endif
