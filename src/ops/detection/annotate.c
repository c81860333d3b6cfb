/* Operations that give fields their roles. */
#include "ops/image/decode.h"
#include "ops/op.h"

#include <inttypes.h>
#include <stdio.h>

/* The roles that a caller can give. */
enum {
    ROLE_COUNT = FL_ROLE_MATCHED
};

typedef struct annotate_params {
    fl_names names[ROLE_COUNT];
    fl_names independent;
    const char *image;
    int32_t fill;
    fl_coordinate_form form;
    const double *twins;
    size_t twin_count;
} annotate_params;

static fl_status parse_annotate(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    annotate_params *params = op->params;
    size_t count = 0;
    for (size_t role = 0; role < ROLE_COUNT; role++)
        count += params->names[role].count;
    if (!count && !params->independent.count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "name the boxes, the masks or the mask, or the fields that are independent");
    size_t boxes = params->names[FL_ROLE_BOXES].count;
    size_t points = params->names[FL_ROLE_KEYPOINTS].count + params->names[FL_ROLE_POINTS].count;
    if ((params->form.format && !boxes) || (params->form.is_normalized && !boxes && !points) ||
        (params->twins && !points))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "format goes with boxes, flip_idx with keypoints or points, and normalized "
                       "with any of them");
    return FL_OK;
}

static fl_coordinate_form form_of(const annotate_params *params, fl_role role) {
    return (fl_coordinate_form){role == FL_ROLE_BOXES ? params->form.format : FL_BOX_XYXY,
                                fl_role_has_coordinates(role) && params->form.is_normalized};
}

/* Free dimensions pass. */
static fl_status check_type(const fl_value *type, const char *name, fl_role role, fl_error *err) {
    static const char *const shapes[] = {[FL_ROLE_BOXES] = "[boxes, 4]",
                                         [FL_ROLE_PER_BOX] = "[boxes, ...]",
                                         [FL_ROLE_KEYPOINTS] = "[objects, keypoints, 2 or 3]",
                                         [FL_ROLE_BOX_MASKS] = "[boxes, height, width]",
                                         [FL_ROLE_MASK] = "[height, width]",
                                         [FL_ROLE_POINTS] = "[points, 2 or 3]"};
    int32_t ndim = role == FL_ROLE_BOX_MASKS || role == FL_ROLE_KEYPOINTS ? 3 : 2;
    int64_t last = type->shape[ndim - 1];
    if (type->kind == FL_KIND_ARRAY &&
        (role == FL_ROLE_PER_BOX ? type->ndim > 0 : type->ndim == ndim) &&
        (!fl_role_has_coordinates(role) || last == FL_FREE_DIM ||
         (role == FL_ROLE_BOXES ? last == 4 : last == 2 || last == 3)))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT, "'%s' must be an array of %s, not %s%s", name,
                   shapes[role], fl_type_name(type).text,
                   type->kind == FL_KIND_BYTES && role == FL_ROLE_MASK ? "; use decode_mask()"
                                                                       : "");
}

/* Later operations change such a field without saying so, so its sides are left free. */
static fl_status annotate_field(const annotate_params *params, const char *name, fl_role role,
                                fl_schema *schema, fl_error *err) {
    fl_field_spec *spec = fl_schema_find(schema, name);
    FL_TRY(fl_schema_require(schema, name, err));
    if (spec && spec->source_index >= 0 && role != FL_ROLE_PER_BOX &&
        schema->roles.is_image_displaced)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' has missed the random operations that moved the image; mark it "
                       "before them",
                       name);
    if (spec && !spec->is_loose)
        FL_TRY(check_type(&spec->type, name, role, err));
    if (spec) {
        fl_value type = spec->type;
        for (int32_t i = 0; i < (fl_role_is_mask(role) ? type.ndim : fl_role_is_per_box(role)); i++)
            type.shape[i] = FL_FREE_DIM;
        spec->type = fl_array_value(fl_role_has_coordinates(role) ? FL_FLOAT32 : type.dtype,
                                    type.ndim, type.shape, NULL);
        spec->is_ragged |= fl_role_is_per_box(role);
        spec->source_index = -1;
    }
    FL_TRY(fl_roles_set(&schema->roles, params->image, name, role,
                        role == FL_ROLE_MASK ? (uint8_t)params->fill : 0, err));
    fl_roles_set_form(&schema->roles, name, form_of(params, role));
    return FL_OK;
}

static fl_status check_annotate(const fl_op *op, fl_schema *schema, fl_error *err) {
    const annotate_params *params = op->params;
    for (size_t role = 0; role < ROLE_COUNT; role++)
        for (size_t i = 0; i < params->names[role].count; i++)
            FL_TRY(annotate_field(params, params->names[role].at[i], (fl_role)role, schema, err));
    for (size_t i = 0; i < params->independent.count; i++) {
        const char *name = params->independent.at[i];
        if (!fl_schema_find(schema, name) && !schema->is_open && !schema->is_irregular)
            return fl_schema_fail_missing(schema, name, err);
        FL_TRY(fl_roles_set_independent(&schema->roles, name, err));
    }
    if (params->names[FL_ROLE_PER_BOX].count && !fl_roles_boxes(&schema->roles))
        return fl_fail(err, FL_ERR_ARGUMENT, "per_box goes with boxes");
    return params->twins ? fl_flip_index_set(&schema->roles.flip_index, params->twins,
                                             params->twin_count, err)
                         : FL_OK;
}

