/* Decodes a rectangle of any 8-bit DCT JPEG through libjpeg-turbo 2.1 or later. */
#ifndef FL_CODEC_LIBJPEG_H
#define FL_CODEC_LIBJPEG_H

#include "codec/raster.h"

/* Each scan costs a pass over the whole image, yet takes a few bytes. Encoders write about ten. */
#define FL_MAX_JPEG_SCANS 500
#define fl_fail_jpeg_scans(err)                                                                    \
    fl_fail((err), FL_ERR_LIMIT, "the JPEG file is past the limit of %d scans", FL_MAX_JPEG_SCANS)

bool fl_libjpeg_reads_arithmetic(void);
/* Block smoothing changed with version 3, which Pillow's wheels have. */
bool fl_libjpeg_smooths_like_pillow(void);

/* As fl_image_read(), but with no conversion or orientation. `stored` has the kind and the size
 * that the header gave. Grey is sent planar, and the rest interleaved. */
fl_status fl_libjpeg_read(fl_bytes encoded, const fl_raster *stored, fl_rect rect, int32_t shrink,
                          fl_strip_sink sink, fl_arena *arena, fl_error *err);

#endif
