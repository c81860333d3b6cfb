#include "ops/view.h"

#include <inttypes.h>
#include <string.h>

_Static_assert((int)FL_ROUTE_COUNT == (int)FL_DECODE_ROUTES, "one counter for each route");

fl_status fl_check_image_type(const fl_value *type, const char *field, fl_error *err) {
    const char *remedy = NULL;
    if (type->kind == FL_KIND_BYTES)
        remedy = "put decode_image() before it";
    else if (type->kind != FL_KIND_ARRAY || type->ndim < 2 || type->ndim > 3)
        remedy = "name the image's field with field=";
    else if (type->dtype >= FL_FLOAT16)
        remedy = "normalize() or to_tensor() comes last, and only one of them, as normalize() "
                 "includes the scaling to 0..1";
    else if (type->dtype != FL_UINT8)
        remedy = "convert it to uint8";
    else if (type->ndim == 3 && type->shape[2] > FL_MAX_CHANNELS)
        remedy = "transpose it so that its channels, 4 at most, come last";
    for (int32_t i = 0; !remedy && i < type->ndim; i++)
        if (type->shape[i] == 0 || type->shape[i] > FL_MAX_PIXELS)
            remedy = "its size is out of range";
    if (!remedy)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "it takes an image as uint8[height, width, channels], but '%s' is %s; %s", field,
                   fl_type_name(type).text, remedy);
}

fl_status fl_check_pixel_count(int64_t width, int64_t height, fl_error *err) {
    if (width <= FL_MAX_PIXELS && height <= FL_MAX_PIXELS && width * height <= FL_MAX_PIXELS)
        return FL_OK;
    return fl_fail(err, FL_ERR_LIMIT,
                   "%" PRId64 " x %" PRId64 " pixels are past the limit of %" PRId64, width, height,
                   FL_MAX_PIXELS);
}

static void reset_to_source(fl_view *view) {
    view->crop = view->window = (fl_rect){0, 0, view->image.width, view->image.height};
    view->resized_width = view->image.width;
    view->resized_height = view->image.height;
    view->flip_x = view->flip_y = false;
}

/* Makes other pixels the source, with no work left to do. Boxes and masks stay as they are. */
static void take_pixels(fl_view *view, const void *pixels, int32_t width, int32_t height) {
    view->has_planes = false;
    view->image.pixels = pixels;
    view->image.width = width;
    view->image.height = height;
    reset_to_source(view);
}

fl_status fl_view_of_pixels(fl_view *view, const fl_value *pixels, const char *field,
                            fl_error *err) {
    FL_TRY(fl_check_image_type(pixels, field, err));
    FL_TRY(fl_check_pixel_count(pixels->shape[1], pixels->shape[0], err));
    view->is_flat = pixels->ndim == 2;
    view->image.dtype = FL_UINT8;
    view->image.channels = view->is_flat ? 1 : (int32_t)pixels->shape[2];
    take_pixels(view, pixels->data, (int32_t)pixels->shape[1], (int32_t)pixels->shape[0]);
    return FL_OK;
}

void fl_view_of_planes(fl_view *view, uint8_t *planes, int32_t width, int32_t height,
                       int32_t channels) {
    take_pixels(view, planes, width, height);
    view->is_flat &= channels == 1;
    view->image.channels = channels;
    view->has_planes = true;
}

fl_status fl_view_of_encoded(fl_view *view, fl_bytes encoded, const fl_decode_options *options,
                             fl_error *err) {
    view->encoded = encoded;
    view->entry_points = options->entry_points;
    FL_TRY(fl_image_open(&view->image, encoded, options, view->arena, err));
    if (view->image.pixels)
        view->env.meter->counters.images[view->image.route]++;
    reset_to_source(view);
    return FL_OK;
}

fl_status fl_view_of_frame(fl_view *view, const fl_frame *frame, fl_error *err) {
    FL_TRY(fl_check_pixel_count(frame->width, frame->height, err));
    view->frame = frame;
    view->image.dtype = FL_UINT8;
    view->image.channels = 3;
    take_pixels(view, NULL, frame->width, frame->height);
    return FL_OK;
}

static bool is_resized(const fl_view *view) {
    return view->resized_width != view->crop.width || view->resized_height != view->crop.height;
}

static bool shows_whole_source(const fl_view *view) {
    return !is_resized(view) && !view->flip_x && !view->flip_y &&
           view->window.width == view->image.width && view->window.height == view->image.height;
}

uint8_t *fl_view_planes(const fl_view *view) {
    return view->has_planes && shows_whole_source(view) ? (uint8_t *)view->image.pixels : NULL;
}

