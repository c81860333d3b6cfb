/* Decodes the MCUs under a rectangle, starting from entry points. */
#ifndef FL_CODEC_JPEG_CROP_H
#define FL_CODEC_JPEG_CROP_H

#include "codec/jpeg/entries.h"
#include "codec/jpeg/huffman.h"
#include "codec/jpeg/planes.h"

/* How much of the stream `cut` needs, for fl_jpeg_read_stream(). */
uint32_t fl_jpeg_crop_end_bit(const fl_jpeg_frame *frame, fl_jpeg_entries entries, fl_jpeg_cut cut);

/* The entries are not trusted: the result is false, perhaps
 * after some strips, unless every row ends just as the entry after it says. It is also false if
 * memory ran out. */
bool fl_jpeg_decode_crop(fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                         fl_jpeg_entries entries, fl_jpeg_cut cut, fl_strip_sink sink,
                         const fl_jpeg_kernels *kernels, fl_arena *arena);

#endif
