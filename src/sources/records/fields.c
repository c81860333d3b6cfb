#include "sources/records/fields.h"

#include "sources/unicode.h"

#include <inttypes.h>
#include <string.h>

#define MAX_ITEMS (INT64_C(1) << 30)

static bool has_free_dimension(const fl_value *type) {
    for (int32_t i = 0; i < type->ndim; i++)
        if (type->shape[i] == FL_FREE_DIM)
            return true;
    return false;
}

/* ---- Types ----------------------------------------------------------------------------------- */

static bool read_kind(fl_slice word, fl_value *type) {
    for (fl_kind kind = FL_KIND_BYTES; kind <= FL_KIND_JSON; kind++) {
        *type = fl_bytes_value(kind, NULL, 0);
        if (fl_slice_matches(word, fl_type_name(type).text))
            return true;
    }
    for (fl_dtype dtype = FL_BOOL; dtype <= FL_FLOAT64; dtype++) {
        *type = fl_array_value(dtype, 0, NULL, NULL);
        if (fl_slice_matches(word, fl_dtype_name(dtype)))
            return true;
    }
    return false;
}

/* Such as "[?, 4]", or nothing. */
static bool read_shape(const char *text, fl_value *type) {
    int64_t items = 1;
    for (char mark = '['; *text == mark && type->ndim < FL_MAX_DIMS - 1; mark = ',') {
        int64_t size = 0;
        text += 1 + strspn(text + 1, " ");
        for (; *text >= '0' && *text <= '9' && size <= MAX_ITEMS; text++)
            size = size * 10 + (*text - '0');
        if (!size && (*text++ != '?' || has_free_dimension(type)))
            return false;
        items *= FL_MAX(size, 1);
        if (items > MAX_ITEMS)
            return false;
        type->shape[type->ndim++] = size ? size : FL_FREE_DIM;
        text += strspn(text, " ");
    }
    return strcmp(text, type->ndim ? "]" : "") == 0;
}

static fl_status read_type(const fl_record_field *field, const char *const *kinds, fl_value *type,
                           fl_error *err) {
    const char *text = field->type ? field->type : "";
    fl_slice word = {text, strcspn(text, "[")};
    if (fl_slice_matches_any(word, kinds) && read_kind(word, type) &&
        read_shape(text + word.size, type))
        return FL_OK;
    char known[200];
    fl_text list = fl_text_over(known, sizeof known);
    for (const char *const *kind = kinds; *kind; kind++)
        fl_text_add(&list, "%s%s", kind == kinds ? "" : ", ", *kind);
    return fl_fail(
        err, FL_ERR_ARGUMENT,
        "'%s' cannot be '%s'. A type is one of %s, and may have a shape with at most one "
        "free size, as in int64[3] or float32[?]",
        field->name, text, known);
}

bool fl_fit_items(fl_value *type, size_t count) {
    size_t fixed_items = 1;
    int64_t *free_size = NULL;
    for (int32_t i = 0; i < type->ndim; i++) {
        if (type->shape[i] == FL_FREE_DIM)
            free_size = &type->shape[i];
        else
            fixed_items *= (size_t)type->shape[i];
    }
    if (free_size ? count % fixed_items != 0 : count != fixed_items)
        return false;
    if (free_size)
        *free_size = (int64_t)(count / fixed_items);
    type->size_bytes = count * fl_dtype_bytes(type->dtype);
    return true;
}

fl_type_text fl_record_type_name(const fl_value *type) {
    fl_type_text name;
    fl_text text = fl_text_over(name.text, sizeof name.text);
    fl_value_describe(type, &text);
    if (type->kind != FL_KIND_ARRAY && type->ndim && type->shape[0] == FL_FREE_DIM)
        fl_text_add(&text, "[?]");
    else if (type->kind != FL_KIND_ARRAY && type->ndim)
        fl_text_add(&text, "[%" PRId64 "]", type->shape[0]);
    return name;
}

/* ---- Names ----------------------------------------------------------------------------------- */

/* `name` has a zero after it. */
static fl_status check_name(fl_slice name, size_t earlier_count, fl_error *err) {
    if (earlier_count >= FL_MAX_RECORD_FIELDS)
        return fl_fail(err, FL_ERR_LIMIT,
                       "there are more than %d fields; state those that you need",
                       FL_MAX_RECORD_FIELDS);
    if (strlen(name.data) == name.size && fl_is_utf8(name) &&
        fl_check_field_name(name.data, NULL) == FL_OK)
        return FL_OK;
    return fl_fail(
        err, FL_ERR_UNSUPPORTED,
        "'%.40s' cannot be a field, whose name has 1 to %d bytes of UTF-8 and is not the "
        "loader's own; state the fields that you need",
        name.data, FL_MAX_NAME_BYTES);
}