/* The strongest DCT scaling that leaves the resize at least twice the pixels it gives, each way. */
static int32_t choose_shrink(const fl_view *view) {
    int32_t shrink = view->may_shrink && view->image.can_shrink && !view->image.pixels ? 8 : 1;
    while (shrink > 1 && (view->crop.width / (2 * shrink) < view->resized_width ||
                          view->crop.height / (2 * shrink) < view->resized_height))
        shrink /= 2;
    return shrink;
}

static fl_rect shrink_rect(fl_rect rect, int32_t shrink) {
    int32_t half = shrink / 2, x = (rect.x + half) / shrink, y = (rect.y + half) / shrink;
    return (fl_rect){x, y, (rect.x + rect.width + half) / shrink - x,
                     (rect.y + rect.height + half) / shrink - y};
}

typedef struct timed_renderer {
    fl_renderer *renderer;
    fl_meter *meter;
} timed_renderer;

static void write_strip(void *user, const fl_strip *strip) {
    timed_renderer *timed = user;
    fl_meter_enter(timed->meter, FL_STAGE_TRANSFORM);
    fl_renderer_write(timed->renderer, strip);
    fl_meter_enter(timed->meter, FL_STAGE_DECODE);
}

static fl_strip strip_of_pixels(const fl_view *view, fl_rect rect) {
    const fl_image *image = &view->image;
    size_t width = (size_t)image->width,
           pixel_bytes = view->has_planes ? 1 : (size_t)image->channels;
    const uint8_t *corner =
        (const uint8_t *)image->pixels + ((size_t)rect.y * width + (size_t)rect.x) * pixel_bytes;
    fl_strip strip = {.plane = {corner},
                      .is_interleaved = !view->has_planes,
                      .stride_bytes = width * pixel_bytes,
                      .rows = rect.height};
    for (int32_t c = 1; view->has_planes && c < image->channels; c++)
        strip.plane[c] = corner + (size_t)c * width * (size_t)image->height;
    return strip;
}

/* In strips that stay in the cache. */
static fl_status convert_frame(fl_view *view, fl_rect rect, timed_renderer *timed, fl_error *err) {
    enum {
        STRIP_ROWS = 32
    };
    size_t stride_bytes = fl_round_up((size_t)rect.width + FL_STRIP_SLACK_BYTES, FL_CACHE_LINE);
    size_t plane_bytes = stride_bytes * STRIP_ROWS;
    uint8_t *red = fl_arena_alloc(view->arena, 3, plane_bytes);
    if (!red)
        return fl_fail_memory(err);
    uint8_t *const planes[] = {red, red + plane_bytes, red + 2 * plane_bytes};
    fl_strip strip = {{planes[0], planes[1], planes[2]}, .stride_bytes = stride_bytes};
    for (; strip.first_row < rect.height; strip.first_row += strip.rows) {
        strip.rows = FL_MIN(STRIP_ROWS, rect.height - strip.first_row);
        view->frame->convert(view->frame->user,
                             (fl_rect){rect.x, rect.y + strip.first_row, rect.width, strip.rows},
                             planes, stride_bytes);
        write_strip(timed, &strip);
    }
    return FL_OK;
}

int32_t fl_view_geometry(const fl_view *view, fl_render_spec *spec) {
    int32_t shrink = choose_shrink(view);
    fl_rect crop = shrink > 1 ? shrink_rect(view->crop, shrink) : view->crop;
    spec->channels = view->image.channels;
    spec->source_width = crop.width;
    spec->source_height = crop.height;
    spec->resized_width = view->resized_width;
    spec->resized_height = view->resized_height;
    spec->filter = view->filter;
    spec->window = view->window;
    spec->flip_x = view->flip_x;
    spec->flip_y = view->flip_y;
    return shrink;
}

/* `spec` says only where and how the pixels are written. */
static fl_status render(fl_view *view, fl_render_spec spec, fl_error *err) {
    fl_image *image = &view->image;
    int32_t shrink = fl_view_geometry(view, &spec);
    fl_rect crop = shrink > 1 ? shrink_rect(view->crop, shrink) : view->crop;
    fl_meter_enter(view->env.meter, FL_STAGE_TRANSFORM);
    fl_renderer *renderer = fl_renderer_create(&spec, view->arena);
    if (!renderer)
        return fl_fail_memory(err);
    fl_rect input = fl_renderer_input(renderer);
    input.x += crop.x;
    input.y += crop.y;

    if (image->pixels) {
        fl_strip all = strip_of_pixels(view, input);
        fl_renderer_write(renderer, &all);
        return FL_OK;
    }
    timed_renderer timed = {renderer, view->env.meter};
    fl_meter_enter(view->env.meter, FL_STAGE_DECODE);
    if (view->frame)
        return convert_frame(view, input, &timed, err);
    FL_TRY(fl_image_read(image, input, shrink, (fl_strip_sink){write_strip, &timed}, view->arena,
                         err));
    view->env.meter->counters.images[image->route]++;
    return FL_OK;
}

