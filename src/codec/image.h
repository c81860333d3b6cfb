/* Decodes an image in memory. The decoder is chosen by content. Any thread; nothing needs clean-up
 * but the arena. Messages give the cause alone, as the caller knows the file's name.
 *
 * Whether a file fails never depends on the rectangle that is asked for, or on any cache. */
#ifndef FL_CODEC_IMAGE_H
#define FL_CODEC_IMAGE_H

#include "base/arena.h"
#include "data/pixels.h"

#include <feedline/feedline.h>

typedef enum fl_color_mode {
    FL_COLOR_RGB,       /* Pillow's convert("RGB") */
    FL_COLOR_GRAY,      /* Pillow's convert("L") */
    FL_COLOR_UNCHANGED, /* the file's own channels; a palette image gives its indices */
} fl_color_mode;

typedef struct fl_decode_options {
    fl_color_mode mode;
    bool apply_exif_orientation;
    bool use_entry_points; /* read and add to the cache's JPEG entry points */
} fl_decode_options;

typedef struct fl_image {
    int32_t width, height, channels; /* after the mode and the orientation */
    fl_dtype dtype; /* FL_UINT8, but for wider grey in FL_COLOR_UNCHANGED, which sets `pixels` */
    /* The whole image, packed and interleaved, if its format is decoded at once. Otherwise NULL,
     * and fl_image_read() decodes what is asked for. */
    const void *pixels;
    void *decoder;
} fl_image;

/* Refuses an image past FL_MAX_PIXELS before allocating for it. `encoded` and `arena` must outlive
 * the image. No byte past `encoded` is read. */
fl_status fl_image_open(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                        fl_arena *arena, fl_error *err);

/* For an image with no `pixels`: sends the rows of `rect` to `sink`. With a `shrink` of 2, 4 or 8,
 * the image is DCT-scaled to ceil(size / shrink), and `rect` lies in that. Otherwise it is 1. */
fl_status fl_image_read(const fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                        fl_arena *arena, fl_error *err);

/* Decodes a format that the library does not know. It fills in everything but `decoder`, with the
 * pixels in `arena`, and honours the options and FL_MAX_PIXELS. It runs on many threads at once. */
typedef fl_status (*fl_fallback_decoder)(fl_image *image, fl_bytes encoded,
                                         const fl_decode_options *options, fl_arena *arena,
                                         fl_error *err);
void fl_set_fallback_decoder(fl_fallback_decoder decoder);

#endif