/* A width and a height in place of the right and the bottom turn most boxes inside out. A stray box
 * like that among others is left for sanitizing. */
static fl_status check_corners(const fl_value *boxes, const char *name, fl_error *err) {
    const float(*sides)[4] = (const float(*)[4])boxes->data;
    int64_t count = boxes->shape[0], inverted = 0;
    for (int64_t i = 0; i < count; i++)
        inverted += sides[i][2] < sides[i][0] || sides[i][3] < sides[i][1];
    if (count == 1 && inverted) /* it may be a stray, so its sample can be skipped */
        return fl_fail(err, FL_ERR_CORRUPT,
                       "the one box in '%s' ends before it starts, so it seems to hold a width and "
                       "a height; give left, top, right and bottom, or format='xywh'. If it is a "
                       "stray, drop it in a Python function first, or pass on_error='skip'",
                       name);
    if (inverted < 2 || 2 * inverted <= count)
        return FL_OK;
    return fl_fail(
        err, FL_ERR_ARGUMENT,
        "%" PRId64 " of the %" PRId64 " boxes in '%s' end before they start, so they "
        "seem to hold a width and a height; give left, top, right and bottom, or format='xywh'",
        inverted, count, name);
}

static fl_status take_coordinates(const annotate_params *params, fl_role role, fl_field *field,
                                  fl_arena *arena, fl_error *err) {
    fl_role_field described = {.role = role, .form = form_of(params, role)};
    snprintf(described.name, sizeof described.name, "%s", field->name);
    FL_TRY(fl_copy_coordinates(&field->value, &described, arena, &field->value, err));
    field->is_kept = false;
    bool has_corners = role == FL_ROLE_BOXES && described.form.format == FL_BOX_XYXY;
    return has_corners ? check_corners(&field->value, field->name, err) : FL_OK;
}

static fl_status apply_annotate(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                                fl_error *err) {
    const annotate_params *params = op->params;
    const fl_field *boxes = NULL;
    fl_meter_enter(call->env->meter, FL_STAGE_TRANSFORM);
    for (size_t role = 0; role < ROLE_COUNT; role++) {
        for (size_t i = 0; i < params->names[role].count; i++) {
            const char *name = params->names[role].at[i];
            fl_field *field = fl_sample_find(sample, name);
            if (!field)
                return fl_sample_fail_missing(sample, name, err);
            if (fl_role_has_coordinates((fl_role)role))
                FL_TRY(take_coordinates(params, (fl_role)role, field, sample->arena, err));
            boxes = role == FL_ROLE_BOXES ? field : boxes;
            FL_TRY(check_type(&field->value, name, (fl_role)role, err));
            if (boxes && fl_role_is_per_box((fl_role)role) &&
                field->value.shape[0] != boxes->value.shape[0])
                return fl_fail(err, FL_ERR_CORRUPT, "there are %" PRId64 " boxes, but '%s' is %s",
                               boxes->value.shape[0], name, fl_type_name(&field->value).text);
        }
    }
    return FL_OK;
}

static const char *follow_annotated(const fl_op *op, const char *field) {
    const annotate_params *params = op->params;
    for (size_t role = 0; role < ROLE_COUNT; role++)
        if (fl_names_find(&params->names[role], field) >= 0)
            return NULL;
    return field;
}

static const fl_op_type fl_op_annotate = {
    .name = "annotate",
    .effect = FL_EFFECT_NONE,
    .parameters =
        FL_PARAMS({"boxes", fl_param_fields, FL_AT(annotate_params, names[FL_ROLE_BOXES])},
                  {"per_box", fl_param_fields, FL_AT(annotate_params, names[FL_ROLE_PER_BOX])},
                  {"masks", fl_param_fields, FL_AT(annotate_params, names[FL_ROLE_BOX_MASKS])},
                  {"mask", fl_param_fields, FL_AT(annotate_params, names[FL_ROLE_MASK])},
                  {"keypoints", fl_param_fields, FL_AT(annotate_params, names[FL_ROLE_KEYPOINTS])},
                  {"points", fl_param_fields, FL_AT(annotate_params, names[FL_ROLE_POINTS])},
                  {"format", fl_param_choice, FL_AT(annotate_params, form.format), FL_BOX_FORMATS},
                  {"normalized", fl_param_flag, FL_AT(annotate_params, form.is_normalized)},
                  {"flip_idx", fl_param_list, FL_LIST_AT(annotate_params, twins, twin_count),
                   .most = FL_MAX_KEYPOINTS},
                  {"independent", fl_param_fields, FL_AT(annotate_params, independent)},
                  {"image", fl_param_field, FL_AT(annotate_params, image)},
                  {"fill", fl_param_integer, FL_AT(annotate_params, fill), 0, UINT8_MAX}),
    FL_DEFAULTS(annotate_params, .image = "image"),
    .parse = parse_annotate,
    .check = check_annotate,
    .apply = apply_annotate,
    .follow = follow_annotated,
};
FL_REGISTER_OP(fl_op_annotate);

