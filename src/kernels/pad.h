/* Crops that reach outside the image. */
#ifndef FL_KERNELS_PAD_H
#define FL_KERNELS_PAD_H

#include "data/pixels.h"

/* What lies beside the pixels a b c, as in numpy.pad. Mirrors repeat at any distance. */
typedef enum fl_pad_mode {
    FL_PAD_CONSTANT,  /* fill fill | a b c */
    FL_PAD_EDGE,      /* a a | a b c */
    FL_PAD_REFLECT,   /* c b | a b c */
    FL_PAD_SYMMETRIC, /* b a | a b c */
} fl_pad_mode;

/* The place in [0, size) whose pixel shows at `place`. The mode is not FL_PAD_CONSTANT. */
size_t fl_pad_fold(int64_t place, int64_t size, fl_pad_mode mode);

/* Copies `rect`, which may lie partly or wholly outside the interleaved image, to `out`, packed and
 * interleaved. Neither the image nor `rect` is empty. Only FL_PAD_CONSTANT reads `fill`. */
void fl_crop_padded(const uint8_t *pixels, size_t stride_bytes, int32_t width, int32_t height,
                    int32_t channels, fl_rect rect, fl_pad_mode mode,
                    const uint8_t fill[FL_MAX_CHANNELS], uint8_t *out);

/* Makes the rows of packed, interleaved pixels their columns. */
void fl_transpose_pixels(const uint8_t *pixels, int32_t width, int32_t height, int32_t channels,
                         uint8_t *out);

#endif
