/* Random erasing. After normalize, it waits until the floats are in the batch, and works there. */
#include "kernels/halves.h"
#include "ops/augment/canvas.h"
#include "ops/augment/draws.h"

#include <math.h>
#include <string.h>

enum {
    ATTEMPTS = 10
};

/* timm's. Its "pixel" has the distribution of value="random", from a faster generator. */
enum {
    MODE_CONST,
    MODE_RAND,
    MODE_PIXEL
};

typedef struct erase_params {
    int mode;
    int32_t min_count, max_count;
    double chance;
    fl_interval scale, ratio, log_ratio;
    fl_numbers value; /* none, for normal noise */
} erase_params;

static fl_status read_value(const fl_param_input *in, fl_error *err) {
    /* The only choice is the first, and so leaves a count of 0. */
    *(fl_numbers *)in->member = (fl_numbers){0};
    return fl_argument_is_numeric(in->given) ? fl_param_numbers(in, err) : fl_param_choice(in, err);
}

static fl_status parse_erase(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    erase_params *params = op->params;
    params->max_count = params->max_count ? params->max_count : params->min_count;
    if (params->max_count < params->min_count)
        return fl_fail(err, FL_ERR_ARGUMENT, "max_count must be at least min_count");
    if (params->mode != MODE_CONST && (params->value.count != 1 || params->value.at[0] != 0))
        return fl_fail(err, FL_ERR_ARGUMENT, "that mode draws its own values; leave value out");
    if (params->mode != MODE_CONST)
        params->value.count = 0;
    params->log_ratio = (fl_interval){fl_log(params->ratio.low), fl_log(params->ratio.high)};
    return FL_OK;
}

static fl_status check_value(const fl_numbers *value, fl_dtype dtype, int64_t channels,
                             fl_status status, fl_error *err) {
    if (value->count > 1 && channels != FL_FREE_DIM && channels != (int64_t)value->count)
        return fl_fail(err, status, "value has %zu numbers, but the image has %d channels",
                       value->count, (int)channels);
    bool suits_levels = value->count > 0;
    for (size_t i = 0; i < value->count; i++)
        suits_levels &=
            value->at[i] >= 0 && value->at[i] <= 255 && value->at[i] == floor(value->at[i]);
    if (dtype == FL_UINT8 && !suits_levels)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "on uint8, value takes whole numbers from 0 to 255; for others, or for "
                       "random ones, put this operation after normalize()");
    return FL_OK;
}

/* Of floats, only the view knows which dimension has the channels. */
static fl_status reshape_erase(const fl_op *op, fl_value *type, fl_error *err) {
    int64_t channels = type->dtype != FL_UINT8 ? FL_FREE_DIM : fl_channels_of(type);
    return check_value(&((const erase_params *)op->params)->value, type->dtype, channels,
                       FL_ERR_ARGUMENT, err);
}

/* It is empty if no attempt fits. */
static fl_rect draw_rect(const erase_params *params, int32_t width, int32_t height, int32_t count,
                         fl_rng *rng) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        double area = (double)width * height * fl_draw_from(rng, params->scale) / count;
        double ratio = fl_exp(fl_draw_from(rng, params->log_ratio));
        double rows = rint(sqrt(area * ratio)), columns = rint(sqrt(area / ratio));
        if (rows >= height || columns >= width)
            continue;
        fl_rect rect = {0, 0, (int32_t)columns, (int32_t)rows};
        rect.y = (int32_t)fl_rng_below(rng, (uint64_t)(height - rect.height) + 1);
        rect.x = (int32_t)fl_rng_below(rng, (uint64_t)(width - rect.width) + 1);
        return rect;
    }
    return (fl_rect){0};
}

typedef struct erasure {
    fl_retouch retouch; /* first, so that it leads back here */
    fl_numbers value;
    bool has_fast_noise;
    fl_rect rect;
    fl_rng rng;
} erasure;

/* Sets `count` items that are `step` apart. */
static void fill_items(fl_dtype dtype, void *items, size_t first, size_t step, size_t count,
                       float value) {
    uint16_t half = dtype == FL_FLOAT16 ? fl_float16_of(value) : fl_bfloat16_of(value);
    if (dtype == FL_FLOAT32)
        for (size_t i = 0; i < count; i++)
            ((float *)items)[first + i * step] = value;
    else if (dtype == FL_UINT8)
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)items)[first + i * step] = (uint8_t)value;
    else
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)items)[first + i * step] = half;
}

static void copy_items(fl_dtype dtype, void *items, size_t first, size_t step, size_t count,
                       const float *values) {
    if (dtype == FL_FLOAT32 && step == 1)
        memcpy((float *)items + first, values, count * sizeof *values);
    else if (dtype == FL_FLOAT32)
        for (size_t i = 0; i < count; i++)
            ((float *)items)[first + i * step] = values[i];
    else if (dtype == FL_FLOAT16)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)items)[first + i * step] = fl_float16_of(values[i]);
    else
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)items)[first + i * step] = fl_bfloat16_of(values[i]);
}

typedef struct noise_stream {
    uint64_t key;
    size_t used; /* values so far */
    float block[FL_NOISE_BLOCK];
} noise_stream;

