/* Operations that stack a batch's images and boxes, which differ in size, by padding them. */
#include "kernels/frames.h"
#include "kernels/masks.h"
#include "ops/image/tensor.h"
#include "ops/op.h"

#include <inttypes.h>
#include <string.h>

/* From here on, a buffer will have left the cache by the time that the consumer reads it. */
#define LARGE_BUFFER_BYTES ((size_t)8 << 20)

static const char sizes_name[] = "image_size", counts_name[] = "box_count";
/* Holds a result while its input is still read. The loader adds this name last, so it is free. */
static const char temp_name[] = "__id__";

/* Each sample's array, whether the field is stacked or a list. */
static fl_status read_items(fl_batch_call *call, const char *name, fl_value **out, fl_error *err) {
    const fl_batch_field *field = fl_batch_find(call->batch, name);
    if (!field)
        return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no field '%s'", name);
    fl_value *items = *out = fl_arena_alloc(call->arena, (size_t)call->batch->size, sizeof *items);
    if (!items)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < call->batch->size; i++) {
        items[i] = field->buffer ? fl_array_row(&field->array, i) : field->items[i];
        if (items[i].kind != FL_KIND_ARRAY || items[i].ndim < 1 || items[i].ndim == FL_MAX_DIMS)
            return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is %s, which cannot be padded", name,
                           fl_type_name(&items[i]).text);
    }
    return FL_OK;
}

static fl_status fail_type_mismatch(fl_batch_call *call, const char *name, const fl_value *items,
                                    int64_t odd, const fl_value *other, const char *remedy,
                                    fl_error *err) {
    return fl_fail_mismatch(call, odd, err, "'%s' is %s, but %s in another sample of the batch%s",
                            name, fl_type_name(&items[odd]).text, fl_type_name(other).text, remedy);
}

/* Makes a field a stack of one `row` for each sample. */
static fl_status put_rows(fl_batch_call *call, const char *name, const fl_value *row, uint8_t **out,
                          fl_error *err) {
    int64_t shape[FL_MAX_DIMS] = {call->batch->size};
    size_t size_bytes = fl_dtype_bytes(row->dtype);
    memcpy(shape + 1, row->shape, (size_t)row->ndim * sizeof *shape);
    for (int32_t i = 0; i <= row->ndim; i++)
        if (__builtin_mul_overflow(size_bytes, (size_t)shape[i], &size_bytes))
            return fl_fail_memory(err);
    void *data = NULL;
    FL_TRY(fl_batch_put_array(call->batch, call->pool, name,
                              fl_array_value(row->dtype, row->ndim + 1, shape, NULL), &data, err));
    *out = data;
    return FL_OK;
}

/* Puts the temporary field in the place of another. */
static void replace_with_temp(fl_batch *batch, const char *name) {
    fl_batch_field *old = fl_batch_find(batch, name), *temp = fl_batch_find(batch, temp_name);
    fl_batch_field result = *temp;
    *temp = *old;
    memcpy(temp->name, result.name, sizeof result.name);
    memcpy(result.name, old->name, sizeof result.name);
    *old = result;
    fl_batch_remove(batch, temp_name);
}

static fl_status add_result(fl_schema *schema, const char *name, fl_value type, fl_error *err) {
    if (fl_schema_find(schema, name))
        return fl_fail(err, FL_ERR_ARGUMENT, "it adds the field '%s', which exists already", name);
    return fl_schema_put(schema, name, type, false, err);
}

/* ---- Images and masks ------------------------------------------------------------------------ */

typedef struct image_params {
    fl_conversion conversion;
    int32_t multiple;
    bool converts, has_layout;
} image_params;

static fl_status parse_images(fl_op *op, const fl_args *args, fl_error *err) {
    image_params *params = op->params;
    params->converts = fl_argument_find(args->given, "mean") ||
                       fl_argument_find(args->given, "std") ||
                       fl_argument_find(args->given, "dtype");
    params->has_layout = fl_argument_find(args->given, "layout");
    return fl_conversion_parse(op, args, err);
}

