/* Moving masks, whose pixels are labels and so are never blended. */
#ifndef FL_KERNELS_MASKS_H
#define FL_KERNELS_MASKS_H

#include "base/arena.h"

/* Packed planes of one size. */
typedef struct fl_mask_source {
    const void *pixels;
    size_t item_bytes;
    int32_t width, height;
    int64_t count;
    const int64_t *planes; /* which `count` planes to take; NULL takes the first */
    uint8_t fill;          /* what lies outside */
} fl_mask_source;

/* These write packed planes of `width` by `height`, and are false if memory ran out. */

/* Pixel (x, y) is the source's (columns[x], rows[y]), or the fill if either is negative. */
bool fl_pick_masks(const fl_mask_source *source, const int32_t *columns, int32_t width,
                   const int32_t *rows, int32_t height, fl_arena *scratch, void *out);
/* Each pixel is the one that fl_warp_planes() takes as the nearest. */
bool fl_warp_masks(const fl_mask_source *source, const double inverse[6], int32_t width,
                   int32_t height, fl_arena *scratch, void *out);

/* Sets `count` whole numbers of `item_bytes` each. */
void fl_fill_items(void *out, size_t count, size_t item_bytes, uint8_t fill);

#endif
