#include "ops/augment/mixing.h"

#include "data/clip_type.h"
#include "kernels/halves.h"
#include "ops/augment/draws.h"
#include "ops/role_guess.h"

#include <inttypes.h>
#include <string.h>

fl_status fl_mix_parse(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    fl_mix_options *params = op->params;
    if (strcmp(op->field, params->labels) == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "field and labels are both '%s'", op->field);
    return FL_OK;
}

/* ---- Types, which are those of one sample ---- */

static bool is_float(fl_dtype dtype) {
    return dtype == FL_FLOAT16 || dtype == FL_BFLOAT16 || dtype == FL_FLOAT32 ||
           dtype == FL_FLOAT64;
}

/* The length of the mixed labels, which may be free. */
static fl_status count_classes(const fl_mix_options *params, const fl_value *type, int64_t *out,
                               fl_error *err) {
    const char *remedy = NULL;
    int64_t given = params->class_count;
    if (type->kind != FL_KIND_ARRAY || type->ndim > 1 || (type->ndim == 0 && is_float(type->dtype)))
        remedy = "a label is a whole number, or one share for each class";
    else if (type->ndim == 0 && params->is_multi_label)
        remedy = "multi_label takes a 0 or a 1 for each class";
    else if (type->ndim == 1 && params->smoothing > 0 && !params->takes_shares &&
             !params->is_multi_label)
        remedy = "pass multi_label=True for several labels an image, or label_smoothing=0";
    else if (type->ndim == 0 && !given)
        remedy = "pass num_classes";
    else if (type->ndim == 1 && given && type->shape[0] != given && type->shape[0] != FL_FREE_DIM)
        remedy = "its length must be num_classes";
    if (remedy)
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is %s; %s", params->labels,
                       fl_type_name(type).text, remedy);
    *out = given ? given : type->shape[0];
    return FL_OK;
}

static fl_status check_blendable(const fl_op *op, const fl_value *type, fl_error *err) {
    if (type->kind == FL_KIND_ARRAY && is_float(type->dtype) && type->dtype != FL_FLOAT64)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "it takes float32, float16 or bfloat16, but '%s' is %s; put normalize() or "
                   "to_tensor() before batch()",
                   op->field, fl_type_name(type).text);
}

/* Without layout=, the channels are whichever end is FL_MAX_CHANNELS long at most. */
static fl_status find_layout(const fl_op *op, const fl_value *type, fl_mix_layout *out,
                             fl_error *err) {
    if (type->kind != FL_KIND_ARRAY || type->ndim < 2 || type->ndim > 3)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes images, but '%s' is %s", op->field,
                       fl_type_name(type).text);
    *out = type->ndim == 2 ? FL_MIX_HWC : ((const fl_mix_options *)op->params)->layout;
    if (*out != FL_MIX_UNKNOWN || type->shape[0] == FL_FREE_DIM || type->shape[2] == FL_FREE_DIM)
        return FL_OK;
    *out = type->shape[0] <= FL_MAX_CHANNELS ? FL_MIX_CHW : FL_MIX_HWC;
    if ((type->shape[0] <= FL_MAX_CHANNELS) != (type->shape[2] <= FL_MAX_CHANNELS))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "'%s' is %s, whose channels may be first or last; pass layout='chw' or 'hwc'",
                   op->field, fl_type_name(type).text);
}

static fl_status check_images(const fl_op *op, const fl_value *type, fl_mix_layout *layout,
                              fl_error *err) {
    const fl_mix_options *params = op->params;
    if (params->blends &&
        !(params->blends_levels && type->kind == FL_KIND_ARRAY && type->dtype == FL_UINT8))
        FL_TRY(check_blendable(op, type, err));
    fl_value image = fl_is_clip(type) ? fl_frame_type(type) : *type;
    return params->pastes ? find_layout(op, &image, layout, err) : FL_OK;
}

fl_status fl_mix_check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_mix_options *params = op->params;
    const fl_field_spec *images = fl_schema_find(schema, op->field);
    const fl_field_spec *labels = fl_schema_find(schema, params->labels);
    if ((!images || !labels) && !schema->is_open)
        return fl_schema_fail_missing(schema, images ? params->labels : op->field, err);
    FL_TRY(fl_refuse_annotated(schema, op->field, err));
    if (images && !images->is_loose)
        FL_TRY(check_images(op, &images->type, &(fl_mix_layout){0}, err));
    int64_t length = params->class_count ? params->class_count : FL_FREE_DIM;
    if (labels && !labels->is_loose)
        FL_TRY(count_classes(params, &labels->type, &length, err));
    return fl_schema_put(schema, params->labels, fl_array_value(FL_FLOAT32, 1, &length, NULL),
                         false, err);
}

/* ---- Batches ---- */

static fl_mix_field as_one_row(fl_value type, void *data) {
    size_t item_bytes = fl_dtype_bytes(type.dtype);
    return (fl_mix_field){type, data, 1, 1, type.size_bytes / item_bytes, item_bytes};
}

static fl_status open_field(fl_batch_call *call, const char *name, fl_mix_field *out,
                            fl_error *err) {
    FL_TRY(call->stack(call, name, err));
    const fl_batch_field *field = fl_batch_find(call->batch, name);
    *out = as_one_row(fl_array_row(&field->array, 0), field->buffer->data);
    return FL_OK;
}

