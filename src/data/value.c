#include "data/value.h"

#include "base/hash.h"
#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [FL_BOOL] = {"bool", 1},       [FL_UINT8] = {"uint8", 1},       [FL_INT8] = {"int8", 1},
    [FL_UINT16] = {"uint16", 2},   [FL_INT16] = {"int16", 2},       [FL_UINT32] = {"uint32", 4},
    [FL_INT32] = {"int32", 4},     [FL_UINT64] = {"uint64", 8},     [FL_INT64] = {"int64", 8},
    [FL_FLOAT16] = {"float16", 2}, [FL_BFLOAT16] = {"bfloat16", 2}, [FL_FLOAT32] = {"float32", 4},
    [FL_FLOAT64] = {"float64", 8},
};

size_t fl_dtype_bytes(fl_dtype dtype) {
    return dtypes[dtype].bytes;
}

const char *fl_dtype_name(fl_dtype dtype) {
    return dtypes[dtype].name;
}

fl_value fl_array_value(fl_dtype dtype, int32_t ndim, const int64_t *shape, const void *data) {
    fl_value value = {.kind = FL_KIND_ARRAY, .dtype = dtype, .ndim = ndim, .data = data};
    value.size_bytes = fl_dtype_bytes(dtype);
    for (int32_t i = 0; i < ndim; i++) {
        value.shape[i] = shape[i];
        value.size_bytes *= (size_t)FL_MAX(shape[i], 0);
    }
    return value;
}

fl_value fl_array_row(const fl_value *array, int64_t index) {
    fl_value row = fl_array_value(array->dtype, array->ndim - 1, array->shape + 1, NULL);
    row.data = array->data ? (const uint8_t *)array->data + (size_t)index * row.size_bytes : NULL;
    return row;
}

fl_value fl_bytes_value(fl_kind kind, const void *data, size_t size_bytes) {
    return (fl_value){.kind = kind, .dtype = FL_UINT8, .data = data, .size_bytes = size_bytes};
}

fl_value fl_nested_value(fl_kind kind, const fl_member *members, size_t count) {
    return fl_bytes_value(kind, members, count * sizeof *members);
}

/* Copies what every `stride`th of `count` members holds. As in Arrow, their data ends up end to
 * end, and so does that of their lists' items, and that of each field of their structs. */
static bool copy_column(fl_member *column, size_t count, size_t stride, fl_arena *arena) {
    size_t data_bytes = 0, member_count = 0, width = 0;
    for (size_t i = 0; i < count; i += stride) {
        const fl_value *value = &column[i].value;
        size_t members = fl_member_count(value);
        size_t own_width = value->kind == FL_KIND_STRUCT ? members : 1;
        if (members)
            width = !width || width == own_width ? own_width : 1;
        member_count += members;
        if (!fl_is_nested(value) && value->data)
            data_bytes = fl_round_up(data_bytes, fl_value_alignment(value)) + value->size_bytes;
    }
    uint8_t *data = fl_arena_alloc(arena, data_bytes + 1, 1);
    fl_member *members = member_count ? fl_arena_alloc(arena, member_count, sizeof *members) : NULL;
    if (!data || (member_count && !members))
        return false;
    data[data_bytes] = '\0';
    const char *name = NULL, *own_name = NULL;
    for (size_t i = 0, used_bytes = 0, used_members = 0; i < count; i += stride) {
        if (column[i].name && column[i].name != name) {
            name = column[i].name;
            if (!(own_name = fl_arena_copy(arena, name, strlen(name))))
                return false;
        }
        column[i].name = column[i].name ? own_name : NULL;
        fl_value *value = &column[i].value;
        if (members && value->data && fl_member_count(value)) {
            value->data = memcpy(members + used_members, value->data, value->size_bytes);
            used_members += fl_member_count(value);
        } else if (value->data) {
            used_bytes = fl_round_up(used_bytes, fl_value_alignment(value));
            value->data = memcpy(data + used_bytes, value->data, value->size_bytes);
            used_bytes += value->size_bytes;
        } else if (!value->size_bytes) {
            value->data = data;
        }
    }
    for (size_t i = 0; members && i < width; i++)
        if (!copy_column(members + i, member_count - i, width, arena))
            return false;
    return true;
}

const fl_value *fl_find_member(const fl_value *value, const char *name) {
    const fl_member *members = value->data;
    for (size_t i = 0; value->kind == FL_KIND_STRUCT && i < fl_member_count(value); i++)
        if (strcmp(members[i].name, name) == 0)
            return &members[i].value;
    return NULL;
}