fl_value fl_view_type(const fl_view *view) {
    int64_t height = view->window.height, width = view->window.width;
    int64_t channels = view->image.channels;
    const int64_t hwc[] = {height, width, channels}, chw[] = {channels, height, width};
    if (view->format)
        return fl_array_value(view->format->dtype, 3, view->format->is_planar ? chw : hwc, NULL);
    return fl_array_value(view->image.dtype, view->is_flat ? 2 : 3, hwc, NULL);
}

fl_status fl_view_finish(fl_view *view, void *out, bool is_final, fl_value *result, fl_error *err) {
    *result = fl_view_type(view);
    bool is_interleaved = view->image.pixels && (!view->has_planes || view->image.channels == 1);
    if (is_interleaved && !view->format && shows_whole_source(view)) {
        result->data =
            out ? memcpy(out, view->image.pixels, result->size_bytes) : view->image.pixels;
        return FL_OK;
    }
    if (!out)
        out = fl_arena_alloc(view->arena, result->size_bytes, 1);
    result->data = out;
    static const fl_pixel_format plain = {.dtype = FL_UINT8};
    fl_render_spec spec = {
        .format = view->format ? view->format : &plain, .out = out, .is_final = is_final};
    FL_TRY(out ? render(view, spec, err) : fl_fail_memory(err));
    for (const fl_retouch *retouch = view->retouches; retouch; retouch = retouch->next) {
        fl_meter_enter(view->env.meter, FL_STAGE_TRANSFORM);
        retouch->apply(retouch, view, out);
    }
    return FL_OK;
}

fl_status fl_view_paste(fl_view *view, uint8_t *corner, int32_t width, int32_t height,
                        fl_error *err) {
    static const fl_pixel_format planar = {.dtype = FL_UINT8, .is_planar = true};
    fl_render_spec spec = {
        .format = &planar, .out = corner, .frame_width = width, .frame_height = height};
    FL_TRY(render(view, spec, err));
    fl_meter_enter(view->env.meter, FL_STAGE_TRANSFORM);
    return FL_OK;
}

/* Does the work so far, and makes its result the source: view->image.pixels, packed and
 * interleaved. Those may be the sample's own, so they must not be changed. */
static fl_status materialize(fl_view *view, fl_error *err) {
    fl_value result;
    FL_TRY(fl_view_finish(view, NULL, false, &result, err));
    take_pixels(view, result.data, view->window.width, view->window.height);
    fl_meter_enter(view->env.meter, FL_STAGE_TRANSFORM);
    return FL_OK;
}

static fl_status open_annotations(fl_view *view, fl_error *err) {
    return fl_annotations_open(view->annotations, view->window.width, view->window.height, err);
}

fl_status fl_view_open_boxes(fl_view *view, fl_error *err) {
    if (view->annotations)
        FL_TRY(open_annotations(view, err));
    if (view->annotations && view->annotations->boxes)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "the image has no boxes; name their field with ops.annotate(boxes=)");
}

static fl_status crop_annotations(fl_view *view, fl_rect rect, fl_pad_mode mode, fl_error *err) {
    if (!view->annotations)
        return FL_OK;
    FL_TRY(open_annotations(view, err));
    return fl_annotations_crop(view->annotations, rect, mode, err);
}

fl_status fl_view_warp_annotations(fl_view *view, const double inverse[6], int32_t width,
                                   int32_t height, fl_error *err) {
    if (!view->annotations)
        return FL_OK;
    FL_TRY(open_annotations(view, err));
    return fl_annotations_warp(view->annotations, inverse, width, height, err);
}

fl_status fl_view_flip(fl_view *view, bool is_vertical, fl_error *err) {
    if (view->scaled)
        return fl_view_flip(view->scaled, is_vertical, err);
    fl_placement *at = &view->placement;
    if (is_vertical)
        at->y = at->height - at->y - view->window.height;
    else
        at->x = at->width - at->x - view->window.width;
    if (view->annotations) {
        FL_TRY(open_annotations(view, err));
        FL_TRY(fl_annotations_flip(view->annotations, is_vertical, err));
    }
    view->flip_x ^= !is_vertical;
    view->flip_y ^= is_vertical;
    return FL_OK;
}