/* Changes an image's type to the result's, but for the padding. *axis is that of its height. */
static fl_status reshape_image(const fl_op *op, fl_value *type, int32_t *axis, fl_error *err) {
    const image_params *params = op->params;
    bool is_planar = params->conversion.format.is_planar;
    if (params->converts) {
        *axis = is_planar;
        FL_TRY(fl_check_image_type(type, op->field, err));
        return fl_conversion_reshape(&params->conversion, type, err);
    }
    if (type->kind != FL_KIND_ARRAY || type->ndim < 2 || type->ndim > 3)
        return fl_check_image_type(type, op->field, err);
    *axis = type->ndim == 3 && (params->has_layout ? is_planar : type->dtype >= FL_FLOAT16);
    if (type->ndim == 3 && type->shape[*axis ? 0 : 2] > FL_MAX_CHANNELS)
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is %s, which is no image as %s; give its layout",
                       op->field, fl_type_name(type).text, *axis ? "'chw'" : "'hwc'");
    return FL_OK;
}

static bool has_box_masks(const fl_roles *roles) {
    for (size_t i = 0; i < roles->count; i++)
        if (roles->fields[i].role == FL_ROLE_BOX_MASKS)
            return true;
    return false;
}

static fl_status check_images(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    FL_TRY(fl_schema_require(schema, op->field, err));
    if (has_box_masks(&schema->roles) && fl_schema_find(schema, counts_name))
        return fl_fail(err, FL_ERR_ARGUMENT, "put it before pad_boxes(), as it pads the masks");
    if (spec && !spec->is_loose) {
        fl_value type = spec->type;
        int32_t axis = 0;
        FL_TRY(reshape_image(op, &type, &axis, err));
        type.shape[axis] = type.shape[axis + 1] = FL_FREE_DIM;
        type = fl_array_value(type.dtype, type.ndim, type.shape, NULL);
        FL_TRY(fl_schema_put(schema, op->field, type, false, err));
    }
    return add_result(schema, sizes_name, fl_array_value(FL_INT64, 1, (const int64_t[]){2}, NULL),
                      err);
}

static fl_value with_sides(const fl_value *type, int32_t axis, const int64_t sides[2]) {
    fl_value changed = *type;
    memcpy(changed.shape + axis, sides, 2 * sizeof *sides);
    return fl_array_value(changed.dtype, changed.ndim, changed.shape, NULL);
}

/* Copies an array whose height and width are at `axis` into the corner of a larger one. */
static void copy_padded(const fl_value *item, int32_t axis, const int64_t frame[2], uint8_t fill,
                        uint8_t *out) {
    size_t item_bytes = fl_dtype_bytes(item->dtype), planes = axis ? (size_t)item->shape[0] : 1;
    size_t depth = axis + 2 < item->ndim ? (size_t)item->shape[axis + 2] : 1;
    size_t height = (size_t)item->shape[axis], width = (size_t)item->shape[axis + 1] * depth;
    size_t out_width = (size_t)frame[1] * depth, below = ((size_t)frame[0] - height) * out_width;
    const uint8_t *in = item->data;
    for (size_t plane = 0; plane < planes; plane++, out += below * item_bytes) {
        for (size_t y = 0; y < height; y++, in += width * item_bytes) {
            memcpy(out, in, width * item_bytes);
            fl_fill_items(out + width * item_bytes, out_width - width, item_bytes, fill);
            out += out_width * item_bytes;
        }
        fl_fill_items(out, below, item_bytes, fill);
    }
}

/* A mask has its image's sides, but for a depth map with a stride. */
static int64_t mask_side(const fl_role_field *annotation, int64_t image_side) {
    return annotation->stride > 1 ? FL_MAX(image_side / annotation->stride, 1) : image_side;
}

static fl_status pad_masks(fl_batch_call *call, const fl_role_field *annotation,
                           int64_t (*sizes)[2], const int64_t image_frame[2], fl_error *err) {
    const int64_t frame[] = {mask_side(annotation, image_frame[0]),
                             mask_side(annotation, image_frame[1])};
    int64_t count = call->batch->size;
    int32_t axis = annotation->role == FL_ROLE_BOX_MASKS;
    fl_value *items, *types = fl_arena_alloc(call->arena, (size_t)count, sizeof *types);
    FL_TRY(types ? read_items(call, annotation->name, &items, err) : fl_fail_memory(err));
    for (int64_t i = 0; i < count; i++) {
        if (fl_check_mask(&items[i], annotation, mask_side(annotation, sizes[i][1]),
                          mask_side(annotation, sizes[i][0]), err) != FL_OK)
            return fl_blame_in_batch(call, i, FL_ERR_MISMATCH, err);
        if (items[i].dtype != items[0].dtype && !axis)
            return fail_type_mismatch(call, annotation->name, items, i, items, "", err);
        types[i] = with_sides(&items[i], axis, frame);
    }
    uint8_t *rows = NULL;
    FL_TRY(axis ? fl_batch_put_list(call->batch, call->pool, temp_name, types, err)
                : put_rows(call, temp_name, types, &rows, err));
    const fl_value *listed = fl_batch_find(call->batch, temp_name)->items;
    for (int64_t i = 0; i < count; i++)
        copy_padded(&items[i], axis, frame, annotation->fill,
                    rows ? rows + (size_t)i * types->size_bytes : (uint8_t *)listed[i].data);
    replace_with_temp(call->batch, annotation->name);
    return FL_OK;
}

