/* An image with work still to be done on it. Neighbouring image operations only change the view,
 * and one pass then decodes, resizes and writes just the pixels that are left. When an operation
 * cannot be put off, the view does the work so far, so the result is always that of running the
 * operations one by one. */
#ifndef FL_OPS_VIEW_H
#define FL_OPS_VIEW_H

#include "base/meter.h"
#include "cache/keyed.h"
#include "codec/image.h"
#include "data/stacks.h"
#include "data/value.h"
#include "kernels/pad.h"
#include "kernels/render.h"
#include "ops/annotations.h"

/* The calling thread's meter and store, for operations to use. */
typedef struct fl_op_env {
    fl_meter *meter;
    fl_keyed *entry_points; /* or NULL */
    fl_stacks *stacks;      /* of the sample's batch, or NULL */
} fl_op_env;

struct fl_view;

/* A change to a view's finished pixels, made in place where they were written. */
typedef struct fl_retouch {
    struct fl_retouch *next;
    void (*apply)(const struct fl_retouch *retouch, const struct fl_view *view, void *pixels);
} fl_retouch;

/* Where a view lies in its whole image, had that been resized and flipped as the view was. */
typedef struct fl_placement {
    int32_t original_width, original_height;
    double x, y, width, height; /* the view's corner, and the whole image's size */
} fl_placement;

/* An RGB picture whose pixels are made as they are needed, such as a frame of a video. */
typedef struct fl_frame {
    int32_t width, height;
    /* Each row has FL_STRIP_SLACK_BYTES after it, which may be written too. */
    void (*convert)(const void *user, fl_rect rect, uint8_t *const planes[3], size_t stride_bytes);
    const void *user;
} fl_frame;

typedef struct fl_view {
    fl_arena *arena;
    fl_op_env env;
    fl_sample *sample;      /* that it is of, or NULL */
    fl_image image;         /* the source */
    fl_bytes encoded;       /* its file, while the source has no pixels */
    fl_keyed *entry_points; /* for that file, or NULL */
    const fl_frame *frame;  /* what gives the source's pixels, in place of a file; or NULL */
    bool is_flat;           /* it came as [H, W], with no dimension for channels */
    bool has_planes;        /* its pixels are as fl_view_of_planes() takes them */
    bool is_upright;        /* set before decoding, it has the EXIF orientation applied */
    bool may_shrink;        /* DCT scaling is allowed */
    fl_rect crop;           /* of the source */
    int32_t resized_width, resized_height; /* of the crop */
    fl_filter filter;
    fl_rect window; /* of the resized crop; its size is the view's */
    bool flip_x, flip_y;
    const fl_pixel_format *format; /* NULL keeps the source's type */
    fl_annotations *annotations;   /* the boxes and masks that move with it, or NULL */
    struct fl_view *partner;       /* the next of the views that an operation joins it with */
    fl_retouch *retouches;         /* in order; only with a format */
    fl_placement placement;        /* it does not follow warps or turns */
    /* Set in a stand-in for another view, which is `scale` times as wide and high. A stand-in has
     * no pixels, and passes its crops, resizes and flips on, scaled. */
    struct fl_view *scaled;
    int32_t scale;
} fl_view;

/* Refuses a type that is no uint8 image, with the remedy. Free dimensions pass. */
fl_status fl_check_image_type(const fl_value *type, const char *field, fl_error *err);
/* Refuses a size past FL_MAX_PIXELS. */
fl_status fl_check_pixel_count(int64_t width, int64_t height, fl_error *err);

/* Of an image's type, which is [H, W] or [H, W, C]. It may be free. */
static inline int64_t fl_channels_of(const fl_value *type) {
    return type->ndim == 3 ? type->shape[2] : 1;
}

/* Each starts a view whose `arena` and `env` are set. */
fl_status fl_view_of_pixels(fl_view *view, const fl_value *pixels, const char *field,
                            fl_error *err);
fl_status fl_view_of_encoded(fl_view *view, fl_bytes encoded, const fl_decode_options *options,
                             fl_error *err);
fl_status fl_view_of_frame(fl_view *view, const fl_frame *frame, fl_error *err);

/* Makes packed planes the source, with no work left to do. They become the view's own, and have a
 * row and FL_STRIP_SLACK_BYTES of zeros after the last. */
void fl_view_of_planes(fl_view *view, uint8_t *planes, int32_t width, int32_t height,
                       int32_t channels);
/* Those planes, to change in place, if there is still no work to do; else NULL. */
uint8_t *fl_view_planes(const fl_view *view);

/* These move boxes and masks too. `rect` lies inside the view. */
fl_status fl_view_crop(fl_view *view, fl_rect rect, fl_error *err);
/* `rect` may lie anywhere. */
fl_status fl_view_crop_padded(fl_view *view, fl_rect rect, fl_pad_mode mode,
                              const uint8_t fill[FL_MAX_CHANNELS], fl_error *err);
fl_status fl_view_resize(fl_view *view, int64_t width, int64_t height, fl_filter filter,
                         fl_error *err);
fl_status fl_view_flip(fl_view *view, bool is_vertical, fl_error *err);
/* By 0 to 3 quarter turns, anticlockwise. */
fl_status fl_view_turn(fl_view *view, int32_t quarters, fl_error *err);

/* Moves the boxes and masks, if there are any, for an operation that warps the pixels itself. Call
 * it while the view has its old size. As in Pillow, the point (x, y) of the result, which is
 * `width` by `height`, comes from (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]), where m is
 * `inverse` and the first pixel's centre is (0.5, 0.5). */
fl_status fl_view_warp_annotations(fl_view *view, const double inverse[6], int32_t width,
                                   int32_t height, fl_error *err);
/* Readies view->annotations, and fails unless the sample has boxes. */
fl_status fl_view_open_boxes(fl_view *view, fl_error *err);

/* Fills in what `spec` says of the work that is left, but not of the output. The result is by how
 * much DCT scaling shrinks the source first, or 1. */
int32_t fl_view_geometry(const fl_view *view, fl_render_spec *spec);
/* The type and shape of the result, with no data. */
fl_value fl_view_type(const fl_view *view);
/* Does the work. The pixels go to `out`, or if that is NULL to the arena, unless they exist
 * already. `is_final` is as in fl_render_spec. */
fl_status fl_view_finish(fl_view *view, void *out, bool is_final, fl_value *result, fl_error *err);
/* Does the work into larger planes of uint8, of this size, from `corner` in the first. */
fl_status fl_view_paste(fl_view *view, uint8_t *corner, int32_t width, int32_t height,
                        fl_error *err);

#endif
