#include "kernels/frames.h"

#include "data/value.h"
#include "kernels/rows.h"

#include <string.h>

bool fl_convert_into_frame(const fl_frame_spec *spec, fl_arena *scratch) {
    fl_row_kernels kernels = fl_row_kernels_for(fl_isa_active());
    fl_levels levels = fl_levels_of(spec->format, spec->channels, spec->is_final);
    int32_t planes = spec->format->is_planar ? spec->channels : 1, depth = spec->channels / planes;
    size_t width = (size_t)spec->width, pixel_bytes = fl_dtype_bytes(levels.dtype) * (size_t)depth;
    size_t row_bytes = (size_t)spec->frame_width * pixel_bytes, used_bytes = width * pixel_bytes;
    size_t plane_bytes = row_bytes * (size_t)spec->frame_height;
    fl_split split = {.width = spec->width,
                      .rows = 1,
                      .channels = spec->channels,
                      .planes = fl_arena_alloc(scratch, width, (size_t)planes),
                      .plane_bytes = width};
    if (!split.planes)
        return false;
    uint8_t *out = spec->out;
    for (size_t y = 0; y < (size_t)spec->height; y++, out += row_bytes) {
        split.pixels = spec->pixels + y * width * (size_t)spec->channels;
        if (planes > 1)
            kernels.split(&split);
        for (int32_t plane = 0; plane < planes; plane++) {
            uint8_t *row = out + (size_t)plane * plane_bytes;
            kernels.convert(&levels, plane, depth,
                            planes > 1 ? split.planes + (size_t)plane * width : split.pixels,
                            width * (size_t)depth, row);
            memset(row + used_bytes, 0, row_bytes - used_bytes);
        }
    }
    for (int32_t plane = 0; plane < planes; plane++)
        memset(out + (size_t)plane * plane_bytes, 0,
               (size_t)(spec->frame_height - spec->height) * row_bytes);
    if (levels.may_stream && kernels.fence)
        kernels.fence();
    return true;
}
