#include "ops/text/token_fields.h"

#include "kernels/widen.h"

bool fl_is_tokens(const fl_value *type) {
    return type->kind == FL_KIND_ARRAY && type->ndim == 1 && fl_dtype_is_whole(type->dtype);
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
