#include "ops/augment/canvas.h"

#include "kernels/blur.h"

#include <math.h>
#include <string.h>

/* Grey levels are computed this many at a time, and used while they are in the cache. */
#define GRAY_RUN ((size_t)2048)

fl_status fl_canvas_allocate(fl_canvas *canvas, int32_t width, int32_t height, fl_error *err) {
    canvas->width = width;
    canvas->height = height;
    canvas->area = (size_t)width * (size_t)height;
    size_t size_bytes = canvas->area * (size_t)canvas->channels;
    size_t slack_bytes = (size_t)width + FL_STRIP_SLACK_BYTES;
    canvas->planes = fl_arena_alloc(canvas->arena, size_bytes + slack_bytes, 1);
    if (!canvas->planes)
        return fl_fail_memory(err);
    memset(canvas->planes + size_bytes, 0, slack_bytes);
    return FL_OK;
}

fl_status fl_canvas_take(fl_canvas *canvas, fl_view *view, fl_error *err) {
    static const fl_pixel_format planar = {.dtype = FL_UINT8, .is_planar = true};
    *canvas = (fl_canvas){.arena = view->arena,
                          .kernels = fl_color_kernels_for(fl_isa_active()),
                          .channels = view->image.channels};
    if ((canvas->planes = fl_view_planes(view))) {
        canvas->width = view->window.width;
        canvas->height = view->window.height;
        canvas->area = (size_t)canvas->width * (size_t)canvas->height;
        return FL_OK;
    }
    FL_TRY(fl_canvas_allocate(canvas, view->window.width, view->window.height, err));
    fl_value result;
    view->format = &planar;
    fl_status status = fl_view_finish(view, canvas->planes, false, &result, err);
    view->format = NULL;
    if (status == FL_OK)
        fl_meter_enter(view->env.meter, FL_STAGE_TRANSFORM);
    return status;
}

fl_status fl_canvas_give(const fl_canvas *canvas, fl_view *view, fl_error *err) {
    FL_TRY(fl_check_pixel_count(canvas->width, canvas->height, err));
    fl_view_of_planes(view, canvas->planes, canvas->width, canvas->height, canvas->channels);
    return FL_OK;
}

fl_status fl_check_color_channels(int64_t channels, fl_status status, fl_error *err) {
    if (channels == 1 || channels == 3 || channels == FL_FREE_DIM)
        return FL_OK;
    return fl_fail(err, status,
                   "it takes an image of 1 or 3 channels, and this one has %d; decode it with "
                   "mode='rgb'",
                   (int)channels);
}

fl_status fl_reshape_color(const fl_op *op, fl_value *type, fl_error *err) {
    (void)op;
    return fl_check_color_channels(fl_channels_of(type), FL_ERR_ARGUMENT, err);
}

static void gray_run(const fl_canvas *canvas, size_t start, size_t count, uint8_t *out) {
    const uint8_t *red = canvas->planes + start;
    canvas->kernels->gray(red, red + canvas->area, red + 2 * canvas->area, count, out);
}

static uint8_t mean_gray(const fl_canvas *canvas) {
    uint8_t gray[GRAY_RUN];
    uint64_t total = canvas->channels == 1 ? canvas->kernels->sum(canvas->planes, canvas->area) : 0;
    for (size_t start = 0; canvas->channels == 3 && start < canvas->area; start += GRAY_RUN) {
        size_t count = FL_MIN(GRAY_RUN, canvas->area - start);
        gray_run(canvas, start, count, gray);
        total += canvas->kernels->sum(gray, count);
    }
    return (uint8_t)((double)total / (double)canvas->area + 0.5);
}

static void saturate(const fl_canvas *canvas, float factor) {
    uint8_t gray[GRAY_RUN];
    for (size_t start = 0; start < canvas->area; start += GRAY_RUN) {
        size_t count = FL_MIN(GRAY_RUN, canvas->area - start);
        gray_run(canvas, start, count, gray);
        for (int32_t c = 0; c < 3; c++)
            canvas->kernels->blend(fl_canvas_plane(canvas, c) + start, gray, count, factor);
    }
}

static fl_status sharpen(const fl_canvas *canvas, float factor, fl_error *err) {
    uint8_t *smoothed = fl_arena_alloc(canvas->arena, canvas->area, 1);
    if (!smoothed)
        return fl_fail_memory(err);
    for (int32_t c = 0; c < canvas->channels; c++) {
        fl_planes plane = {fl_canvas_plane(canvas, c), canvas->width, canvas->height, 1};
        fl_smooth_planes(fl_isa_active(), plane, smoothed);
        canvas->kernels->blend(plane.levels, smoothed, canvas->area, factor);
    }
    return FL_OK;
}

