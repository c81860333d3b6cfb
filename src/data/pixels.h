/* How pixels pass from a decoder to the kernels that resize and write them. */
#ifndef FL_DATA_PIXELS_H
#define FL_DATA_PIXELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FL_MAX_CHANNELS 4

/* The most pixels that an image may have, decoded or resized: twice Pillow's warning level, which
 * is where Pillow refuses too. */
#define FL_MAX_PIXELS INT64_C(178956970)

/* The bytes after the last pixel of a planar strip's row that a kernel may read and ignore. */
#define FL_STRIP_SLACK_BYTES 64

typedef struct fl_rect {
    int32_t x, y, width, height;
} fl_rect;

/* Consecutive 8-bit rows of a rectangle, each as wide as it. */
typedef struct fl_strip {
    /* Planar: one pointer a channel, with FL_STRIP_SLACK_BYTES readable after each row; grey shown
     * as colour gives the same pointer three times. Interleaved: plane[0] alone, with no slack. */
    const uint8_t *plane[FL_MAX_CHANNELS];
    bool is_interleaved;
    size_t stride_bytes;
    int32_t first_row; /* from the rectangle's top */
    int32_t rows;
} fl_strip;

/* Takes a rectangle from top to bottom. A strip is valid during the call only. A strip that starts
 * at row 0 starts the image afresh, which lets one decoder take over from another. */
typedef struct fl_strip_sink {
    void (*write)(void *user, const fl_strip *strip);
    void *user;
} fl_strip_sink;

#endif
