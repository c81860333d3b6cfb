/* Several images from one. Each becomes a run of ordinary steps on a field of its own, which starts
 * from the shared pixels, so each is fused and written straight into the batch. */
#include "ops/augment/family.h"

#include <string.h>

typedef struct view_params {
    const char *source;
    bool drops_source;
} view_params;

static fl_status parse_view(fl_op *op, const fl_args *args, fl_error *err) {
    view_params *params = op->params;
    params->source = "image";
    FL_TRY(fl_args_name(args, "source", &params->source, err));
    FL_TRY(fl_args_name(args, "to", &op->field, err));
    return fl_args_flag(args, "last", &params->drops_source, err);
}

static fl_status check_view(const fl_op *op, fl_schema *schema, fl_error *err) {
    static const int64_t unknown[] = {FL_FREE_DIM, FL_FREE_DIM, FL_FREE_DIM};
    const view_params *params = op->params;
    const fl_field_spec *spec = fl_schema_find(schema, params->source);
    if (!spec && !schema->is_open)
        return fl_schema_fail_missing(schema, params->source, err);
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
    fl_meter_enter(view->tools.meter, FL_STAGE_TRANSFORM);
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

const fl_op_type fl_op_view = {
    .name = "_view",
    .arg_names = (const char *const[]){"source", "to", "last", NULL},
    .params_bytes = sizeof(view_params),
    .makes_view = true,
    .parse = parse_view,
    .check = check_view,
    .open = open_view,
    .follow = follow_view,
};

static fl_status hold_view(fl_op *op, const fl_args *args, size_t index, const char *name,
                           bool is_last, fl_error *err) {
    const fl_arg own[] = {FL_TEXTS("source", op->field), FL_TEXTS("to", name),
                          FL_NUMBERS("last", is_last)};
    FL_TRY(fl_op_hold(op, args, &(fl_op_spec){"_view", own, FL_COUNT(own), NULL, 0}, NULL, err));
    op->held[op->held_count - 1]->name = op->name; /* for errors */
    return fl_op_hold(op, args, &args->ops[index], name, err);
}

static fl_status parse_views(fl_op *op, const fl_args *args, fl_error *err) {
    fl_names names = {0};
    if (args->field)
        return fl_fail(err, FL_ERR_ARGUMENT, "a view cannot hold views");
    FL_TRY(fl_args_require(args, "names", err));
    FL_TRY(fl_args_names(args, "names", &names, err));
    FL_TRY(fl_args_name(args, "field", &op->field, err));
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

const fl_op_type fl_op_views = {
    .name = "views",
    .arg_names = (const char *const[]){"field", "names", NULL},
    .holds_ops = true,
    .is_sequence = true,
    .parse = parse_views,
};
