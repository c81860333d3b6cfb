/* Matching boxes to anchors, as MLPerf's SSD does before its loss. */
#include "kernels/overlap.h"
#include "ops/op.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MOST_ANCHORS ((size_t)1 << 22)

static const char boxes_name[] = "anchor_boxes", labels_name[] = "anchor_labels";

/* As center x, center y, width and height. */
static void to_center(const float sides[4], float out[4]) {
    for (int axis = 0; axis < 2; axis++) {
        out[axis] = 0.5F * (sides[axis] + sides[axis + 2]);
        out[axis + 2] = sides[axis + 2] - sides[axis];
    }
}

static float *add_grid(float *out, int cells, double step, double width, double height) {
    for (int cell = 0; cell < cells * cells; cell++, out += 4) {
        const int place[] = {cell % cells, cell / cells};
        for (int axis = 0; axis < 2; axis++) {
            float center = (float)fmin((place[axis] + 0.5) / (300 / step), 1);
            float half = 0.5F * (float)fmin(axis ? height : width, 1);
            out[axis] = center - half;
            out[axis + 2] = center + half;
        }
    }
    return out;
}

void fl_ssd300_anchors(float *out) {
    static const struct {
        int cells, step, scale, most_ratio;
    } maps[] = {{38, 8, 21, 2},   {19, 16, 45, 3},  {10, 32, 99, 3}, {5, 64, 153, 3},
                {3, 100, 207, 2}, {1, 300, 261, 2}, {.scale = 315}};
    for (size_t i = 0; i + 1 < FL_COUNT(maps); i++) {
        double side = maps[i].scale / 300.0, between = sqrt(side * (maps[i + 1].scale / 300.0));
        out = add_grid(out, maps[i].cells, maps[i].step, side, side);
        out = add_grid(out, maps[i].cells, maps[i].step, between, between);
        for (int ratio = 2; ratio <= maps[i].most_ratio; ratio++) {
            double longer = side * sqrt(ratio), shorter = side / sqrt(ratio);
            out = add_grid(out, maps[i].cells, maps[i].step, longer, shorter);
            out = add_grid(out, maps[i].cells, maps[i].step, shorter, longer);
        }
    }
}

typedef struct match_params {
    fl_anchors anchors;
    float *centers; /* the anchors again, as the result has them */
    fl_size size;
    double threshold;
    const char *boxes, *labels;
    const double *given; /* NULL stands for SSD300's */
    size_t given_count;
} match_params;

static fl_status read_anchors(const fl_param_input *in, fl_error *err) {
    if (fl_argument_is_numeric(in->given))
        return fl_param_list(in, err);
    return fl_param_choice(&(fl_param_input){in->param, in->given, .member = &(int){0}}, err);
}

static fl_status parse_match(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    match_params *params = op->params;
    const double *given = params->given;
    size_t count = given ? params->given_count : (size_t)4 * FL_SSD300_ANCHORS;
    if (count % 4)
        return fl_fail(err, FL_ERR_ARGUMENT, "anchors takes four numbers for each");
    float *sides = fl_arena_alloc(&op->arena, count, sizeof *sides);
    params->centers = fl_arena_alloc(&op->arena, count, sizeof *params->centers);
    if (!sides || !params->centers)
        return fl_fail_memory(err);
    if (!given)
        fl_ssd300_anchors(sides);
    for (size_t i = 0; given && i < count; i++)
        sides[i] = (float)given[i];
    for (size_t i = 0; i < count; i += 4) {
        float *center = params->centers + i;
        to_center(sides + i, center);
        if (center[2] <= 0 || center[2] * center[3] <= 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "anchor %zu has no area; anchors are left, top, right and bottom",
                           i / 4);
    }
    return fl_anchors_pack(sides, count / 4, &op->arena, &params->anchors) ? FL_OK
                                                                           : fl_fail_memory(err);
}

static fl_value result_type(const match_params *params, bool is_boxes, const void *data) {
    const int64_t shape[] = {(int64_t)params->anchors.count, 4};
    return fl_array_value(is_boxes ? FL_FLOAT32 : FL_INT64, 1 + is_boxes, shape, data);
}

static fl_status fail_size(const match_params *params, const char *name, const fl_value *image,
                           fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "it is for images of [%d, %d], but '%s' is %s; resize first, or give size",
                   params->size.height, params->size.width, name, fl_type_name(image).text);
}

static fl_status check_match(const fl_op *op, fl_schema *schema, fl_error *err) {
    const match_params *params = op->params;
    const char *const inputs[] = {params->boxes, params->labels};
    for (size_t i = 0; i < FL_COUNT(inputs); i++)
        FL_TRY(fl_schema_require(schema, inputs[i], err));
    const fl_role_field *boxes = fl_roles_find(&schema->roles, params->boxes);
    if (boxes && !fl_form_is_plain(boxes->form))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it takes boxes as corners in pixels; put "
                       "convert_bounding_box_format('xyxy') before it");
    const fl_field_spec *image = fl_schema_find(schema, schema->roles.image);
    if (image && !schema->is_open &&
        !fl_has_sides(&image->type, params->size.height, params->size.width))
        return fail_size(params, image->name, &image->type, err);
    const char *const results[] = {boxes_name, labels_name};
    fl_roles *roles = &schema->roles;
    for (size_t i = 0; i < FL_COUNT(results); i++) {
        FL_TRY(fl_schema_put(schema, results[i], result_type(params, i == 0, NULL), false, err));
        if (roles->count)
            FL_TRY(fl_roles_set(roles, roles->image, results[i], FL_ROLE_MATCHED, 0, err));
    }
    return FL_OK;
}

