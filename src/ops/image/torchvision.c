/* Private operations on "image", with which the PyTorch adapter gives torchvision's very tensors.
 */
#include "ops/image/decode.h"

#include <string.h>

static fl_status reshape_to_planes(const fl_op *op, fl_value *type, fl_error *err) {
    (void)op, (void)err;
    const int64_t chw[] = {fl_channels_of(type), type->shape[0], type->shape[1]};
    *type = fl_array_value(FL_UINT8, 3, chw, NULL);
    return FL_OK;
}

static fl_status adjust_to_planes(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    static const fl_pixel_format planes = {.dtype = FL_UINT8, .is_planar = true};
    (void)op, (void)rng, (void)err;
    view->format = &planes;
    return FL_OK;
}

/* To uint8[channels, height, width]. */
static const fl_op_type fl_op_to_planes = {
    .name = "_to_planes",
    .effect = FL_EFFECT_CONVERTS,
    .ends_view = true,
    .reshape = reshape_to_planes,
    .adjust = adjust_to_planes,
};
FL_REGISTER_OP(fl_op_to_planes);

static fl_value interleaved_type(const fl_value *planes) {
    const int64_t hwc[] = {planes->shape[1], planes->shape[2], 3};
    return fl_array_value(FL_UINT8, 3, hwc, NULL);
}

static fl_status check_from_planes(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    if (!spec || !fl_spec_is_fixed(spec) || spec->type.dtype != FL_UINT8 || spec->type.ndim != 3 ||
        spec->type.shape[0] != 3)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes uint8[3, height, width] of one size");
    return fl_schema_put(schema, op->field, interleaved_type(&spec->type), false, err);
}

static fl_status apply_from_planes(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                                   fl_error *err) {
    fl_meter_enter(call->env->meter, FL_STAGE_TRANSFORM);
    const fl_value *planes = fl_sample_get(sample, op->field);
    fl_value pixels = interleaved_type(planes);
    const uint8_t *in = planes->data;
    uint8_t *out = fl_arena_alloc(sample->arena, pixels.size_bytes, 1);
    if (!out)
        return fl_fail_memory(err);
    for (size_t i = 0, count = pixels.size_bytes / 3; i < count; i++) {
        out[3 * i] = in[i];
        out[3 * i + 1] = in[count + i];
        out[3 * i + 2] = in[2 * count + i];
    }
    pixels.data = out;
    return fl_sample_put(sample, op->field, pixels, err);
}

/* From uint8[3, height, width], which is how torchvision keeps CIFAR in memory. */
static const fl_op_type fl_op_from_planes = {
    .name = "_from_planes",
    .check = check_from_planes,
    .apply = apply_from_planes,
};
FL_REGISTER_OP(fl_op_from_planes);

static fl_status check_refuse(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    if (!spec || spec->is_loose || spec->type.kind != FL_KIND_BYTES)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes a file's bytes");
    return FL_OK;
}

/* The formats that Pillow can open as 16-bit grey. Only a PNG says so at a fixed place. */
static bool may_be_wide_gray(fl_bytes file) {
    static const char starts[][3] = {"II", "MM", "P2", "P5", "\xff\x4f", "\0\0"};
    if (file.size < 2)
        return false;
    for (size_t i = 0; i < FL_COUNT(starts); i++)
        if (memcmp(file.data, starts[i], 2) == 0)
            return true;
    return fl_gray_png_depth(file) == 16;
}

static fl_status apply_refuse(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                              fl_error *err) {
    (void)call;
    const fl_value *file = fl_sample_get(sample, op->field);
    if (may_be_wide_gray((fl_bytes){file->data, file->size_bytes}))
        return fl_fail(err, FL_ERR_UNSUPPORTED, "the file is left to Pillow");
    return FL_OK;
}

/* Feedline scales 16-bit grey, where Pillow clips it. The adapter hands what fails to Pillow. */
static const fl_op_type fl_op_refuse_wide_gray = {
    .name = "_refuse_wide_gray",
    .check = check_refuse,
    .apply = apply_refuse,
};
FL_REGISTER_OP(fl_op_refuse_wide_gray);