fl_status fl_view_turn(fl_view *view, int32_t quarters, fl_error *err) {
    int32_t width = view->window.width, height = view->window.height;
    bool swaps = quarters % 2;
    if (!quarters)
        return FL_OK;
    const double inverses[][6] = {
        {0, -1, width, 1, 0, 0}, {-1, 0, width, 0, -1, height}, {0, 1, 0, -1, 0, height}};
    FL_TRY(fl_view_warp_annotations(view, inverses[quarters - 1], swaps ? height : width,
                                    swaps ? width : height, err));
    if (swaps) {
        FL_TRY(materialize(view, err));
        uint8_t *turned = fl_arena_alloc(view->arena, fl_view_type(view).size_bytes, 1);
        if (!turned)
            return fl_fail_memory(err);
        fl_transpose_pixels(view->image.pixels, width, height, view->image.channels, turned);
        take_pixels(view, turned, view->image.height, view->image.width);
    }
    view->flip_x ^= quarters > 1;
    view->flip_y ^= quarters < 3;
    return FL_OK;
}

static void narrow_window(fl_view *view, fl_rect rect) {
    int32_t x = view->flip_x ? view->window.width - rect.x - rect.width : rect.x;
    int32_t y = view->flip_y ? view->window.height - rect.y - rect.height : rect.y;
    view->window = (fl_rect){view->window.x + x, view->window.y + y, rect.width, rect.height};
}

fl_status fl_view_crop(fl_view *view, fl_rect rect, fl_error *err) {
    return fl_view_crop_padded(view, rect, FL_PAD_CONSTANT, (uint8_t[FL_MAX_CHANNELS]){0}, err);
}

/* Crops the view that `view` stands in for. */
static fl_status crop_scaled(fl_view *view, fl_rect rect, fl_pad_mode mode,
                             const uint8_t fill[FL_MAX_CHANNELS], fl_error *err) {
    int32_t scale = view->scale;
    if (mode == FL_PAD_REFLECT)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'reflect' mirrors each scale about another line; use 'symmetric'");
    FL_TRY(fl_check_pixel_count((int64_t)rect.width * scale, (int64_t)rect.height * scale, err));
    view->window = (fl_rect){0, 0, rect.width, rect.height};
    rect = (fl_rect){rect.x * scale, rect.y * scale, rect.width * scale, rect.height * scale};
    return fl_view_crop_padded(view->scaled, rect, mode, fill, err);
}

fl_status fl_view_crop_padded(fl_view *view, fl_rect rect, fl_pad_mode mode,
                              const uint8_t fill[FL_MAX_CHANNELS], fl_error *err) {
    if (view->scaled)
        return crop_scaled(view, rect, mode, fill, err);
    FL_TRY(crop_annotations(view, rect, mode, err));
    view->placement.x += rect.x;
    view->placement.y += rect.y;
    if (rect.x >= 0 && rect.y >= 0 && rect.x + rect.width <= view->window.width &&
        rect.y + rect.height <= view->window.height) {
        narrow_window(view, rect);
        return FL_OK;
    }
    FL_TRY(materialize(view, err));
    const fl_image *image = &view->image;
    uint8_t *padded = fl_arena_alloc(view->arena, (size_t)rect.width * (size_t)rect.height,
                                     (size_t)image->channels);
    if (!padded)
        return fl_fail_memory(err);
    fl_crop_padded(image->pixels, (size_t)image->width * (size_t)image->channels, image->width,
                   image->height, image->channels, rect, mode, fill, padded);
    take_pixels(view, padded, rect.width, rect.height);
    return FL_OK;
}

fl_status fl_view_resize(fl_view *view, int64_t width, int64_t height, fl_filter filter,
                         fl_error *err) {
    if (width == view->window.width && height == view->window.height)
        return FL_OK;
    FL_TRY(fl_check_pixel_count(width, height, err));
    if (view->scaled) {
        view->window = (fl_rect){0, 0, (int32_t)width, (int32_t)height};
        return fl_view_resize(view->scaled, width * view->scale, height * view->scale, filter, err);
    }
    fl_placement *at = &view->placement;
    at->x = at->x * (double)width / view->window.width;
    at->y = at->y * (double)height / view->window.height;
    at->width = at->width * (double)width / view->window.width;
    at->height = at->height * (double)height / view->window.height;
    if (view->annotations) {
        FL_TRY(open_annotations(view, err));
        FL_TRY(fl_annotations_resize(view->annotations, (int32_t)width, (int32_t)height, err));
    }
    /* A resize does not commute with a flip to the last bit. */
    if (is_resized(view) || view->flip_x || view->flip_y)
        FL_TRY(materialize(view, err));
    view->crop = (fl_rect){view->crop.x + view->window.x, view->crop.y + view->window.y,
                           view->window.width, view->window.height};
    view->resized_width = (int32_t)width;
    view->resized_height = (int32_t)height;
    view->window = (fl_rect){0, 0, (int32_t)width, (int32_t)height};
    view->filter = filter;
    return FL_OK;
}
