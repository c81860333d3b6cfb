#include "data/sample_bytes.h"

#include <string.h>

enum {
    ALIGNMENT = 16
};

typedef struct field_header {
    uint64_t size_bytes;
    uint32_t name_bytes;
    uint8_t kind, dtype, ndim, unused;
} field_header;

size_t fl_write_padded(uint8_t *into, size_t at, const void *data, size_t size_bytes) {
    size_t padded_bytes = fl_round_up(size_bytes, ALIGNMENT);
    if (into && size_bytes) {
        memcpy(into + at, data, size_bytes);
        memset(into + at + size_bytes, 0, padded_bytes - size_bytes);
    }
    return at + padded_bytes;
}

static size_t add_field(uint8_t *into, size_t at, const char *name, const fl_value *value) {
    bool is_array = value->kind == FL_KIND_ARRAY;
    field_header header = {.size_bytes = value->size_bytes,
                           .name_bytes = name ? (uint32_t)strlen(name) + 1 : 0,
                           .kind = (uint8_t)value->kind,
                           .dtype = (uint8_t)(is_array ? value->dtype : FL_UINT8),
                           .ndim = (uint8_t)(is_array ? value->ndim : 0)};
    at = fl_write_padded(into, at, &header, sizeof header);
    at = fl_write_padded(into, at, value->shape, header.ndim * sizeof *value->shape);
    at = fl_write_padded(into, at, name, header.name_bytes);
    const fl_member *members = value->data;
    for (size_t i = 0; i < fl_member_count(value); i++)
        at = add_field(into, at, members[i].name, &members[i].value);
    return fl_is_nested(value) ? at : fl_write_padded(into, at, value->data, value->size_bytes);
}

size_t fl_write_fields(uint8_t *into, size_t at, const fl_sample *sample) {
    for (size_t i = 0; i < sample->count; i++)
        at = add_field(into, at, sample->fields[i].name, &sample->fields[i].value);
    return at;
}

const void *fl_take_padded(fl_bytes *bytes, uint64_t size_bytes) {
    if (size_bytes > bytes->size || fl_round_up(size_bytes, ALIGNMENT) > bytes->size)
        return NULL;
    const uint8_t *taken = bytes->data;
    size_bytes = fl_round_up(size_bytes, ALIGNMENT);
    *bytes = (fl_bytes){taken + size_bytes, bytes->size - size_bytes};
    return taken;
}

const char *fl_take_text(fl_bytes *bytes, uint64_t size_bytes) {
    const char *text = fl_take_padded(bytes, size_bytes);
    return text && size_bytes && !text[size_bytes - 1] ? text : NULL;
}

static bool take_field(fl_bytes *bytes, int depth, fl_arena *arena, fl_member *out) {
    const field_header *header = fl_take_padded(bytes, sizeof *header);
    if (!header || header->ndim > FL_MAX_DIMS || depth > FL_MAX_NESTING)
        return false;
    const int64_t *shape = fl_take_padded(bytes, header->ndim * sizeof *shape);
    *out = (fl_member){fl_take_text(bytes, header->name_bytes),
                       {.kind = (fl_kind)header->kind,
                        .dtype = (fl_dtype)header->dtype,
                        .ndim = header->ndim,
                        .size_bytes = header->size_bytes}};
    size_t count = fl_member_count(&out->value);
    if (!shape || count > bytes->size / sizeof *header)
        return false;
    memcpy(out->value.shape, shape, header->ndim * sizeof *shape);
    if (!fl_is_nested(&out->value))
        return (out->value.data = fl_take_padded(bytes, header->size_bytes));
    fl_member *members = fl_arena_alloc(arena, count, sizeof *members);
    for (size_t i = 0; members && i < count; i++)
        if (!take_field(bytes, depth + 1, arena, &members[i]))
            return false;
    return (out->value.data = members);
}

bool fl_take_fields(fl_bytes *bytes, uint64_t count, fl_sample *sample) {
    for (fl_member field; count; count--)
        if (!take_field(bytes, 0, sample->arena, &field) || !field.name ||
            fl_value_check(&field.value, field.name, NULL) != FL_OK ||
            fl_sample_append(sample, field.name, field.value, NULL) != FL_OK)
            return false;
    return true;
}