static fl_status find_or_add(fl_record_fields *fields, fl_slice name, fl_record_column **out,
                             fl_error *err) {
    size_t count = fields->names.strings.count;
    if (!fl_reserve(&fields->columns, &fields->capacity, count + 1, sizeof **out))
        return fl_fail_memory(err);
    int64_t index = fl_string_set_add(&fields->names, name);
    if (index < 0)
        return fl_fail_memory(err);
    *out = &fields->columns[index];
    if ((size_t)index < count)
        return FL_OK;
    **out = (fl_record_column){.seen.fewest_items = SIZE_MAX};
    return check_name(fl_strings_get(&fields->names.strings, count), count, err);
}

fl_status fl_record_fields_state(fl_record_fields *fields, const fl_record_field *stated,
                                 size_t count, const char *const *kinds, fl_error *err) {
    fields->is_stated = stated != NULL;
    if (stated && !count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "no field is stated; name some, or leave the option out to have them found");
    for (size_t i = 0; stated && i < count; i++) {
        fl_record_column *column;
        FL_TRY(fl_check_field_name(stated[i].name, err));
        FL_TRY(find_or_add(fields, fl_slice_of(stated[i].name), &column, err));
        if (column != &fields->columns[i])
            return fl_fail(err, FL_ERR_ARGUMENT, "two fields are named '%s'", stated[i].name);
        FL_TRY(read_type(&stated[i], kinds, &column->type, err));
    }
    return FL_OK;
}

fl_status fl_record_fields_see(fl_record_fields *fields, fl_slice name, unsigned forms,
                               size_t item_count, fl_error *err) {
    fl_record_column *column;
    FL_TRY(find_or_add(fields, name, &column, err));
    fl_field_stats *seen = &column->seen;
    *seen = (fl_field_stats){seen->forms | forms, seen->records + 1,
                             FL_MIN(seen->fewest_items, item_count),
                             FL_MAX(seen->most_items, item_count)};
    return FL_OK;
}

fl_status fl_record_fields_sort(fl_record_fields *fields, fl_error *err) {
    size_t count = fields->names.strings.count;
    const char **names = fl_sorted_names(&fields->names.strings);
    if (!names)
        return fl_fail_memory(err);
    fl_record_fields sorted = {0};
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < count; i++) {
        fl_record_column *column;
        status = find_or_add(&sorted, fl_slice_of(names[i]), &column, err);
        if (status == FL_OK)
            *column = fields->columns[fl_string_set_find(&fields->names, fl_slice_of(names[i]))];
    }
    fl_free((void *)names);
    fl_record_fields_free(fields);
    *fields = sorted;
    return status;
}

fl_status fl_record_fields_describe(const fl_record_fields *fields, fl_schema *schema,
                                    fl_error *err) {
    schema->is_irregular = !fields->is_stated;
    for (size_t i = 0; i < fields->names.strings.count; i++) {
        const char *name = fl_strings_get(&fields->names.strings, i).data;
        const fl_value *type = &fields->columns[i].type;
        bool is_array = type->kind == FL_KIND_ARRAY;
        fl_value listed = is_array
                              ? fl_array_value(type->dtype, type->ndim, type->shape, NULL)
                              : fl_bytes_value(type->ndim ? FL_KIND_OPAQUE : type->kind, NULL, 0);
        /* No list shows what it holds, but cache() must tell sources apart by their schemas. */
        if (listed.kind == FL_KIND_OPAQUE) {
            listed.shape[0] = type->shape[0];
            listed.shape[1] = type->kind;
        }
        FL_TRY(is_array && has_free_dimension(type)
                   ? fl_schema_add_ragged(schema, name, listed, err)
                   : fl_schema_add(schema, name, listed, err));
    }
    return FL_OK;
}

void fl_record_fields_free(fl_record_fields *fields) {
    fl_string_set_free(&fields->names);
    fl_free(fields->columns);
    *fields = (fl_record_fields){0};
}

fl_status fl_sample_put_extra(fl_sample *sample, fl_slice name, fl_value value, fl_error *err) {
    name.data = fl_arena_copy(sample->arena, name.data, name.size);
    if (!name.data)
        return fl_fail_memory(err);
    FL_TRY(check_name(name, sample->count, err));
    return fl_sample_put(sample, name.data, value, err);
}