static double number_at(fl_dtype dtype, const void *items, size_t index) {
    switch (dtype) {
    case FL_INT8:
        return ((const int8_t *)items)[index];
    case FL_INT16:
        return ((const int16_t *)items)[index];
    case FL_UINT16:
        return ((const uint16_t *)items)[index];
    case FL_INT32:
        return ((const int32_t *)items)[index];
    case FL_UINT32:
        return ((const uint32_t *)items)[index];
    case FL_INT64:
        return (double)((const int64_t *)items)[index];
    case FL_UINT64:
        return (double)((const uint64_t *)items)[index];
    case FL_FLOAT16:
        return fl_float_of_float16(((const uint16_t *)items)[index]);
    case FL_BFLOAT16:
        return fl_float_of_bfloat16(((const uint16_t *)items)[index]);
    case FL_FLOAT32:
        return ((const float *)items)[index];
    case FL_FLOAT64:
        return ((const double *)items)[index];
    default:
        return ((const uint8_t *)items)[index];
    }
}

/* The smoothing takes timm's steps. */
static fl_status open_labels(const fl_mix_options *params, fl_batch_call *call, fl_mix_field *out,
                             fl_error *err) {
    fl_mix_field given;
    int64_t shape[] = {call->batch->size, 0};
    FL_TRY(open_field(call, params->labels, &given, err));
    FL_TRY(count_classes(params, &given.type, &shape[1], err));
    size_t count = (size_t)shape[0], length = (size_t)shape[1];
    const void *old = fl_arena_copy(call->arena, given.data, count * given.type.size_bytes);
    if (!old)
        return fl_fail_memory(err);
    void *data;
    FL_TRY(fl_batch_put_array(call->batch, call->pool, params->labels,
                              fl_array_value(FL_FLOAT32, 2, shape, NULL), &data, err));
    *out = as_one_row(fl_array_value(FL_FLOAT32, 1, &shape[1], NULL), data);
    double kept = 1 - params->smoothing;
    double spread = params->smoothing / (params->is_multi_label ? 2 : (double)FL_MAX(length, 1));
    float *shares = data;
    for (size_t i = 0; given.type.ndim == 1 && i < count * length; i++)
        shares[i] = (float)number_at(given.type.dtype, old, i) * (float)kept + (float)spread;
    for (size_t i = 0; given.type.ndim == 0 && i < count; i++, shares += length) {
        double label = number_at(given.type.dtype, old, i);
        if (label < 0 || label >= (double)length)
            return fl_fail_mismatch(call, (int64_t)i, err,
                                    "its '%s' is %.0f, but num_classes is %" PRId64, params->labels,
                                    label, shape[1]);
        for (size_t other = 0; other < length; other++)
            shares[other] = (float)spread;
        shares[(size_t)label] = (float)(kept + spread);
    }
    return FL_OK;
}

/* Refuses a mask or boxes that have no role, as fl_mix_check() does those that have one. */
static fl_status check_other_fields(const fl_op *op, const fl_batch *batch, fl_arena *scratch,
                                    fl_error *err) {
    for (const fl_batch_field *field = batch->fields; field < batch->fields + batch->count;
         field++) {
        fl_value first = field->buffer ? fl_array_row(&field->array, 0) : field->items[0];
        fl_suspect suspect;
        FL_TRY(fl_find_suspect(field->name, &first, NULL, scratch, &suspect, err));
        if (suspect.guess && strcmp(field->name, op->field) != 0 &&
            !fl_roles_find(batch->roles, field->name) &&
            !fl_roles_is_independent(batch->roles, field->name))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "'%s' seems to describe the image '%s', and would no longer match it; "
                           "drop it with keep(), or mark it with ops.annotate(independent=)",
                           field->name, op->field);
    }
    return FL_OK;
}

fl_status fl_mix_open(const fl_op *op, fl_batch_call *call, fl_mix_field *images,
                      fl_mix_field *labels, fl_error *err) {
    fl_mix_layout layout = FL_MIX_UNKNOWN;
    FL_TRY(check_other_fields(op, call->batch, call->arena, err));
    FL_TRY(open_field(call, op->field, images, err));
    FL_TRY(check_images(op, &images->type, &layout, err));
    if (layout != FL_MIX_UNKNOWN && images->type.size_bytes) {
        /* The frames of a clip are so many more planes. */
        const int64_t *shape = images->type.shape;
        const int64_t *sides =
            shape + FL_MAX(images->type.ndim - FL_FRAME_DIMS, 0) + (layout == FL_MIX_CHW);
        for (images->planes = 1; shape < sides; shape++)
            images->planes *= (size_t)*shape;
        images->height = (size_t)sides[0];
        images->width = (size_t)sides[1];
        images->pixel_bytes =
            images->type.size_bytes / (images->planes * images->height * images->width);
    }
    return open_labels(op->params, call, labels, err);
}

double fl_mix_draw_share(fl_rng *rng, double alpha) {
    double share = fl_draw_beta(rng, alpha);
    return share < 0x1p-40 ? 0 : share;
}
