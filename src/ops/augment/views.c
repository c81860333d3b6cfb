/* Several images from one. Each becomes a run of operations on a field of its own, which starts
 * from the shared pixels, so each is fused and written straight into the batch. */
#include "ops/op.h"

#include <string.h>

typedef struct view_params {
    const char *source;
    bool drops_source;
} view_params;

static fl_status check_view(const fl_op *op, fl_schema *schema, fl_error *err) {
    static const int64_t unknown[] = {FL_FREE_DIM, FL_FREE_DIM, FL_FREE_DIM};
    const view_params *params = op->params;
    const fl_field_spec *spec = fl_schema_find(schema, params->source);
    FL_TRY(fl_schema_require(schema, params->source, err));
    fl_value type = spec ? spec->type : fl_array_value(FL_UINT8, 3, unknown, NULL);
    bool is_loose = !spec || spec->is_loose;
    FL_TRY(fl_check_image_type(&type, params->source, err));
    FL_TRY(fl_refuse_annotated(schema, params->source, err));
    if (strcmp(op->field, params->source) != 0 && fl_schema_find(schema, op->field))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "there is a field '%s' already; give the view another name", op->field);
    if (params->drops_source)
        fl_schema_remove(schema, params->source);
    return fl_schema_put(schema, op->field, type, is_loose, err);
}

static fl_status open_view(const fl_op *op, fl_sample *sample, fl_view *view, fl_error *err) {
    const view_params *params = op->params;
    fl_meter_enter(view->env.meter, FL_STAGE_TRANSFORM);
    const fl_value *pixels = fl_sample_get(sample, params->source);
    if (!pixels)
        return fl_sample_fail_missing(sample, params->source, err);
    FL_TRY(fl_view_of_pixels(view, pixels, params->source, err));
    if (params->drops_source)
        fl_sample_remove(sample, params->source);
    return FL_OK;
}

static const char *follow_view(const fl_op *op, const char *field) {
    const view_params *params = op->params;
    return strcmp(field, op->field) == 0 || strcmp(field, params->source) == 0 ? NULL : field;
}

static const fl_op_type fl_op_view = {
    .name = "_view",
    .parameters = FL_PARAMS({"source", fl_param_field, FL_AT(view_params, source)},
                            {"to", .read = fl_param_op_field},
                            {"last", fl_param_flag, FL_AT(view_params, drops_source)}),
    FL_DEFAULTS(view_params, .source = "image"),
    .makes_view = true,
    .check = check_view,
    .open = open_view,
    .follow = follow_view,
};
FL_REGISTER_OP(fl_op_view);

static fl_status hold_view(fl_op *op, const fl_args *args, size_t index, const char *name,
                           bool is_last, fl_error *err) {
    const fl_argument own[] = {{"source", FL_ARGUMENT_TEXTS, 1, &op->field},
                               {"to", FL_ARGUMENT_TEXTS, 1, &name},
                               {"last", FL_ARGUMENT_INTEGERS, 1, &(int64_t){is_last}}};
    FL_TRY(fl_op_hold(op, args, &(fl_arguments){"_view", own, FL_COUNT(own)}, NULL, err));
    op->held[op->held_count - 1]->name = op->name; /* for errors */
    return fl_op_hold(op, args, &args->ops[index], name, err);
}

static fl_status parse_views(fl_op *op, const fl_args *args, fl_error *err) {
    fl_names names = *(fl_names *)op->params;
    if (args->field)
        return fl_fail(err, FL_ERR_ARGUMENT, "a view cannot hold views");
    if (names.count != args->op_count)
        return fl_fail(err, FL_ERR_ARGUMENT, "there are %zu names for %zu views", names.count,
                       args->op_count);
    /* A view with the source's name replaces it, so it is made last. */
    ptrdiff_t own = fl_names_find(&names, op->field);
    size_t last = own < 0 ? names.count - 1 : (size_t)own;
    for (size_t i = 0; i < names.count; i++) {
        if (fl_names_find(&names, names.at[i]) != (ptrdiff_t)i)
            return fl_fail(err, FL_ERR_ARGUMENT, "two views are named '%s'", names.at[i]);
        if (i != last)
            FL_TRY(hold_view(op, args, i, names.at[i], false, err));
    }
    return hold_view(op, args, last, names.at[last], true, err);
}

static const fl_op_type fl_op_views = {
    .name = "views",
    .parameters = FL_PARAMS(FL_OP_FIELD, {"names", fl_param_fields, .is_required = true}),
    .params_bytes = sizeof(fl_names),
    .holds_ops = true,
    .is_sequence = true,
    .parse = parse_views,
};
FL_REGISTER_OP(fl_op_views);
