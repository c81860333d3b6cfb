/* The one pass that gives a deferred image its pixels: a crop of a checked JPEG or of pixels in
 * memory is resized, cut, flipped and converted. Python keeps the record of what is to be done.
 * Any thread; nothing needs clean-up but the arena. */
#ifndef FL_OPS_DEFERRED_H
#define FL_OPS_DEFERRED_H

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
    fl_rect crop; /* inside the source, and not empty */
    /* From the crop on. Its channels are 3 to show grey as colour, and otherwise the source's. The
     * source's size, the format and the output are not read. */
    fl_render_spec render;
    bool is_planar;
    bool is_bgr;
    const void *tables; /* as in fl_map_levels(), or NULL for the levels themselves */
    size_t item_bytes;
    void *out;
} fl_deferred_job;

/* False if memory ran out, or as fl_jpeg_read_from(). */
bool fl_deferred_render(const fl_deferred_job *job, fl_arena *arena);

#endif