static void fill_with_noise(fl_dtype dtype, void *items, size_t first, size_t step, size_t count,
                            noise_stream *stream) {
    for (size_t done = 0, length; done < count; done += length, stream->used += length) {
        size_t start = stream->used % FL_NOISE_BLOCK;
        if (start == 0)
            fl_color_kernels_for(fl_isa_active())
                ->noise(stream->key, (uint32_t)(stream->used / FL_NOISE_BLOCK), stream->block);
        length = FL_MIN(count - done, FL_NOISE_BLOCK - start);
        copy_items(dtype, items, first + done * step, step, length, stream->block + start);
    }
}

static void erase(erasure job, const fl_view *view, fl_dtype dtype, bool is_planar, void *pixels) {
    size_t width = (size_t)view->window.width, channels = (size_t)view->image.channels;
    size_t plane_step = is_planar ? width * (size_t)view->window.height : 1;
    size_t step = is_planar ? 1 : channels, count = (size_t)job.rect.width;
    noise_stream stream = {.key = fl_hash_add(job.rng.key, job.rng.counter)};
    for (size_t c = 0; c < channels; c++) {
        for (int32_t y = job.rect.y; y < job.rect.y + job.rect.height; y++) {
            size_t first = c * plane_step + ((size_t)y * width + (size_t)job.rect.x) * step;
            if (job.value.count) {
                fill_items(dtype, pixels, first, step, count,
                           (float)job.value.at[c % job.value.count]);
                continue;
            }
            if (job.has_fast_noise) {
                fill_with_noise(dtype, pixels, first, step, count, &stream);
                continue;
            }
            double noise[2];
            for (size_t x = 0; x < count; x++) {
                if (x % 2 == 0)
                    fl_draw_normals(&job.rng, noise);
                fill_items(dtype, pixels, first + x * step, 1, 1, (float)noise[x % 2]);
            }
        }
    }
}

static void erase_finished(const fl_retouch *retouch, const fl_view *view, void *pixels) {
    erase(*(const erasure *)retouch, view, view->format->dtype, view->format->is_planar, pixels);
}

/* One of `count`, which share the area. */
static fl_status erase_rect(const erase_params *params, fl_view *view, int32_t count, fl_rng *rng,
                            fl_error *err) {
    fl_rect rect = draw_rect(params, view->window.width, view->window.height, count, rng);
    erasure job = {{NULL, erase_finished}, params->value, params->mode == MODE_PIXEL, rect, *rng};
    for (; params->mode == MODE_RAND && job.value.count < FL_MAX_CHANNELS; job.value.count += 2)
        fl_draw_normals(rng, job.value.at + job.value.count);
    if (!view->format) {
        fl_canvas canvas;
        FL_TRY(fl_canvas_take(&canvas, view, err));
        erase(job, view, FL_UINT8, true, canvas.planes);
        return fl_canvas_give(&canvas, view, err);
    }
    erasure *later = fl_arena_alloc(view->arena, 1, sizeof *later);
    if (!later)
        return fl_fail_memory(err);
    *later = job;
    fl_retouch **end = &view->retouches;
    while (*end)
        end = &(*end)->next;
    *end = &later->retouch;
    return FL_OK;
}

static fl_status adjust_erase(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    const erase_params *params = op->params;
    FL_TRY(check_value(&params->value, view->format ? view->format->dtype : FL_UINT8,
                       view->image.channels, FL_ERR_UNSUPPORTED, err));
    if (!fl_draw_chance(rng, params->chance))
        return FL_OK;
    int32_t count = params->min_count, more = params->max_count - count;
    count += more ? (int32_t)fl_rng_below(rng, (uint64_t)more + 1) : 0;
    for (int32_t i = 0; i < count; i++) {
        FL_TRY(erase_rect(params, view, count, rng, err));
        *rng = (fl_rng){fl_rng_next(rng), 0}; /* the noise may go on with the last one's draws */
    }
    return FL_OK;
}

static const fl_op_type fl_op_random_erasing = {
    .name = "random_erasing",
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"p", fl_param_number, FL_AT(erase_params, chance), 0, 1},
        {"scale", fl_param_range, FL_AT(erase_params, scale), 0, 1},
        {"ratio", fl_param_range, FL_AT(erase_params, ratio), 1e-9, 1e9},
        {"value", read_value, FL_AT(erase_params, value), -1e30, 1e30, .most = FL_MAX_CHANNELS,
         FL_CHOICES("random")},
        {"mode", fl_param_choice, FL_AT(erase_params, mode), FL_CHOICES("const", "rand", "pixel")},
        {"min_count", fl_param_integer, FL_AT(erase_params, min_count), 1, 1000},
        {"max_count", fl_param_integer, FL_AT(erase_params, max_count), 1, 1000}),
    FL_DEFAULTS(erase_params, .chance = 0.5, .scale = {0.02, 0.33}, .ratio = {0.3, 3.3},
                .value = {1, {0}}, .min_count = 1),
    .is_random = true,
    .follows_format = true,
    .parse = parse_erase,
    .reshape = reshape_erase,
    .adjust = adjust_erase,
};
FL_REGISTER_OP(fl_op_random_erasing);
