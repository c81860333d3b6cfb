/* Affine warps of planes. Nearest gives the bytes of Pillow's Image.transform(), and the other
 * filters are within one level of them, or equal at some cost. The result does not depend on the
 * instruction set. */
#ifndef FL_KERNELS_WARP_H
#define FL_KERNELS_WARP_H

#include "kernels/render.h"

typedef struct fl_warp {
    /* Packed, with a row and a byte more that may be read after the last. */
    const uint8_t *planes;
    int32_t width, height, channels;
    /* The result's point (x, y) comes from (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]), where
     * the first pixel's centre is (0.5, 0.5). All are finite. */
    const double *inverse;
    fl_filter filter; /* with no antialiasing */
    const uint8_t *fill;
    uint8_t *out; /* packed planes */
    int32_t out_width, out_height;
} fl_warp;

/* `isa` must be supported. False if memory ran out. */
bool fl_warp_planes(fl_isa isa, const fl_warp *warp, fl_arena *arena);

/* Whether the matrix and the sizes are small enough for fl_warp_planes_exactly(). */
bool fl_warp_can_be_exact(const fl_warp *warp);
/* The same with Pillow's bytes for every filter. It reads nothing after the planes. */
bool fl_warp_planes_exactly(fl_isa isa, const fl_warp *warp, fl_arena *arena);

/* One coordinate of the source, which is columns[x] + rows[y] + shift for the result's pixel
 * (x, y). Each table only rises or only falls. */
typedef struct fl_warp_terms {
    double *columns, *rows;
    double shift;
} fl_warp_terms;

/* It reads only `inverse`, `filter` and the result's size. False if memory ran out. */
bool fl_warp_tabulate(const fl_warp *warp, fl_arena *arena, fl_warp_terms *x, fl_warp_terms *y);

/* Pixels of one output row, which all come from inside the source. Pixel i is at
 * column_x[i] + row_x + shift_x, summed in that order, and likewise for y. */
typedef struct fl_warp_run {
    const fl_warp *warp;
    const double *column_x, *column_y;
    double row_x, row_y, shift_x, shift_y;
    size_t count; /* from 1 to FL_WARP_RUN */
    uint8_t *out; /* in the first plane */
} fl_warp_run;

#define FL_WARP_RUN 256
#define FL_WARP_BORDER ((size_t)2)
/* The exact loops may read this many bytes past their last border. */
#define FL_WARP_SLACK ((size_t)32)

typedef void (*fl_warp_kernel)(const fl_warp_run *run);

/* One for each filter. */
extern const fl_warp_kernel fl_warp_kernels_avx2[], fl_exact_warp_kernels_avx2[];

#endif