/* The boxes come as shares of the image's sides. */
static fl_status read_inputs(const match_params *params, fl_sample *sample, fl_value *boxes,
                             int64_t **labels, fl_error *err) {
    const fl_value *given = fl_sample_get(sample, params->boxes);
    const fl_value *named = fl_sample_get(sample, params->labels);
    if (!given || !named)
        return fl_sample_fail_missing(sample, given ? params->labels : params->boxes, err);
    FL_TRY(fl_copy_boxes(given, params->boxes, sample->arena, boxes, err));
    int64_t count = boxes->shape[0];
    if (named->kind != FL_KIND_ARRAY || named->ndim != 1 || named->shape[0] != count ||
        (count && named->dtype != FL_INT64))
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' must be int64[%" PRId64 "], not %s",
                       params->labels, count, fl_type_name(named).text);
    *labels = (int64_t *)fl_arena_copy(sample->arena, named->data, named->size_bytes);
    if (!*labels)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < count; i++)
        if ((*labels)[i] == 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "a box has the label 0, which stands for the background; number the "
                           "classes from 1");
    for (int64_t i = 0; i < 4 * count; i++)
        ((float *)boxes->data)[i] /= (float)(i % 2 ? params->size.height : params->size.width);
    return FL_OK;
}

static fl_status apply_match(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                             fl_error *err) {
    const match_params *params = op->params;
    fl_meter_enter(call->env->meter, FL_STAGE_TRANSFORM);
    /* The plan does not know the size after a user's function, or if no field has a role. */
    const char *name = call->roles->count ? call->roles->image : "image";
    const fl_value *image = fl_sample_get(sample, name);
    if (image && image->kind == FL_KIND_ARRAY && image->ndim > 1 &&
        !fl_has_sides(image, params->size.height, params->size.width))
        return fail_size(params, name, image, err);
    fl_value input = {0};
    int64_t *labels = NULL;
    FL_TRY(read_inputs(params, sample, &input, &labels, err));
    const float(*boxes)[4] = (const float(*)[4])input.data;
    size_t count = params->anchors.count, room = params->anchors.block_count * FL_ANCHOR_BLOCK;
    float *best = fl_arena_alloc(sample->arena, room, sizeof *best);
    int32_t *matches = fl_arena_alloc(sample->arena, room, sizeof *matches);
    int32_t *best_anchors =
        fl_arena_alloc(sample->arena, (size_t)input.shape[0], sizeof *best_anchors);
    float *out_boxes = fl_arena_alloc(sample->arena, count, 4 * sizeof *out_boxes);
    int64_t *out_labels = fl_arena_alloc(sample->arena, count, sizeof *out_labels);
    if (!best || !matches || !best_anchors || !out_boxes || !out_labels)
        return fl_fail_memory(err);

    /* A match must beat the threshold, so that is where the best overlap starts. */
    for (size_t i = 0; i < room; i++)
        best[i] = (float)params->threshold;
    memset(matches, -1, room * sizeof *matches);
    for (int32_t i = 0; i < input.shape[0]; i++)
        best_anchors[i] = fl_anchors_compare(&params->anchors, boxes[i], i, best, matches);
    for (int32_t i = 0; i < input.shape[0]; i++)
        if (best_anchors[i] >= 0)
            matches[best_anchors[i]] = i;

    memcpy(out_boxes, params->centers, count * 4 * sizeof *out_boxes);
    memset(out_labels, 0, count * sizeof *out_labels);
    for (size_t i = 0; boxes && i < count; i++) {
        if (matches[i] < 0)
            continue;
        to_center(boxes[matches[i]], out_boxes + 4 * i);
        out_labels[i] = labels[matches[i]];
    }
    FL_TRY(fl_sample_put(sample, boxes_name, result_type(params, true, out_boxes), err));
    return fl_sample_put(sample, labels_name, result_type(params, false, out_labels), err);
}

static const char *follow_match(const fl_op *op, const char *field) {
    const match_params *params = op->params;
    const char *used[] = {params->boxes, params->labels, boxes_name, labels_name};
    return fl_names_find(&(fl_names){FL_COUNT(used), used}, field) < 0 ? field : NULL;
}

static const fl_op_type fl_op_match_anchors = {
    .name = "match_anchors",
    .checks_size = true,
    .parameters = FL_PARAMS({"size", fl_param_size, FL_AT(match_params, size)},
                            {"threshold", fl_param_number, FL_AT(match_params, threshold), 0, 1},
                            {"boxes", fl_param_field, FL_AT(match_params, boxes)},
                            {"labels", fl_param_field, FL_AT(match_params, labels)},
                            {"anchors", read_anchors, FL_LIST_AT(match_params, given, given_count),
                             -100, 100, .most = 4 * MOST_ANCHORS, FL_CHOICES("ssd300")}),
    FL_DEFAULTS(match_params, .size = {300, 300}, .threshold = 0.5, .boxes = "boxes",
                .labels = "labels"),
    .parse = parse_match,
    .check = check_match,
    .apply = apply_match,
    .follow = follow_match,
};
FL_REGISTER_OP(fl_op_match_anchors);
