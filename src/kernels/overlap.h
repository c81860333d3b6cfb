/* The overlap of boxes with many anchors: the area that two share, over the area that they cover.
 */
#ifndef FL_KERNELS_OVERLAP_H
#define FL_KERNELS_OVERLAP_H

#include "base/arena.h"

#define FL_ANCHOR_BLOCK 16

/* Neighbouring anchors, side by side for vectors, and the box around them all. */
typedef struct fl_anchor_block {
    float bounds[4];
    float sides[4][FL_ANCHOR_BLOCK];
    float areas[FL_ANCHOR_BLOCK];
} fl_anchor_block;

typedef struct fl_anchors {
    fl_anchor_block *blocks;
    size_t count, block_count;
} fl_anchors;

/* `boxes` are left, top, right and bottom, and each has an area. False if memory ran out. */
bool fl_anchors_pack(const float *boxes, size_t count, fl_arena *arena, fl_anchors *out);

/* Where `box` overlaps anchor i more than best[i], it sets best[i] and makes matches[i] `index`.
 * Both arrays cover whole blocks. The result is the first anchor of those that the box overlaps
 * most, or -1 if it overlaps none. */
int32_t fl_anchors_compare(const fl_anchors *anchors, const float box[4], int32_t index,
                           float *best, int32_t *matches);

#endif