/* Finds each image's size, and the type that holds any of them. */
static fl_status measure_images(const fl_op *op, fl_batch_call *call, const fl_value *items,
                                int64_t (*sizes)[2], fl_value *row, int32_t *axis, fl_error *err) {
    size_t multiple = (size_t)((const image_params *)op->params)->multiple;
    int64_t frame[] = {0, 0};
    for (int64_t i = 0; i < call->batch->size; i++) {
        fl_value type = items[i];
        FL_TRY(reshape_image(op, &type, axis, err));
        for (int side = 0; side < 2; side++) {
            sizes[i][side] = type.shape[*axis + side];
            frame[side] =
                FL_MAX(frame[side], (int64_t)fl_round_up((size_t)sizes[i][side], multiple));
        }
        type = with_sides(&type, *axis, (const int64_t[]){0, 0});
        if (i && !fl_value_same_type(&type, row))
            return fail_type_mismatch(call, op->field, items, i, items, "", err);
        *row = type;
    }
    FL_TRY(fl_check_pixel_count(frame[1], frame[0], err));
    *row = with_sides(row, *axis, frame);
    return FL_OK;
}

static fl_status pad_images(const fl_op *op, fl_batch_call *call, fl_error *err) {
    const image_params *params = op->params;
    fl_value *items, row = {0}, pair = fl_array_value(FL_INT64, 1, (const int64_t[]){2}, NULL);
    uint8_t *size_rows, *rows;
    int32_t axis = 0;
    if (fl_batch_find(call->batch, sizes_name))
        return fl_fail(err, FL_ERR_ARGUMENT, "the field '%s' exists already", sizes_name);
    FL_TRY(read_items(call, op->field, &items, err));
    FL_TRY(put_rows(call, sizes_name, &pair, &size_rows, err));
    int64_t(*sizes)[2] = (int64_t(*)[2])size_rows;
    FL_TRY(measure_images(op, call, items, sizes, &row, &axis, err));
    FL_TRY(put_rows(call, temp_name, &row, &rows, err));

    const int64_t *frame = row.shape + axis;
    for (int64_t i = 0; i < call->batch->size; i++) {
        uint8_t *out = rows + (size_t)i * row.size_bytes;
        if (!params->converts) {
            copy_padded(&items[i], axis, frame, 0, out);
            continue;
        }
        fl_frame_spec spec = {.pixels = items[i].data,
                              .width = (int32_t)sizes[i][1],
                              .height = (int32_t)sizes[i][0],
                              .channels = (int32_t)row.shape[axis ? 0 : 2],
                              .frame_width = (int32_t)frame[1],
                              .frame_height = (int32_t)frame[0],
                              .format = &params->conversion.format,
                              .out = out,
                              .is_final =
                                  row.size_bytes * (size_t)call->batch->size >= LARGE_BUFFER_BYTES};
        if (!fl_convert_into_frame(&spec, call->arena))
            return fl_fail_memory(err);
    }
    replace_with_temp(call->batch, op->field);

    const fl_roles *roles = call->batch->roles;
    for (size_t i = 0; i < roles->count && strcmp(roles->image, op->field) == 0; i++)
        if (fl_role_is_mask(roles->fields[i].role) &&
            fl_batch_find(call->batch, roles->fields[i].name))
            FL_TRY(pad_masks(call, &roles->fields[i], sizes, frame, err));
    return FL_OK;
}

static const fl_op_type fl_op_pad_images = {
    .name = "pad_images",
    .parameters = FL_PARAMS(
        FL_OP_FIELD, {"multiple", fl_param_integer, FL_AT(image_params, multiple), 1, 1 << 14},
        FL_FORMAT_PARAMS, FL_SCALE_PARAM(mean, false), FL_SCALE_PARAM(std, false)),
    FL_DEFAULTS(image_params, .multiple = 32),
    .parse = parse_images,
    .check = check_images,
    .apply_batch = pad_images,
};
FL_REGISTER_OP(fl_op_pad_images);