uint64_t fl_value_hash(uint64_t hash, const fl_value *value) {
    const fl_member *members = value->data;
    hash = fl_hash_add(hash, value->kind);
    if (!fl_is_nested(value))
        return fl_hash_bytes(fl_hash_add(hash, value->size_bytes), value->data,
                             FL_MIN(value->size_bytes, 4096));
    for (size_t i = 0; i < fl_member_count(value); i++)
        hash = fl_value_hash(fl_hash_text(hash, members[i].name ? members[i].name : ""),
                             &members[i].value);
    return fl_hash_add(hash, fl_member_count(value));
}

bool fl_value_copy(fl_value *value, fl_arena *arena) {
    if (!fl_is_nested(value))
        return (value->data = fl_arena_copy(arena, value->data, value->size_bytes));
    fl_member only = {NULL, *value};
    bool is_copied = copy_column(&only, 1, 1, arena);
    *value = only.value;
    return is_copied;
}

static fl_status check_value(const fl_value *value, const char *name, int depth, fl_error *err) {
    if ((unsigned)value->kind > FL_KIND_STRUCT || (value->size_bytes && !value->data))
        return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' has no valid kind, or no data", name);
    const fl_member *members = value->data;
    bool is_sound = !fl_is_nested(value) || value->size_bytes % sizeof *members == 0;
    for (size_t i = 0; is_sound && i < fl_member_count(value); i++) {
        is_sound = depth < FL_MAX_NESTING && (members[i].name || value->kind == FL_KIND_LIST);
        if (is_sound)
            FL_TRY(check_value(&members[i].value, name, depth + 1, err));
    }
    if (!is_sound)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "field '%s' has a member that is cut short, lacks its name, or lies more "
                       "than %d deep",
                       name, FL_MAX_NESTING);
    if (value->kind != FL_KIND_ARRAY)
        return FL_OK;
    if ((unsigned)value->dtype >= FL_COUNT(dtypes) || (unsigned)value->ndim > FL_MAX_DIMS)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "field '%s' has an unknown type, or more than %d dimensions", name,
                       FL_MAX_DIMS);
    size_t size_bytes = fl_dtype_bytes(value->dtype);
    bool valid = true;
    for (int32_t i = 0; i < value->ndim && valid; i++)
        valid = value->shape[i] >= 0 &&
                !__builtin_mul_overflow(size_bytes, (size_t)value->shape[i], &size_bytes);
    if (!valid || size_bytes != value->size_bytes)
        return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' is %s, which is not %zu bytes", name,
                       fl_type_name(value).text, value->size_bytes);
    return FL_OK;
}

fl_status fl_value_check(const fl_value *value, const char *name, fl_error *err) {
    return check_value(value, name, 0, err);
}

bool fl_value_same_type(const fl_value *a, const fl_value *b) {
    if (a->kind != b->kind)
        return false;
    if (a->kind != FL_KIND_ARRAY)
        return true;
    bool same = a->dtype == b->dtype && a->ndim == b->ndim;
    for (int32_t i = 0; same && i < a->ndim; i++)
        same = a->shape[i] == b->shape[i];
    return same;
}

void fl_value_describe(const fl_value *value, fl_text *text) {
    static const char *const kinds[] = {"array", "bytes", "text", "object",
                                        "json",  "null",  "list", "struct"};
    if (value->kind != FL_KIND_ARRAY) {
        fl_text_add(text, "%s", kinds[value->kind]);
        const fl_member *members = value->data;
        size_t count = FL_MIN(fl_member_count(value), value->kind == FL_KIND_LIST ? 1 : SIZE_MAX);
        for (size_t i = 0; i < count; i++) {
            const char *name = members[i].name;
            fl_text_add(text, "%s%s%s", i ? ", " : "<", name ? name : "", name ? ": " : "");
            fl_value_describe(&members[i].value, text);
        }
        fl_text_add(text, "%s", count ? ">" : "");
        return;
    }
    fl_text_add(text, "%s", fl_dtype_name(value->dtype));
    for (int32_t i = 0; i < value->ndim; i++) {
        fl_text_add(text, i ? ", " : "[");
        if (value->shape[i] == FL_FREE_DIM)
            fl_text_add(text, "?");
        else
            fl_text_add(text, "%" PRId64, value->shape[i]);
    }
    if (value->ndim)
        fl_text_add(text, "]");
}

fl_type_text fl_type_name(const fl_value *value) {
    fl_type_text name;
    fl_text text = fl_text_over(name.text, sizeof name.text);
    fl_value_describe(value, &text);
    return name;
}

bool fl_type_fits(const fl_value *type, const fl_value *wanted) {
    fl_value known = *wanted;
    for (int32_t i = 0; i < FL_MAX_DIMS; i++)
        if (type->shape[i] == FL_FREE_DIM || wanted->shape[i] == FL_FREE_DIM)
            known.shape[i] = type->shape[i];
    return fl_value_same_type(type, &known);
}
