/* The first visit's pass over a whole scan, which checks it and finds where every MCU starts. */
#ifndef FL_CODEC_JPEG_SURVEY_H
#define FL_CODEC_JPEG_SURVEY_H

#include "codec/jpeg/entries.h"
#include "codec/jpeg/huffman.h"

/* An entry for every MCU, from a whole stream. NULL if
 * memory ran out, a code is invalid, or an interval does not end with its last MCU. */
const fl_jpeg_entry *fl_jpeg_survey(fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                                    const fl_jpeg_kernels *kernels, fl_arena *arena);

#endif
