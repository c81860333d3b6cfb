/* The way from blocks of coefficients to strips of RGB: a ring of MCU rows for each component,
 * which may be filled in any order and is emptied from the top. */
#ifndef FL_CODEC_JPEG_PLANES_H
#define FL_CODEC_JPEG_PLANES_H

#include "codec/jpeg/frame.h"
#include "data/pixels.h"

/* The rows of MCUs that may be in progress, counting from the first that is not complete. */
#define FL_JPEG_OPEN_ROWS 7
#define FL_JPEG_MOST_OPEN_ROWS 63

/* A rectangle of MCUs. The ends are exclusive. */
typedef struct fl_jpeg_window {
    uint32_t left, right, top, bottom;
} fl_jpeg_window;

/* A rectangle of the image once its sides are divided by `shrink`, which is 1, 2, 4 or 8. */
typedef struct fl_jpeg_cut {
    fl_rect rect;
    int32_t shrink;
} fl_jpeg_cut;

typedef struct fl_jpeg_planes fl_jpeg_planes;

/* The MCUs that the pixels of `cut` depend on. */
fl_jpeg_window fl_jpeg_window_of(const fl_jpeg_frame *frame, fl_jpeg_cut cut);

/* `open_rows` is one less than a power of two. NULL if memory ran out. */
fl_jpeg_planes *fl_jpeg_planes_create_open(const fl_jpeg_frame *frame, fl_jpeg_cut cut,
                                           uint32_t open_rows, fl_strip_sink sink,
                                           const fl_jpeg_kernels *kernels, fl_arena *arena);

static inline fl_jpeg_planes *fl_jpeg_planes_create(const fl_jpeg_frame *frame, fl_jpeg_cut cut,
                                                    fl_strip_sink sink,
                                                    const fl_jpeg_kernels *kernels,
                                                    fl_arena *arena) {
    return fl_jpeg_planes_create_open(frame, cut, FL_JPEG_OPEN_ROWS, sink, kernels, arena);
}

/* Takes `count` MCUs of one row, inside the window, and zeroes their blocks. */
void fl_jpeg_planes_add(fl_jpeg_planes *planes, uint32_t row, uint32_t column, uint32_t count,
                        int16_t *blocks);

/* The same for `count` adjacent blocks of one component, whose rows and columns are its own. Luma
 * blocks that the rectangle does not touch may be left out. */
void fl_jpeg_planes_add_blocks(fl_jpeg_planes *planes, int component, uint32_t row, uint32_t column,
                               uint32_t count, int16_t *blocks);

/* Called for each row of the window in order, once it is whole. Sends what can now be sent. */
void fl_jpeg_planes_complete(fl_jpeg_planes *planes, uint32_t row);

#endif
