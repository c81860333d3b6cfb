/* Writes baseline JPEG files with libjpeg-turbo. Any thread. */
#ifndef FL_CODEC_JPEG_ENCODER_H
#define FL_CODEC_JPEG_ENCODER_H

#include "base/arena.h"
#include "base/error.h"

/* `pixels` is uint8[height, width, 3]. If `original` is a JPEG file with an EXIF orientation, the
 * result has the same one. *out lies in the arena. */
fl_status fl_encode_jpeg(const fl_value *pixels, int quality, fl_bytes original, fl_arena *arena,
                         fl_bytes *out, fl_error *err);

#endif