static void stretch_contrast(const fl_canvas *canvas, uint8_t *plane) {
    uint8_t ends[2], table[256] = {0};
    canvas->kernels->extremes(plane, canvas->area, ends);
    if (ends[0] == ends[1] || ends[1] - ends[0] == 255)
        return;
    double scale = 255.0 / (ends[1] - ends[0]), offset = -ends[0] * scale;
    for (int level = ends[0]; level <= ends[1]; level++)
        table[level] = (uint8_t)(level * scale + offset);
    fl_look_up(plane, canvas->area, table, plane);
}

static void equalize(uint8_t *plane, size_t area) {
    uint32_t counts[256], top_count = 0;
    fl_count_levels(plane, area, counts);
    for (int level = 0; level < 256; level++)
        top_count = counts[level] ? counts[level] : top_count;
    uint32_t step = ((uint32_t)area - top_count) / 255, below = step / 2;
    if (step == 0)
        return;
    uint8_t table[256];
    for (int level = 0; level < 256; below += counts[level++])
        table[level] = (uint8_t)FL_MIN(below / step, 255);
    fl_look_up(plane, area, table, plane);
}

static fl_status make_gray(fl_canvas *canvas, int32_t channels, fl_error *err) {
    fl_canvas old = *canvas;
    canvas->channels = channels;
    FL_TRY(fl_canvas_allocate(canvas, old.width, old.height, err));
    if (old.channels == 3)
        gray_run(&old, 0, old.area, canvas->planes);
    else
        memcpy(canvas->planes, old.planes, old.area);
    for (int32_t c = 1; c < channels; c++)
        memcpy(fl_canvas_plane(canvas, c), canvas->planes, old.area);
    return FL_OK;
}

static fl_status blur_as_pillow(fl_canvas *canvas, float sigma, fl_error *err) {
    fl_planes old = {canvas->planes, canvas->width, canvas->height, canvas->channels};
    float radius = fl_gaussian_box_radius(sigma);
    FL_TRY(fl_canvas_allocate(canvas, old.width, old.height, err));
    bool is_done = fl_box_blur(fl_isa_active(), old, radius, radius, FL_GAUSSIAN_PASSES,
                               canvas->planes, canvas->arena);
    return is_done ? FL_OK : fl_fail_memory(err);
}

fl_status fl_canvas_change(fl_canvas *canvas, fl_color_change change, double amount,
                           fl_error *err) {
    const fl_color_kernels *kernels = canvas->kernels;
    uint8_t *planes = canvas->planes;
    size_t area = canvas->area, count = area * (size_t)canvas->channels;
    switch (change) {
    case FL_BRIGHTNESS:
        kernels->blend_flat(planes, 0, count, (float)amount);
        break;
    case FL_CONTRAST:
        kernels->blend_flat(planes, mean_gray(canvas), count, (float)amount);
        break;
    case FL_SATURATION:
        if (canvas->channels == 3)
            saturate(canvas, (float)amount);
        break;
    case FL_HUE:
        if (canvas->channels == 3)
            kernels->shift_hue(planes, planes + area, planes + 2 * area, area,
                               (uint8_t)(int32_t)(amount * 255));
        break;
    case FL_SHARPNESS:
        return sharpen(canvas, (float)amount, err);
    case FL_POSTERIZE:
        kernels->mask_and_invert(planes, count, (uint8_t)(0xff00 >> (int32_t)amount), 256);
        break;
    case FL_SOLARIZE:
        kernels->mask_and_invert(planes, count, 255, (int32_t)ceil(amount));
        break;
    case FL_AUTOCONTRAST:
        for (int32_t c = 0; c < canvas->channels; c++)
            stretch_contrast(canvas, fl_canvas_plane(canvas, c));
        break;
    case FL_EQUALIZE:
        for (int32_t c = 0; c < canvas->channels; c++)
            equalize(fl_canvas_plane(canvas, c), area);
        break;
    case FL_GRAYSCALE:
        return make_gray(canvas, (int32_t)amount, err);
    case FL_SOLARIZE_ADD:
        kernels->add_to_dark(planes, count, (uint8_t)amount);
        break;
    case FL_PILLOW_BLUR:
        return blur_as_pillow(canvas, (float)amount, err);
    }
    return FL_OK;
}

fl_status fl_change_color(fl_view *view, fl_color_change change, double amount, fl_error *err) {
    fl_canvas canvas;
    FL_TRY(fl_canvas_take(&canvas, view, err));
    FL_TRY(fl_canvas_change(&canvas, change, amount, err));
    return fl_canvas_give(&canvas, view, err);
}
