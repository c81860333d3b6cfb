/* Converts an image to floats in the top left corner of a larger frame, and zeroes the rest. */
#ifndef FL_KERNELS_FRAMES_H
#define FL_KERNELS_FRAMES_H

#include "kernels/render.h"

typedef struct fl_frame_spec {
    const uint8_t *pixels; /* packed and interleaved */
    int32_t width, height, channels;
    int32_t frame_width, frame_height;
    const fl_pixel_format *format; /* of floats, which are the renderer's to the bit */
    void *out;
    bool is_final; /* as in fl_render_spec */
} fl_frame_spec;

/* False if memory ran out. */
bool fl_convert_into_frame(const fl_frame_spec *spec, fl_arena *scratch);

#endif
