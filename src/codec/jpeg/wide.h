/* A frame's Huffman tables for the wide lanes, and the careful way past what those leave out. */
#ifndef FL_CODEC_JPEG_WIDE_H
#define FL_CODEC_JPEG_WIDE_H

#include "codec/jpeg/stream.h"

/* False if the frame is not for the wide lanes: its chroma components have different tables, or
 * too many of its symbols would need the careful way. */
bool fl_jpeg_make_wide_code(const fl_jpeg_frame *frame, fl_wide_code *code);

/* Moves a lane over one symbol, whichever it is, and gives its coefficient, which belongs just
 * before the new place. False if the code is invalid or the lane is past the stream's end. */
bool fl_jpeg_step_wide_lane(const fl_jpeg_frame *frame, const fl_wide_code *code,
                            const fl_jpeg_stream *stream, fl_wide_lanes *lanes, int i,
                            uint16_t *coefficient);

#endif
