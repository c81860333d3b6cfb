/* YUV to RGB, a row at a time. The scalar loop is the specification.
 *
 * Samples are scaled to 15 bits and centred. Each is multiplied by a factor with 13 bits after the
 * point, and rounded to 1/32 of a level; the sums are rounded to whole levels. A chroma sample
 * serves each of the pixels that it covers. */
#ifndef MEDIA_VIDEO_COLOR_H
#define MEDIA_VIDEO_COLOR_H

#include <stdbool.h>
#include <stdint.h>

typedef struct color_matrix {
    int16_t black, luma, red_v, green_u, green_v, blue_u;
    int depth; /* 8 to 14 bits. Above 8, a sample is a uint16_t */
} color_matrix;

typedef struct color_row {
    const uint8_t *y, *u, *v; /* the first pixel's samples */
    uint8_t *red, *green, *blue;
    int32_t width;
    bool is_halved; /* a chroma sample serves two pixels */
    bool is_odd;    /* the first pixel is the second of such a pair */
} color_row;

/* From the shares that red and blue have in luma. */
color_matrix color_matrix_of(double red, double blue, bool is_full_range, int depth);
/* One that takes no notice of chroma. */
color_matrix color_matrix_of_gray(bool is_full_range, int depth);

/* None touches a byte outside the row. */
typedef void color_kernel(const color_matrix *matrix, const color_row *row);
color_kernel color_convert_scalar, color_convert_avx2;
color_kernel *color_best_kernel(void);

#endif
