#include "ops/text/token_fields.h"

#include "kernels/widen.h"

#include <string.h>

bool fl_is_tokens(const fl_value *type) {
    return type->kind == FL_KIND_ARRAY && type->ndim == 1 && fl_dtype_is_whole(type->dtype);
}

bool fl_is_per_token(const fl_value *type) {
    return fl_is_tokens(type) ||
           (type->kind == FL_KIND_ARRAY && type->ndim == 1 && type->dtype == FL_BOOL);
}

size_t fl_list_token_fields(const fl_schema *schema, const char **names, size_t capacity) {
    size_t count = 0;
    for (size_t i = 0; i < schema->count; i++) {
        if (!schema->fields[i].is_ragged || !fl_is_tokens(&schema->fields[i].type))
            continue;
        if (count < capacity)
            names[count] = schema->fields[i].name;
        count++;
    }
    return count;
}

fl_status fl_fail_not_tokens(const char *name, const fl_value *type, fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' is %s, and not a vector of integers", name,
                   fl_type_name(type).text);
}

fl_status fl_check_token_fields(const fl_schema *schema, const fl_names *names, fl_error *err) {
    for (size_t i = 0; i < names->count; i++) {
        const fl_field_spec *spec = fl_schema_find(schema, names->at[i]);
        FL_TRY(fl_schema_require(schema, names->at[i], err));
        if (spec && !spec->is_loose && !fl_is_tokens(&spec->type))
            return fl_fail_not_tokens(spec->name, &spec->type, err);
    }
    return FL_OK;
}

fl_status fl_batch_items(const fl_batch_field *field, fl_batch_call *call, const fl_value **out,
                         fl_error *err) {
    *out = field->items;
    if (!field->buffer)
        return FL_OK;
    fl_value array = field->array;
    fl_value *items = fl_arena_alloc(call->arena, (size_t)call->batch->size, sizeof *items);
    if (!items || !fl_value_copy(&array, call->arena))
        return fl_fail_memory(err);
    for (int64_t i = 0; i < call->batch->size; i++)
        items[i] = fl_array_row(&array, i);
    *out = items;
    return FL_OK;
}

/* Labels in a form that cannot be carried must not be left behind in silence. */
bool fl_may_be_aligned(const char *name, const fl_value *type) {
    bool is_single = type->kind == FL_KIND_TEXT || (type->kind == FL_KIND_ARRAY && !type->ndim);
    return !fl_packing_replaces(name) &&
           (fl_is_per_token(type) || (strcmp(name, "labels") == 0 && !is_single));
}

fl_status fl_packing_carry_aligned(fl_packing *packing, const fl_schema *schema, fl_error *err) {
    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count; spec++)
        if (strcmp(spec->name, packing->fields[0].name) != 0 &&
            fl_may_be_aligned(spec->name, &spec->type))
            FL_TRY(fl_packing_carry(packing, spec->name, err));
    return FL_OK;
}

fl_status fl_packing_choose(fl_packing *packing, const fl_schema *schema, const fl_names *fields,
                            fl_error *err) {
    for (size_t i = 0; i < fields->count; i++) {
        FL_TRY(fl_schema_require(schema, fields->at[i], err));
        FL_TRY(fl_packing_carry(packing, fields->at[i], err));
    }
    if (fields->count)
        return FL_OK;
    const char *names[2];
    size_t count = fl_schema_find(schema, "input_ids")
                       ? 0
                       : fl_list_token_fields(schema, names, FL_COUNT(names));
    if (count > 1)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "'%s' and '%s' are both tokens; choose one with field=", names[0], names[1]);
    FL_TRY(fl_schema_require(schema, count ? names[0] : "input_ids", err));
    FL_TRY(fl_packing_carry(packing, count ? names[0] : "input_ids", err));
    return count ? FL_OK : fl_packing_carry_aligned(packing, schema, err);
}
