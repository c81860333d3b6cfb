/* Blurs of whole images that give exactly the bytes of Pillow, or of PyTorch. The result does not
 * depend on `isa`, which must be supported. `out` has the size of `in`, and is apart from it. */
#ifndef FL_KERNELS_BLUR_H
#define FL_KERNELS_BLUR_H

#include "kernels/planes.h"

/* Each tap is added by itself, so Pillow's running sum is the faster way beyond this. */
#define FL_MAX_BOX_RADIUS 20

/* ImageFilter.BoxBlur, `passes` times each way. The radii are from 0 to FL_MAX_BOX_RADIUS.
 * False if memory ran out. */
bool fl_box_blur(fl_isa isa, fl_planes in, float radius_x, float radius_y, int32_t passes,
                 uint8_t *out, fl_arena *arena);

#define FL_GAUSSIAN_PASSES 3

/* The radius of the box blurs that ImageFilter.GaussianBlur is made of. */
float fl_gaussian_box_radius(float sigma);

#define FL_MAX_CONVOLUTION_RADIUS 127

/* The 2 * radius + 1 weights of one direction. */
typedef struct fl_taps {
    const float *weights;
    int32_t radius;
} fl_taps;

/* Whether the radius is in range and less than `size`, and the weights make a mean. */
bool fl_taps_fit(fl_taps taps, int32_t size);

/* torchvision's blur of bytes: a float32 convolution with the product of two fitting kernels, over
 * a reflected border, rounded to even. Each sum is a chain of fused multiply-adds, row by row, as
 * in oneDNN, which PyTorch uses for colour images and for grey ones with more than 3 taps each way.
 * False if memory ran out. */
bool fl_convolve(fl_isa isa, fl_planes in, fl_taps columns, fl_taps rows, uint8_t *out,
                 fl_arena *arena);

/* One pass of a box blur. The two taps just outside the radius have a weight of their own. */
typedef struct fl_box_pass {
    size_t radius, step;                 /* `step` leads from one tap to the next */
    uint32_t inner_weight, outer_weight; /* of 24 bits */
} fl_box_pass;

typedef struct fl_blur_kernels {
    /* It makes whole words of four levels. */
    void (*box)(const uint8_t *center, fl_box_pass pass, size_t words, uint8_t *out);
    /* As blur_across in color.h, but it also marks each sum within `margin` of a tie with a 1. */
    void (*across)(const float *in, const float *weights, int32_t radius, float margin,
                   size_t count, uint8_t *out, uint8_t *marks);
    /* The chain of multiply-adds for FL_CHAINS blocks at once, each given by its corner. */
    void (*chains)(const uint8_t *const *corners, size_t stride_bytes, fl_taps columns,
                   fl_taps rows, uint8_t *levels);
} fl_blur_kernels;

#define FL_CHAINS 8

extern const fl_blur_kernels fl_blur_kernels_avx2;

#endif
