/* Writes baseline JPEG files with libjpeg-turbo. Any thread. */
#ifndef FL_CODEC_JPEG_ENCODER_H
#define FL_CODEC_JPEG_ENCODER_H

#include "base/arena.h"
#include "base/error.h"
#include "codec/exif.h"

/* `pixels` is uint8[height, width, 3]. An `orientation` other than 0 or FL_UPRIGHT is written as
 * EXIF data. *out lies in the arena. */
fl_status fl_encode_jpeg(const fl_value *pixels, int quality, fl_orientation orientation,
                         fl_arena *arena, fl_bytes *out, fl_error *err);

#endif
