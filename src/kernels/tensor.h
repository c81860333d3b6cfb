/* Loops that give exactly the values of a framework's own conversions, whatever their rounding.
 * None touches anything past the end of its input or its output. */
#ifndef FL_KERNELS_TENSOR_H
#define FL_KERNELS_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#define FL_LEVELS 256

/* Replaces each level of `pixels` interleaved pixels by its item in its channel's table. `tables`
 * has FL_LEVELS items for each of the 1 or 3 channels, and an item has 1, 2, 4 or 8 bytes. */
void fl_map_levels(const uint8_t *levels, size_t pixels, int32_t channels, const void *tables,
                   size_t item_bytes, void *out);

/* (in - mean) / std, rounded after each step. `out` may be `in`. */
void fl_standardize(const float *in, size_t count, float mean, float std, float *out);
void fl_standardize_avx2(const float *in, size_t count, float mean, float std, float *out);

#endif
