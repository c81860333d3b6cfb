#include "ops/image/deferred.h"

#include "kernels/rows.h"

#include <string.h>

/* Interleaved pixels are split this many rows at a time, which stay in the cache. */
#define STRIP_ROWS 8

typedef struct renderer_sink {
    fl_renderer *renderer;
    bool is_bgr;
} renderer_sink;

static void write_strip(void *user, const fl_strip *strip) {
    const renderer_sink *sink = user;
    fl_strip ordered = *strip;
    if (sink->is_bgr) {
        ordered.plane[0] = strip->plane[2];
        ordered.plane[2] = strip->plane[0];
    }
    fl_renderer_write(sink->renderer, &ordered);
}

/* Grey gives its one plane three times. */
static fl_strip strip_of(const uint8_t *corner, size_t plane_bytes, int32_t channels,
                         size_t stride_bytes, int32_t first_row, int32_t rows) {
    size_t step = channels == 1 ? 0 : plane_bytes;
    return (fl_strip){.plane = {corner, corner + step, corner + 2 * step},
                      .stride_bytes = stride_bytes,
                      .first_row = first_row,
                      .rows = rows};
}

/* The last rows of the last plane may lack the slack that a strip needs, so those are copied. */
static bool send_planes(const fl_deferred_source *source, fl_rect rect, renderer_sink *sink,
                        fl_arena *arena) {
    size_t stride = (size_t)source->width, area = stride * (size_t)source->height;
    const uint8_t *corner = source->pixels + (size_t)rect.y * stride + (size_t)rect.x;
    int32_t rows_of_slack = (FL_STRIP_SLACK_BYTES + source->width - 1) / source->width;
    int32_t direct = FL_MAX(FL_MIN(rect.height, source->height - rows_of_slack - rect.y), 0);
    fl_strip strip = strip_of(corner, area, source->channels, stride, 0, direct);
    if (direct)
        write_strip(sink, &strip);
    if (direct == rect.height)
        return true;

    size_t rest_bytes = (size_t)(rect.height - direct - 1) * stride + (size_t)rect.width;
    uint8_t *rest =
        fl_arena_alloc(arena, (size_t)source->channels * rest_bytes + FL_STRIP_SLACK_BYTES, 1);
    if (!rest)
        return false;
    for (size_t c = 0; c < (size_t)source->channels; c++)
        memcpy(rest + c * rest_bytes, corner + c * area + (size_t)direct * stride, rest_bytes);
    strip = strip_of(rest, rest_bytes, source->channels, stride, direct, rect.height - direct);
    write_strip(sink, &strip);
    return true;
}

static bool send_interleaved(const fl_deferred_source *source, fl_rect rect, renderer_sink *sink,
                             fl_arena *arena) {
    size_t pixel_bytes = (size_t)source->pixel_bytes, stride = (size_t)source->width * pixel_bytes;
    fl_split split = {.stride_bytes = (ptrdiff_t)stride,
                      .width = rect.width,
                      .channels = source->pixel_bytes,
                      .plane_bytes = STRIP_ROWS * (size_t)rect.width};
    split.planes = fl_arena_alloc(arena, pixel_bytes * split.plane_bytes + FL_STRIP_SLACK_BYTES, 1);
    if (!split.planes)
        return false;
    fl_row_kernels kernels = fl_row_kernels_for(fl_isa_active());
    for (int32_t y = 0; y < rect.height; y += split.rows) {
        split.rows = FL_MIN(STRIP_ROWS, rect.height - y);
        split.pixels =
            source->pixels + (size_t)(rect.y + y) * stride + (size_t)rect.x * pixel_bytes;
        kernels.split(&split);
        fl_strip strip = strip_of(split.planes, split.plane_bytes, source->channels,
                                  (size_t)rect.width, y, split.rows);
        write_strip(sink, &strip);
    }
    return true;
}

static bool send(const fl_deferred_source *source, fl_rect rect, renderer_sink *sink,
                 fl_arena *arena) {
    if (source->pixels)
        return (source->pixel_bytes ? send_interleaved : send_planes)(source, rect, sink, arena);
    fl_jpeg jpeg;
    return fl_jpeg_open(&jpeg, source->jpeg, arena) &&
           fl_jpeg_read_from(&jpeg, source->entries, rect, (fl_strip_sink){write_strip, sink},
                             arena);
}

bool fl_deferred_render(const fl_deferred_job *job, fl_arena *arena) {
    renderer_sink sink = {fl_renderer_create(&job->render, arena), job->is_bgr};
    if (!sink.renderer)
        return false;
    fl_rect input = fl_renderer_input(sink.renderer);
    input.x += job->crop_x;
    input.y += job->crop_y;
    return send(&job->source, input, &sink, arena);
}
