/* An object's outline as the index stores it, and its mask, which is pycocotools' to the pixel.
 *
 * A shape is empty, or one byte for its kind and then unsigned LEB128 numbers:
 * - polygons: x and y of each point in fifths of a pixel, each as its difference d from the
 *   polygon's last point (2d + 1, or -2d if d is negative), and a 0 after each polygon;
 * - runs: the lengths of the runs of 0 and 1 in turn, down each column from the left. */
#ifndef FL_SOURCES_COCO_SHAPES_H
#define FL_SOURCES_COCO_SHAPES_H

#include "data/strings.h"

/* How far from the origin a polygon's point may lie, in pixels. */
#define FL_MAX_COORDINATE 1e8

typedef enum fl_shape_kind {
    FL_SHAPE_POLYGONS = 1,
    FL_SHAPE_RUNS = 2,
} fl_shape_kind;

/* Shapes end to end. A zeroed struct is empty, and `bytes` is yours to free. */
typedef struct fl_shape_writer {
    uint8_t *bytes;
    size_t size, capacity;
    bool is_out_of_memory; /* once set, what is written means nothing */
    int32_t last[2];
    size_t coordinates; /* of the open polygon */
    uint64_t pixels;    /* in the runs of the last shape */
} fl_shape_writer;

void fl_shape_begin(fl_shape_writer *writer, fl_shape_kind kind);
/* These are false for bad input. */
bool fl_shape_add_coordinate(fl_shape_writer *writer, double pixels);
bool fl_shape_end_polygon(fl_shape_writer *writer);
bool fl_shape_add_run(fl_shape_writer *writer, int64_t length);
/* Runs as the text that pycocotools compresses them to. */
bool fl_shape_add_compressed(fl_shape_writer *writer, fl_slice text);

/* Sets the object's pixels to 1 in a mask that starts as zeros. `scratch` is width * (height + 1)
 * zeros, and is so again afterwards. False if the bytes are no shape. */
bool fl_shape_draw(fl_bytes shape, int32_t width, int32_t height, uint8_t *scratch, uint8_t *mask);

#endif
