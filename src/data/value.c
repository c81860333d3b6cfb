#include "data/value.h"

#include "base/memory.h"

#include <inttypes.h>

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

fl_value fl_bytes_value(fl_kind kind, const void *data, size_t size_bytes) {
    return (fl_value){.kind = kind, .dtype = FL_UINT8, .data = data, .size_bytes = size_bytes};
}

fl_status fl_value_check(const fl_value *value, const char *name, fl_error *err) {
    if ((unsigned)value->kind > FL_KIND_JSON || (value->size_bytes && !value->data))
        return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' has no valid kind, or no data", name);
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
    static const char *const kinds[] = {"array", "bytes", "text", "object", "json"};
    if (value->kind != FL_KIND_ARRAY) {
        fl_text_add(text, "%s", kinds[value->kind]);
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
