/* The loops that the renderer is made of. The scalar ones, in rows.c, are the specification. */
#ifndef FL_KERNELS_ROWS_H
#define FL_KERNELS_ROWS_H

#include "base/cpu.h"
#include "kernels/axis.h"

/* Blend, widen and narrow take a multiple of this many levels. What pads a row to that length is
 * arbitrary, and so is what they make of it. */
#define FL_BLEND_BLOCK 32

/* Level x of channel c becomes the float32 x * high[c] + (x * low[c] + bias[c]). The factors have
 * 16 significant bits, so both products are exact and a fused multiply-add changes nothing. */
typedef struct fl_levels {
    fl_dtype dtype;
    bool may_stream; /* stores may go round the cache until the next fence */
    float high[FL_MAX_CHANNELS], low[FL_MAX_CHANNELS], bias[FL_MAX_CHANNELS];
} fl_levels;

fl_levels fl_levels_of(const fl_pixel_format *format, int32_t channels, bool may_stream);

/* Interleaved rows to turn into packed planes. */
typedef struct fl_split {
    const uint8_t *pixels;
    ptrdiff_t stride_bytes;
    int32_t width, rows, channels;
    bool flip_x;
    uint8_t *planes;
    size_t plane_bytes;
} fl_split;

#define FL_FLOAT_ROW_TAPS 4

/* One output row of the usual recipes: blend, then convert each plane to float32. */
typedef struct fl_float_row {
    int32_t *const *rows;   /* each holds packed planes */
    const int32_t *weights; /* none is negative, so no sum needs clamping */
    int32_t taps;           /* at most FL_FLOAT_ROW_TAPS */
    size_t width;           /* a multiple of FL_BLEND_BLOCK */
    size_t channels;
    const fl_levels *levels;
    float *out;
    size_t out_step; /* from plane to plane; a multiple of the width */
} fl_float_row;

/* Unless it says otherwise, a kernel touches nothing past the end of its input or its output. */
typedef struct fl_row_kernels {
    void (*weigh)(fl_axis *axis);
    /* Readies a weighed axis for `resize`. False if memory ran out. */
    bool (*arrange)(fl_axis *axis, fl_arena *arena);
    /* Resizes one row of each plane, which has FL_STRIP_SLACK_BYTES after it, and may fill the
     * result up to a multiple of FL_BLEND_BLOCK.
     * The results are 0 to 255, and stay 32 bits wide because blend multiplies them so. */
    void (*resize)(const fl_axis *axis, const uint8_t *const *planes, int32_t plane_count,
                   int32_t *out, size_t plane_step);
    /* The weighted sum of `taps` rows. The weights are FL_AXIS_BLOCK apart. */
    void (*blend)(int32_t *const *rows, const int32_t *weights, int32_t taps, size_t count,
                  uint8_t *out);
    void (*widen)(const uint8_t *in, size_t count, int32_t *out);
    void (*narrow)(const int32_t *in, size_t count, uint8_t *out);
    void (*split)(const fl_split *split);
    void (*merge)(const uint8_t *const *planes, int32_t channels, size_t pixels, uint8_t *out);
    /* Writes floats. The `count` levels are whole pixels of `channels`, from `first_channel` on. */
    void (*convert)(const fl_levels *levels, int32_t first_channel, int32_t channels,
                    const uint8_t *in, size_t count, void *out);
    /* A short cut that leaves out the bytes between two kernels. It may be NULL. */
    void (*blend_floats)(const fl_float_row *row);
    /* Puts streamed stores before all later ones. NULL where none are streamed. */
    void (*fence)(void);
} fl_row_kernels;

/* `isa` must be supported. */
fl_row_kernels fl_row_kernels_for(fl_isa isa);

void fl_upgrade_resize_avx2(fl_row_kernels *kernels);
void fl_upgrade_output_avx2(fl_row_kernels *kernels);
void fl_upgrade_resize_avx512(fl_row_kernels *kernels);
void fl_upgrade_resize_neon(fl_row_kernels *kernels);
void fl_upgrade_output_neon(fl_row_kernels *kernels);

/* AVX-512 leaves to this the axes with the most taps. */
void fl_resize_avx2(const fl_axis *axis, const uint8_t *const *planes, int32_t plane_count,
                    int32_t *out, size_t plane_step);

/* A loop that its callers specialise, by passing constants. */
#define FL_SPECIALISED static inline __attribute__((always_inline))

/* Vector kernels leave to these what is shorter than a vector. */
void fl_split_scalar(const fl_split *split);
void fl_merge_scalar(const uint8_t *const *planes, int32_t channels, size_t pixels, uint8_t *out);
void fl_convert_scalar(const fl_levels *levels, int32_t first_channel, int32_t channels,
                       const uint8_t *in, size_t count, void *out);

#endif
