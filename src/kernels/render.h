/* Resizes, crops, flips, converts and writes an image in one pass over strips of its rows.
 * The result does not depend on the instruction set, or on how the rows are cut into strips.
 * Each channel is resized to exactly the bytes that Pillow 13 gives. */
#ifndef FL_KERNELS_RENDER_H
#define FL_KERNELS_RENDER_H

#include "base/arena.h"
#include "base/cpu.h"
#include "data/pixels.h"

#include <feedline/feedline.h>

typedef enum fl_filter {
    FL_FILTER_NEAREST,
    FL_FILTER_BILINEAR,
    FL_FILTER_BICUBIC,
    /* Only a resize has these. */
    FL_FILTER_LANCZOS,
    FL_FILTER_BOX,
    FL_FILTER_HAMMING,
} fl_filter;

/* Whether it has negative weights, so that its sums need clamping. */
static inline bool fl_filter_overshoots(fl_filter filter) {
    return filter == FL_FILTER_BICUBIC || filter == FL_FILTER_LANCZOS;
}

/* How pixels are written. A float is (pixel / 255 - mean) / std. */
typedef struct fl_pixel_format {
    fl_dtype dtype; /* FL_UINT8, FL_FLOAT32, FL_FLOAT16 or FL_BFLOAT16 */
    bool is_planar; /* CHW, else HWC */
    double mean[FL_MAX_CHANNELS];
    double std[FL_MAX_CHANNELS];
} fl_pixel_format;

/* The steps, in order: resize the source, cut `window` from the result, flip that, and write it. */
typedef struct fl_render_spec {
    int32_t channels; /* 1 to FL_MAX_CHANNELS, each resized alone */
    int32_t source_width, source_height;
    int32_t resized_width, resized_height; /* an axis that keeps its size is copied */
    fl_filter filter;                      /* Pillow's, with antialiasing */
    fl_rect window;                        /* inside the resized image, and not empty */
    bool flip_x, flip_y;
    const fl_pixel_format *format;
    void *out;     /* packed, and aligned to its dtype; nothing around it is touched */
    bool is_final; /* this core will not read `out` soon, so stores may go round the cache */
    /* Pillow's `box`: the left, top, right and bottom of the part that is resized, inside the
     * source and not empty. Unlike a crop, it lets the filter reach outside. NULL for all. */
    const float *box;
    bool is_across_first; /* always the horizontal pass first, as in Pillow before 13 */
    /* Or NULL. For 1 or 3 channels, each one's float for each of the 256 levels, which take the
     * place of the format's formula. */
    const void *tables;
    /* Or zeros. The size of a larger image, of which the result is the part that starts at `out`.
     */
    int32_t frame_width, frame_height;
} fl_render_spec;

struct fl_axis;
/* Says what is wanted of each axis. The result is whether the vertical pass comes first. */
bool fl_plan_axes(const fl_render_spec *spec, struct fl_axis *across, struct fl_axis *down);

typedef struct fl_renderer fl_renderer;

/* The renderer lives in `arena` and needs no clean-up. NULL if memory ran out. */
fl_renderer *fl_renderer_create(const fl_render_spec *spec, fl_arena *arena);
/* The same with a chosen instruction set, which must be supported. */
fl_renderer *fl_renderer_create_for(fl_isa isa, const fl_render_spec *spec, fl_arena *arena);
/* The part of the source that the window depends on. Strips are rows of this rectangle. */
fl_rect fl_renderer_input(const fl_renderer *renderer);
/* `out` is complete, and may be handed to another thread, once the last row has been written. */
void fl_renderer_write(fl_renderer *renderer, const fl_strip *strip);

#endif
