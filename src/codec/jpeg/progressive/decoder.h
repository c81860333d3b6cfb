/* Feedline's own decoder for progressive JPEG. It keeps the promises of codec/jpeg/decoder.h, and
 * shares its store. Open a file with fl_progressive_open().
 *
 * Its memory is a copy of the scans, 3 kB for each of their Huffman tables, one row of blocks and
 * the ring of MCU rows. */
#ifndef FL_CODEC_JPEG_PROGRESSIVE_DECODER_H
#define FL_CODEC_JPEG_PROGRESSIVE_DECODER_H

#include "codec/jpeg/decoder.h"
#include "codec/jpeg/progressive/scans.h"

/* As fl_jpeg_read() and fl_jpeg_index(). */
fl_jpeg_visit fl_progressive_read(const fl_progressive *file, fl_rect rect, int32_t shrink,
                                  fl_keyed *store, fl_strip_sink sink, fl_arena *arena);
fl_jpeg_visit fl_progressive_index(const fl_progressive *file, fl_keyed *store, fl_arena *arena);

#endif
