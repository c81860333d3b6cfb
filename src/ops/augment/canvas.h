/* A view's pixels as planes that can be changed in place, and the changes that operations share. */
#ifndef FL_OPS_AUGMENT_CANVAS_H
#define FL_OPS_AUGMENT_CANVAS_H

#include "kernels/color.h"
#include "ops/op.h"

typedef struct fl_canvas {
    fl_arena *arena;
    const fl_color_kernels *kernels;
    int32_t width, height, channels;
    size_t area;
    uint8_t *planes; /* packed, with a row and FL_STRIP_SLACK_BYTES of zeros after the last */
} fl_canvas;

static inline uint8_t *fl_canvas_plane(const fl_canvas *canvas, int32_t channel) {
    return canvas->planes + (size_t)channel * canvas->area;
}

/* Gives a canvas new planes of this size, which hold anything. The old ones stay readable. */
fl_status fl_canvas_allocate(fl_canvas *canvas, int32_t width, int32_t height, fl_error *err);
/* Does the view's work so far, in one pass. */
fl_status fl_canvas_take(fl_canvas *canvas, fl_view *view, fl_error *err);
/* Makes the canvas the view's source, so that later operations fuse again. */
fl_status fl_canvas_give(const fl_canvas *canvas, fl_view *view, fl_error *err);

/* Refuses, with `status`, any number of channels but 1 and 3. A free one passes. */
fl_status fl_check_color_channels(int64_t channels, fl_status status, fl_error *err);
/* The same as an operation's `reshape`. */
fl_status fl_reshape_color(const fl_op *op, fl_value *type, fl_error *err);

/* Each has the meaning of torchvision's function, and the bytes that it gives on a Pillow image. */
typedef enum fl_color_change {
    FL_BRIGHTNESS,
    FL_CONTRAST,
    FL_SATURATION,
    FL_HUE,
    FL_SHARPNESS,
    FL_POSTERIZE, /* to this many bits */
    FL_SOLARIZE,  /* from this level up; so 0 inverts */
    FL_AUTOCONTRAST,
    FL_EQUALIZE,
    FL_GRAYSCALE, /* with this many channels */
    /* These are timm's. */
    FL_SOLARIZE_ADD, /* adds up to 128 to the levels below 128 */
    FL_PILLOW_BLUR,  /* ImageFilter.GaussianBlur, with a radius of up to FL_MAX_BOX_RADIUS */
} fl_color_change;

/* The canvas has 1 or 3 channels. */
fl_status fl_canvas_change(fl_canvas *canvas, fl_color_change change, double amount, fl_error *err);
/* Takes a canvas, makes one change and gives it back. */
fl_status fl_change_color(fl_view *view, fl_color_change change, double amount, fl_error *err);

#endif