/* ---- Boxes ----------------------------------------------------------------------------------- */

typedef struct box_params {
    int32_t size; /* 0 is the most boxes that a sample of the batch has */
} box_params;

static fl_status check_boxes(const fl_op *op, fl_schema *schema, fl_error *err) {
    const box_params *params = op->params;
    if (!fl_roles_boxes(&schema->roles))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "there are no boxes; name their field with ops.annotate(boxes=)");
    for (fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count; spec++) {
        if (!fl_roles_is_per_box(&schema->roles, spec->name))
            continue;
        spec->is_ragged = false;
        spec->type.shape[0] = params->size ? params->size : FL_FREE_DIM;
        spec->type = fl_array_value(spec->type.dtype, spec->type.ndim, spec->type.shape, NULL);
    }
    return add_result(schema, counts_name, fl_array_value(FL_INT64, 0, NULL, NULL), err);
}

static fl_value with_length(const fl_value *type, int64_t length) {
    fl_value changed = *type;
    changed.shape[0] = length;
    return fl_array_value(changed.dtype, changed.ndim, changed.shape, NULL);
}

static fl_status pad_rows(fl_batch_call *call, const fl_role_field *annotation,
                          const int64_t *counts, int64_t length, fl_error *err) {
    fl_value *items;
    FL_TRY(read_items(call, annotation->name, &items, err));
    /* An empty list of the caller's has an arbitrary type. */
    const fl_value *model = items;
    for (int64_t i = call->batch->size; i-- > 0;)
        model = counts[i] ? &items[i] : model;
    fl_value row = with_length(model, length);
    for (int64_t i = 0; i < call->batch->size; i++) {
        fl_value type = with_length(&items[i], length);
        if (items[i].shape[0] != counts[i])
            return fl_fail_mismatch(call, i, err, "there are %" PRId64 " boxes, but '%s' is %s",
                                    counts[i], annotation->name, fl_type_name(&items[i]).text);
        if (counts[i] && !fl_value_same_type(&type, &row))
            return fail_type_mismatch(
                call, annotation->name, items, i, model,
                annotation->role == FL_ROLE_BOX_MASKS ? "; put pad_images() first" : "", err);
    }
    uint8_t *out;
    FL_TRY(put_rows(call, temp_name, &row, &out, err));
    for (int64_t i = 0; i < call->batch->size; i++, out += row.size_bytes) {
        if (items[i].size_bytes)
            memcpy(out, items[i].data, items[i].size_bytes);
        memset(out + items[i].size_bytes, 0, row.size_bytes - items[i].size_bytes);
    }
    replace_with_temp(call->batch, annotation->name);
    return FL_OK;
}

static fl_status pad_boxes(const fl_op *op, fl_batch_call *call, fl_error *err) {
    const box_params *params = op->params;
    const fl_roles *roles = call->batch->roles;
    fl_value *boxes, number = fl_array_value(FL_INT64, 0, NULL, NULL);
    uint8_t *count_rows;
    if (fl_batch_find(call->batch, counts_name))
        return fl_fail(err, FL_ERR_ARGUMENT, "the field '%s' exists already", counts_name);
    FL_TRY(read_items(call, fl_roles_boxes(roles), &boxes, err));
    FL_TRY(put_rows(call, counts_name, &number, &count_rows, err));
    int64_t *counts = (int64_t *)count_rows, length = params->size;
    for (int64_t i = 0; i < call->batch->size; i++) {
        counts[i] = boxes[i].shape[0];
        if (params->size && counts[i] > length)
            return fl_fail_mismatch(call, i, err,
                                    "it has %" PRId64 " boxes, and size is %" PRId64
                                    "; raise it, or leave it out",
                                    counts[i], length);
        length = FL_MAX(length, counts[i]);
    }
    for (size_t i = 0; i < roles->count; i++)
        if (fl_role_is_per_box(roles->fields[i].role) &&
            fl_batch_find(call->batch, roles->fields[i].name))
            FL_TRY(pad_rows(call, &roles->fields[i], counts, length, err));
    return FL_OK;
}

static const fl_op_type fl_op_pad_boxes = {
    .name = "pad_boxes",
    .effect = FL_EFFECT_NONE,
    .parameters = FL_PARAMS({"size", fl_param_integer, FL_AT(box_params, size), 1, FL_MAX_SIDE}),
    .params_bytes = sizeof(box_params),
    .check = check_boxes,
    .apply_batch = pad_boxes,
};
FL_REGISTER_OP(fl_op_pad_boxes);
