/* Turns a Huffman table into the look-up table of one scan. */
#ifndef FL_CODEC_JPEG_PROGRESSIVE_TABLES_H
#define FL_CODEC_JPEG_PROGRESSIVE_TABLES_H

#include "codec/jpeg/frame.h"
#include "kernels/progressive.h"

/* A symbol that has no place in such a scan becomes an invalid code. NULL if the table is not
 * defined, or memory ran out. */
const fl_scan_table *fl_scan_make_table(fl_jpeg_code code, fl_scan_kind kind, uint32_t shift,
                                        fl_arena *arena);

#endif
