/* The one pass that gives a deferred image its pixels: a crop of a checked JPEG or of pixels in
 * memory is resized, cut, flipped and converted. Python keeps the record of what is to be done.
 * Any thread; nothing needs clean-up but the arena. */
#ifndef FL_OPS_IMAGE_DEFERRED_H
#define FL_OPS_IMAGE_DEFERRED_H

#include "codec/jpeg/decoder.h"
#include "kernels/render.h"

typedef struct fl_deferred_source {
    int32_t width, height;
    int32_t channels; /* 1 or 3 */
    /* Packed planes; or with `pixel_bytes`, packed pixels whose first bytes are the channels. */
    const uint8_t *pixels;
    int32_t pixel_bytes;
    /* With no `pixels`: a JPEG that fl_jpeg_check() has passed, and what that gave. */
    fl_bytes jpeg;
    fl_jpeg_entries entries;
} fl_deferred_source;

typedef struct fl_deferred_job {
    fl_deferred_source source;
    int32_t crop_x, crop_y; /* the crop, which lies inside the source, is the source of `render` */
    fl_render_spec render;  /* with the source's channels, or 3 to show grey as colour */
    bool is_bgr;
} fl_deferred_job;

/* False if memory ran out, or as fl_jpeg_read_from(). */
bool fl_deferred_render(const fl_deferred_job *job, fl_arena *arena);

#endif
