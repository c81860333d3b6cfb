/* Takes pixels as a file stores them to the mode and the orientation that were asked for. */
#ifndef FL_CODEC_RASTER_H
#define FL_CODEC_RASTER_H

#include "codec/exif.h"
#include "codec/image.h"

typedef enum fl_raster_kind {
    FL_RASTER_GRAY,
    FL_RASTER_GRAY_ALPHA,
    FL_RASTER_RGB,
    FL_RASTER_RGBA,
    FL_RASTER_INVERTED_CMYK, /* 255 is no ink, as Adobe's JPEG files have it */
    FL_RASTER_PALETTE,
    FL_RASTER_GRAY16, /* in the machine's byte order; for FL_COLOR_UNCHANGED only */
} fl_raster_kind;

/* Packed, interleaved pixels, and what they mean. */
typedef struct fl_raster {
    fl_raster_kind kind;
    int32_t width, height;
    fl_orientation orientation;
    const uint8_t *palette; /* 256 RGB colours */
    uint8_t *pixels;
} fl_raster;

size_t fl_raster_pixel_bytes(fl_raster_kind kind);
/* Whether pixels of this kind are in `mode` already. */
bool fl_raster_suits(fl_raster_kind kind, fl_color_mode mode);
/* Gives the raster the file's orientation if the options ask for that, and else tells the image. */
void fl_raster_orient(fl_raster *raster, fl_orientation stated, const fl_decode_options *options,
                      fl_image *image);
/* Sets the size, channels and type that fl_raster_finish() would give. */
void fl_raster_describe(const fl_raster *raster, fl_color_mode mode, fl_image *image);
/* Describes the image and sets its pixels, which may be the raster's own. */
fl_status fl_raster_finish(const fl_raster *raster, fl_color_mode mode, fl_image *image,
                           fl_arena *arena, fl_error *err);
/* A sink that fills the raster's pixels. */
fl_strip_sink fl_raster_sink(fl_raster *raster);
/* As fl_image_read(), through a reader that sends a rectangle of the `stored` image, in its own
 * kind. Rows of grey must have a planar strip's slack. */
fl_status fl_raster_read(const fl_raster *stored, fl_color_mode mode, fl_image_reader *read_stored,
                         fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                         fl_arena *arena, fl_error *err);

/* Where `rect` of the upright image lies in the stored one, which is `width` by `height`. */
fl_rect fl_stored_rect(fl_rect rect, fl_orientation orientation, int32_t width, int32_t height);

#endif
