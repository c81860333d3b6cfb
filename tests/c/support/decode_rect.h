/* Decodes a rectangle of any image to packed pixels, for comparing. */
#ifndef TESTS_SUPPORT_DECODE_RECT_H
#define TESTS_SUPPORT_DECODE_RECT_H

#include "base/random.h"
#include "codec/image.h"

typedef struct packed_image {
    const uint8_t *pixels;
    int32_t width, height;
    size_t pixel_bytes;
} packed_image;

/* The rectangle of everything that `image` gives at `shrink`, which an image with pixels ignores.
 */
fl_rect whole_rect(const fl_image *image, int32_t shrink);
/* A part of `whole`, which is often thin and often touches an edge. */
fl_rect random_part(fl_rng *rng, fl_rect whole);

/* Aborts if the strips are not the rectangle's rows in order. */
fl_status decode_rect(fl_image *image, fl_rect rect, int32_t shrink, packed_image *out,
                      fl_arena *arena, fl_error *err);

bool is_part_of(const packed_image *part, const packed_image *whole, fl_rect rect);

#endif
