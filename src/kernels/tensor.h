/* Loops that give exactly the values of a framework's own conversions, whatever their rounding.
 * None touches anything past the end of its input or its output. */
#ifndef FL_KERNELS_TENSOR_H
#define FL_KERNELS_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FL_LEVELS 256

typedef struct fl_level_tables {
    const void *items; /* FL_LEVELS for each channel */
    size_t item_bytes; /* 2 or 4 */
    bool may_stream;   /* as in fl_levels */
} fl_level_tables;

/* Replaces each level by its item in its channel's table. The `count` levels are whole pixels of
 * `channels`, which is 1 or 3, from `first_channel` on. */
void fl_map_levels(const fl_level_tables *tables, int32_t first_channel, int32_t channels,
                   const uint8_t *in, size_t count, void *out);
/* One channel's items of 4 bytes, round the cache. `out` is whole cache lines. */
void fl_stream_levels_avx2(const void *table, const uint8_t *in, size_t count, void *out);

/* (in - mean) / std, rounded after each step. */
void fl_standardize(const float *in, size_t count, float mean, float std, float *out);
void fl_standardize_avx2(const float *in, size_t count, float mean, float std, float *out);

#endif
