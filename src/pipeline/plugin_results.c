#include "pipeline/plugin_results.h"

#include "base/error.h"

/* `value` is NULL for a field that is missing. */
static fl_status check_result(const fl_schema *schema, const fl_field_spec *spec,
                              const fl_value *value, fl_error *err) {
    if (!spec->is_declared && (schema->is_irregular || (!value && schema->is_open)))
        return FL_OK;
    if (value &&
        (!(spec->is_declared || fl_spec_is_fixed(spec)) || fl_type_fits(value, &spec->type)))
        return FL_OK;
    return fl_fail(
        err, FL_ERR_ARGUMENT, "the plug-in gives %s for '%s', which by its `describe` is %s",
        value ? fl_type_name(value).text : "nothing", spec->name, fl_type_name(&spec->type).text);
}

static fl_status check_expected(const fl_schema *schema, const char *name, fl_error *err) {
    if (schema->is_open || schema->is_irregular || fl_schema_find(schema, name))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "the plug-in gives '%s', which by its `describe` is no field", name);
}

fl_status fl_check_plugin_sample(const fl_schema *schema, const fl_sample *sample,
                                 bool has_later_plans, fl_error *err) {
    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count; spec++)
        if (spec->is_declared || !has_later_plans)
            FL_TRY(check_result(schema, spec, fl_sample_get(sample, spec->name), err));
    for (size_t i = 0; !has_later_plans && i < sample->count; i++)
        FL_TRY(check_expected(schema, sample->fields[i].name, err));
    return FL_OK;
}

fl_status fl_check_plugin_batch(const fl_schema *schema, const fl_batch *batch, fl_error *err) {
    for (size_t i = 0; i < schema->count; i++) {
        const fl_field_spec *spec = &schema->fields[i];
        const fl_batch_field *field = fl_batch_find(batch, spec->name);
        if (!field) {
            FL_TRY(check_result(schema, spec, NULL, err));
        } else if (field->buffer) {
            fl_value row = fl_array_row(&field->array, 0);
            FL_TRY(check_result(schema, spec, &row, err));
        } else {
            for (int64_t row = 0; row < batch->size; row++)
                FL_TRY(check_result(schema, spec, &field->items[row], err));
        }
    }
    for (size_t i = 0; i < batch->count; i++)
        FL_TRY(check_expected(schema, batch->fields[i].name, err));
    return FL_OK;
}
