#include "kernels/tensor.h"

#include "kernels/rows.h"

#include <string.h>

FL_SPECIALISED void map_levels(size_t channels, size_t item_bytes, const uint8_t *restrict items,
                               const uint8_t *restrict in, size_t count, uint8_t *restrict out) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += channels)
        for (size_t c = 0; c < channels; c++)
            memcpy(out + (i + c) * item_bytes, items + (c * FL_LEVELS + in[i + c]) * item_bytes,
                   item_bytes);
}

void fl_map_levels(const fl_level_tables *tables, int32_t first_channel, int32_t channels,
                   const uint8_t *in, size_t count, void *out) {
    size_t item_bytes = tables->item_bytes;
    const uint8_t *items =
        (const uint8_t *)tables->items + (size_t)first_channel * FL_LEVELS * item_bytes;
#if defined(__x86_64__)
    if (tables->may_stream && channels == 1 && item_bytes == 4 &&
        fl_isa_has_avx2(fl_isa_active()) &&
        ((uintptr_t)out | count * item_bytes) % FL_CACHE_LINE == 0) {
        fl_stream_levels_avx2(items, in, count, out);
        return;
    }
#endif
    if (channels == 1 && item_bytes == 2)
        map_levels(1, 2, items, in, count, out);
    else if (channels == 1)
        map_levels(1, 4, items, in, count, out);
    else if (item_bytes == 2)
        map_levels(3, 2, items, in, count, out);
    else
        map_levels(3, 4, items, in, count, out);
}

void fl_standardize(const float *in, size_t count, float mean, float std, float *out) {
#if defined(__x86_64__)
    if (fl_isa_has_avx2(fl_isa_active())) {
        fl_standardize_avx2(in, count, mean, std, out);
        return;
    }
#endif
    for (size_t i = 0; i < count; i++)
        out[i] = (in[i] - mean) / std;
}
