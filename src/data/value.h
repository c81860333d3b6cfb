/* Types and shapes of fields. */
#ifndef FL_DATA_VALUE_H
#define FL_DATA_VALUE_H

#include "base/arena.h"
#include "base/text.h"

/* In a schema, a dimension that differs between samples or is known only when one is made. */
#define FL_FREE_DIM (-1)

size_t fl_dtype_bytes(fl_dtype dtype);
const char *fl_dtype_name(fl_dtype dtype);

/* An array of `ndim` dimensions, with its size filled in; that is 0 if any dimension is free. */
fl_value fl_array_value(fl_dtype dtype, int32_t ndim, const int64_t *shape, const void *data);
/* A view of one row, along the first dimension. An array without data gives its rows' type. */
fl_value fl_array_row(const fl_value *array, int64_t index);
fl_value fl_bytes_value(fl_kind kind, const void *data, size_t size_bytes);

/* A list or a struct. In a schema, a list has one member, which is the type of them all. */
fl_value fl_nested_value(fl_kind kind, const fl_member *members, size_t count);

static inline bool fl_is_nested(const fl_value *value) {
    return value->kind == FL_KIND_LIST || value->kind == FL_KIND_STRUCT;
}

static inline size_t fl_member_count(const fl_value *value) {
    return fl_is_nested(value) ? value->size_bytes / sizeof(fl_member) : 0;
}

/* NULL if the value is no struct, or has no such member. */
const fl_value *fl_find_member(const fl_value *value, const char *name);

static inline size_t fl_value_alignment(const fl_value *value) {
    return value->kind == FL_KIND_ARRAY ? fl_dtype_bytes(value->dtype) : 1;
}

/* Whether it is an image of this size, in any layout. */
static inline bool fl_has_sides(const fl_value *value, int64_t height, int64_t width) {
    for (int32_t i = 0; value->kind == FL_KIND_ARRAY && i + 1 < value->ndim; i++)
        if (value->shape[i] == height && value->shape[i + 1] == width)
            return true;
    return false;
}

/* Points a value at a copy of all that it holds. False if memory ran out. */
bool fl_value_copy(fl_value *value, fl_arena *arena);
/* Adds a value to a running hash, with the first 4 KiB of each thing that it holds. Fingerprints
 * depend on this, so it can never change. */
uint64_t fl_value_hash(uint64_t hash, const fl_value *value);
/* Refuses a caller's value whose members are out of range or disagree. */
fl_status fl_value_check(const fl_value *value, const char *name, fl_error *err);
bool fl_value_same_type(const fl_value *a, const fl_value *b); /* kind, dtype and shape */
/* Whether a value or a type is one that `wanted` allows. A free dimension fits any. */
bool fl_type_fits(const fl_value *type, const fl_value *wanted);
/* Such as "uint8[?, ?, 3]", "int64", "bytes" or "list<text>". */
void fl_value_describe(const fl_value *value, fl_text *text);

/* fl_value_describe() for a message: fl_type_name(value).text */
typedef struct fl_type_text {
    char text[200];
} fl_type_text;
fl_type_text fl_type_name(const fl_value *value);

#endif
