#include "ops/text/token_fields.h"

#include "kernels/widen.h"
#include "sources/json.h"

#include <inttypes.h>
#include <math.h>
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

size_t fl_add_even_sequences(const fl_schema *schema, const char **names, size_t count,
                             size_t capacity) {
    bool has_none = !count, has_mask = fl_schema_find(schema, "attention_mask");
    for (size_t i = 0; i < schema->count && count < capacity; i++) {
        const fl_field_spec *spec = &schema->fields[i];
        bool is_ids = strcmp(spec->name, "input_ids") == 0;
        if (!spec->is_ragged && fl_is_tokens(&spec->type) &&
            (schema->is_irregular ? has_none || is_ids : has_none && is_ids && has_mask))
            names[count++] = spec->name;
    }
    return count;
}

typedef struct whole_numbers {
    const char *name;
    int64_t *values, count;
} whole_numbers;

static fl_status add_whole(whole_numbers *list, double real, fl_error *err) {
    if (!(fabs(real) < 0x1p53) || real != floor(real))
        return fl_fail(err, FL_ERR_CORRUPT, "'%s' has %g, and must hold whole numbers", list->name,
                       real);
    list->values[list->count++] = (int64_t)real;
    return FL_OK;
}

static fl_status add_json_item(void *user, const fl_json_event *event, fl_error *err) {
    whole_numbers *list = user;
    if (!event->depth)
        return FL_OK;
    if (event->type == FL_JSON_NUMBER)
        return add_whole(list, fl_json_real(event->text), err);
    if (event->type == FL_JSON_TRUE || event->type == FL_JSON_FALSE)
        return add_whole(list, event->type == FL_JSON_TRUE, err);
    return fl_fail(err, FL_ERR_CORRUPT, "'%s' is not a flat list of integers with no nulls",
                   list->name);
}

static bool is_json_list(const fl_value *value) {
    return value->kind == FL_KIND_JSON && value->size_bytes && *(const char *)value->data == '[';
}

fl_status fl_read_per_token(const char *name, fl_value *value, fl_arena *arena, fl_error *err) {
    if (fl_is_per_token(value))
        return FL_OK;
    fl_slice text = {value->data, value->size_bytes};
    bool is_real = value->kind == FL_KIND_ARRAY && value->ndim == 1 &&
                   (value->dtype == FL_FLOAT32 || value->dtype == FL_FLOAT64);
    if (!is_real && !is_json_list(value))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "'%s' is %s, and not a vector of integers with no nulls", name,
                       value->kind == FL_KIND_JSON && fl_slice_matches(text, "null")
                           ? "null"
                           : fl_type_name(value).text);
    size_t most = is_real ? (size_t)value->shape[0] : text.size / 2;
    whole_numbers list = {name, fl_arena_alloc(arena, most, sizeof(int64_t)), 0};
    if (!list.values)
        return fl_fail_memory(err);
    if (!is_real)
        FL_TRY(fl_json_parse(text, arena, add_json_item, &list, err));
    for (size_t i = 0; is_real && i < most; i++) {
        union {
            float narrow;
            double wide;
        } item = {0};
        size_t bytes = fl_dtype_bytes(value->dtype);
        memcpy(&item, text.data + i * bytes, bytes); /* a file's values may not be aligned */
        FL_TRY(add_whole(&list, value->dtype == FL_FLOAT32 ? (double)item.narrow : item.wide, err));
    }
    *value = fl_array_value(FL_INT64, 1, &list.count, list.values);
    return FL_OK;
}

fl_status fl_widen_aligned(const fl_member *field, int64_t count, fl_arena *arena, int64_t **out,
                           fl_error *err) {
    fl_value value = field->value;
    FL_TRY(fl_read_per_token(field->name, &value, arena, err));
    if (value.shape[0] != count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "'%s' has %" PRId64 " values for %" PRId64 " tokens; drop it with keep()",
                       field->name, value.shape[0], count);
    if (!(*out = fl_arena_alloc(arena, (size_t)count, sizeof **out)))
        return fl_fail_memory(err);
    fl_widen(value.dtype == FL_BOOL ? FL_UINT8 : value.dtype, value.data, (size_t)count, *out);
    return FL_OK;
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
           (fl_is_per_token(type) || (fl_is_loss_field(name) && !is_single));
}

fl_status fl_packing_carry_aligned(fl_packing *packing, const fl_schema *schema, fl_error *err) {
    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count; spec++)
        if (strcmp(spec->name, packing->fields[0].name) != 0 &&
            fl_may_be_aligned(spec->name, &spec->type))
            FL_TRY(fl_packing_carry(packing, spec->name, err));
    return FL_OK;
}

static bool carries(const fl_packing *packing, const char *name) {
    for (size_t i = 0; i < packing->count; i++)
        if (strcmp(packing->fields[i].name, name) == 0)
            return true;
    return false;
}

fl_status fl_packing_carry_loss_fields(fl_packing *packing, const fl_schema *schema,
                                       fl_error *err) {
    for (size_t i = 0; i < FL_LOSS_FIELD_COUNT; i++)
        if (carries(packing, fl_loss_fields[i]))
            return FL_OK;
    packing->needs_loss_fields = true;
    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count; spec++)
        if (fl_is_loss_field(spec->name) && fl_may_be_aligned(spec->name, &spec->type))
            FL_TRY(fl_packing_carry(packing, spec->name, err));
    return FL_OK;
}

fl_status fl_packing_check_field(const fl_packing *packing, const fl_member *field, int64_t count,
                                 const int64_t *mask, fl_arena *arena, fl_error *err) {
    const fl_value *value = &field->value;
    if (value->kind == FL_KIND_JSON && !is_json_list(value))
        return FL_OK;
    if (packing->needs_loss_fields && fl_is_loss_field(field->name) &&
        fl_may_be_aligned(field->name, value) && !carries(packing, field->name))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "the sample has '%s', which the plan does not list; name the fields to "
                       "pack with field= after a function, or state the source's with fields=",
                       field->name);
    if (!fl_packing_replaces(field->name) || strcmp(packing->fields[0].name, "input_ids") != 0 ||
        value->kind == FL_KIND_OPAQUE)
        return FL_OK;
    int64_t *marks;
    FL_TRY(fl_widen_aligned(field, count, arena, &marks, err));
    bool are_positions = strcmp(field->name, "position_ids") == 0;
    for (int64_t i = 0, last = -1; i < count; i++) {
        if (mask && !mask[i])
            continue;
        if (last >= 0 && (are_positions ? marks[i] <= marks[last] : marks[i] != marks[last]))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "'%s' shows that the row is packed already, and its documents would "
                           "merge; batch such rows as they are",
                           field->name);
        last = i;
    }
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
    packing->needs_loss_fields = true;
    return count ? fl_packing_carry_loss_fields(packing, schema, err)
                 : fl_packing_carry_aligned(packing, schema, err);
}