static fl_status parse_decode_mask(fl_op *op, const fl_args *args, fl_error *err) {
    annotate_params *params = op->params;
    if (!fl_argument_find(args->given, "field"))
        op->field = "mask";
    (void)err;
    params->names[FL_ROLE_MASK] = (fl_names){1, &op->field};
    return FL_OK;
}

static fl_status check_decode_mask(const fl_op *op, fl_schema *schema, fl_error *err) {
    static const int64_t shape[] = {FL_FREE_DIM, FL_FREE_DIM};
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    FL_TRY(fl_schema_require(schema, op->field, err));
    if (spec)
        FL_TRY(fl_check_encoded(&spec->type, op->field, err));
    if (schema->roles.is_image_edited)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the mask would miss the operations that have changed the image; put it "
                       "before decode_image()");
    FL_TRY(fl_schema_put(schema, op->field, fl_array_value(FL_UINT8, 2, shape, NULL), true, err));
    return annotate_field(op->params, op->field, FL_ROLE_MASK, schema, err);
}

/* A decoder stretches grey of fewer than 8 bits to 255, which a label must not be. */
static fl_status unstretch_gray(fl_bytes file, fl_arena *arena, fl_value *mask, fl_error *err) {
    int depth = fl_gray_png_depth(file);
    if (!depth || depth >= 8)
        return FL_OK;
    const uint8_t *levels = mask->data;
    uint8_t *labels = fl_arena_alloc(arena, mask->size_bytes, 1);
    if (!labels)
        return fl_fail_memory(err);
    for (size_t i = 0; i < mask->size_bytes; i++)
        labels[i] = levels[i] >> (8 - depth);
    mask->data = labels;
    return FL_OK;
}

/* Walks the segments to the frame's header, whose marker tells how the image was coded. */
static bool is_lossy_jpeg(fl_bytes file) {
    if (file.size < 2 || file.data[0] != 0xFF || file.data[1] != 0xD8)
        return false;
    for (size_t at = 2; at + 4 <= file.size && file.data[at] == 0xFF;
         at += 2 + (size_t)(file.data[at + 2] << 8 | file.data[at + 3]))
        if ((file.data[at + 1] & 0xF3) == 0xC3) /* the lossless frames */
            return false;
    return true;
}

static fl_status decode_labels(fl_bytes file, fl_map_orientation orientation, fl_view *view,
                               fl_value *mask, fl_error *err) {
    FL_TRY(fl_view_of_map(view, file, true, orientation, err));
    if (is_lossy_jpeg(file))
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "it is a JPEG, whose compression makes up labels along every edge. Use the "
                       "mask's PNG, or decode it and round its levels to labels in a Python "
                       "function, before ops.annotate(mask=)");
    if (view->image.channels != 1)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "it has %d channels, and a mask has one; save its labels as a grey or a "
                       "palette PNG",
                       view->image.channels);
    view->is_flat = true;
    FL_TRY(fl_view_finish(view, NULL, false, mask, err));
    return unstretch_gray(file, view->arena, mask, err);
}

static fl_status apply_decode_mask(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                                   fl_error *err) {
    fl_meter_enter(call->env->meter, FL_STAGE_DECODE);
    fl_field *field = fl_sample_find(sample, op->field);
    if (!field)
        return fl_sample_fail_missing(sample, op->field, err);
    fl_bytes encoded;
    FL_TRY(fl_encoded_file(field, sample->arena, &encoded, err));
    fl_view view = {.arena = sample->arena, .env = *call->env};
    fl_value mask;
    fl_map_orientation orientation = field->is_upright ? FL_ORIENTATION_APPLIED : call->orientation;
    fl_status status = decode_labels(encoded, orientation, &view, &mask, err);
    if (status != FL_OK) {
        fl_error_prefix(err, "the file in '%s': ", op->field);
        return status;
    }
    /* An image that is still encoded is compared when it is decoded. */
    const fl_value *image = fl_sample_get(sample, ((const annotate_params *)op->params)->image);
    if (image && image->kind == FL_KIND_ARRAY && image->ndim > 1)
        FL_TRY(fl_check_mask_size(&mask, op->field, image->shape[1], image->shape[0], err));
    return fl_sample_put(sample, op->field, mask, err);
}

static const fl_op_type fl_op_decode_mask = {
    .name = "decode_mask",
    .checks_size = true,
    .decodes_map = true,
    .parameters = FL_PARAMS(FL_OP_FIELD, {"image", fl_param_field, FL_AT(annotate_params, image)},
                            {"fill", fl_param_integer, FL_AT(annotate_params, fill), 0, UINT8_MAX}),
    FL_DEFAULTS(annotate_params, .image = "image"),
    .parse = parse_decode_mask,
    .check = check_decode_mask,
    .apply = apply_decode_mask,
    .follow = follow_annotated,
};
FL_REGISTER_OP(fl_op_decode_mask);
