#include "base/error.h"
#include "data/arrow.h"

#include <stdlib.h>
#include <string.h>

typedef struct ArrowSchema schema_node;
typedef struct ArrowArray array_node;

/* -1 for a type that is no number. */
static int dtype_of_format(const char *format) {
    const char *formats = FL_ARROW_FORMATS, *found = strchr(formats, format[0]);
    return format[0] && !format[1] && found ? (int)(found - formats) : -1;
}

/* The n of "+w:n", a list of that size, or of "w:n", that many bytes. Else -1. */
static int64_t fixed_size(const char *format, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(format, prefix, length) == 0 ? strtoll(format + length, NULL, 10) : -1;
}

static bool is_list(const char *format) {
    return format[0] == '+' && format[1] && strchr("lLw", format[1]);
}

/* Numbers, in lists of fixed sizes or in none, are an array. This adds their sides to its shape. */
static bool extend_array_type(const schema_node *schema, fl_value *type) {
    /* A batch needs one more dimension. */
    for (; fixed_size(schema->format, "+w:") >= 0; schema = schema->children[0]) {
        if (type->ndim == FL_MAX_DIMS - 1)
            return false;
        type->shape[type->ndim++] = fixed_size(schema->format, "+w:");
    }
    int dtype = schema->dictionary ? -1 : dtype_of_format(schema->format);
    if (dtype >= 0)
        *type = fl_array_value((fl_dtype)dtype, type->ndim, type->shape, NULL);
    return dtype >= 0;
}

static fl_kind kind_of_string(const char *format) {
    return strpbrk(format, "uU") ? FL_KIND_TEXT : FL_KIND_BYTES;
}

static fl_status refuse(const char *format, fl_error *err) {
    static const char *const names[][2] = {
        {"d:", "decimal"},   {"td", "date"},           {"tt", "time"}, {"ts", "timestamp"},
        {"tD", "duration"},  {"ti", "interval"},       {"+m", "map"},  {"+u", "union"},
        {"+v", "list view"}, {"+r", "run-end encoded"}};
    const char *name = "unknown";
    for (size_t i = 0; i < FL_COUNT(names); i++)
        name = strncmp(format, names[i][0], 2) == 0 ? names[i][1] : name;
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "Arrow's %s type ('%s') cannot be read; cast it to numbers, strings, binary, "
                   "lists or structs",
                   name, format);
}

/* Other extension types mean what their storage holds, but a tensor's shape and the order of its
 * dimensions are in the metadata. That is a count of pairs, and then each text after its size. */
static bool is_tensor_extension(const char *metadata) {
    static const char *const names[] = {"arrow.fixed_shape_tensor", "arrow.variable_shape_tensor"};
    int32_t pairs = 0, size;
    if (metadata)
        memcpy(&pairs, metadata, sizeof pairs);
    for (size_t i = 0, at = sizeof pairs; i < 2 * (size_t)pairs; i++, at += (size_t)size) {
        memcpy(&size, metadata + at, sizeof size);
        at += sizeof size;
        for (size_t n = 0; n < FL_COUNT(names); n++)
            if ((size_t)size == strlen(names[n]) && !memcmp(metadata + at, names[n], (size_t)size))
                return true;
    }
    return false;
}

static fl_status refuse_tensors(const schema_node *schema, int depth, fl_error *err) {
    if (is_tensor_extension(schema->metadata))
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "Arrow's tensor extension types cannot be read; pass the result of "
                       "to_numpy_ndarray(), or the storage for flat rows");
    for (int64_t i = 0; depth <= FL_MAX_NESTING && i < schema->n_children; i++)
        FL_TRY(refuse_tensors(schema->children[i], depth + 1, err));
    return FL_OK;
}

static fl_status find_type(const schema_node *schema, int depth, fl_arena *arena, fl_value *out,
                           fl_error *err) {
    const char *format = schema->format;
    if (depth > FL_MAX_NESTING)
        return fl_fail(err, FL_ERR_LIMIT, "its type is nested more than %d deep", FL_MAX_NESTING);
    if (schema->dictionary)
        return find_type(schema->dictionary, depth + 1, arena, out, err);
    bool is_ragged = is_list(format) && format[1] != 'w';
    *out = (fl_value){.ndim = is_ragged, .shape = {FL_FREE_DIM}};
    if (extend_array_type(is_ragged ? schema->children[0] : schema, out))
        return FL_OK;
    if (format[0] && strchr("nuUzZvw", format[0])) {
        *out = fl_bytes_value(format[0] == 'n' ? FL_KIND_NULL : kind_of_string(format), NULL, 0);
        return FL_OK;
    }
    if (!is_list(format) && strcmp(format, "+s") != 0)
        return refuse(format, err);
    size_t count = (size_t)schema->n_children;
    fl_member *members = fl_arena_alloc(arena, count, sizeof *members);
    if (!members)
        return fl_fail_memory(err);
    *out = fl_nested_value(is_list(format) ? FL_KIND_LIST : FL_KIND_STRUCT, members, count);
    for (size_t i = 0; i < count; i++) {
        const char *name = schema->children[i]->name ? schema->children[i]->name : "";
        members[i].name = is_list(format) ? NULL : name;
        for (size_t other = 0; other < i; other++)
            if (members[other].name && strcmp(members[other].name, name) == 0)
                return fl_fail(err, FL_ERR_UNSUPPORTED, "a struct has two fields named '%s'", name);
        FL_TRY(find_type(schema->children[i], depth + 1, arena, &members[i].value, err));
    }
    return FL_OK;
}

fl_status fl_arrow_type(const schema_node *schema, fl_arena *arena, fl_value *out, fl_error *err) {
    FL_TRY(refuse_tensors(schema, 0, err));
    return find_type(schema, 0, arena, out, err);
}

/* ---- Rows. An array's buffers are indexed by `at`: its row plus its offset ------------------- */

static inline void read_bytes(fl_arrow_reader *reader, const void *buffer, size_t offset,
                              size_t size_bytes, void *into) {
    if (!reader->copy)
        memcpy(into, (const uint8_t *)buffer + offset, size_bytes);
    else if (!reader->copy(reader->user, buffer, offset, size_bytes, into))
        reader->has_failed = true;
}

/* An offset or an index, which is never negative. Like the rest of the library, it is
 * little-endian.
 */
static int64_t number_at(fl_arrow_reader *reader, const void *numbers, size_t width, int64_t at) {
    int64_t number = 0;
    read_bytes(reader, numbers, (size_t)at * width, width, &number);
    return number;
}

static bool bit_at(fl_arrow_reader *reader, const void *bits, int64_t at) {
    uint8_t byte = 0;
    read_bytes(reader, bits, (size_t)at / 8, 1, &byte);
    return byte >> (at % 8) & 1;
}

static bool has_rows(const array_node *array, int64_t start, int64_t count) {
    return start >= 0 && count >= 0 && count <= array->length - start;
}

/* Among the rows, or within their lists of fixed size. */
static bool has_nulls(fl_arrow_reader *reader, const schema_node *schema, const array_node *array,
                      int64_t start, int64_t count) {
    if (schema->format[0] == 'n')
        return count > 0;
    int64_t at = start + array->offset, size = fixed_size(schema->format, "+w:");
    for (int64_t i = 0; array->null_count && array->buffers[0] && i < count; i++)
        if (!bit_at(reader, array->buffers[0], at + i))
            return true;
    return size >= 0 &&
           has_nulls(reader, schema->children[0], array->children[0], at * size, count * size);
}

bool fl_arrow_has_nulls(const schema_node *schema, const array_node *array) {
    return has_nulls(&(fl_arrow_reader){0}, schema, array, 0, array->length) ||
           (schema->dictionary && fl_arrow_has_nulls(schema->dictionary, array->dictionary));
}

static fl_status fail_range(fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "an offset or index in its Arrow array is out of range");
}

/* Gives `value`, which has its size, the bytes at an offset in a buffer. */
static fl_status take_data(fl_arrow_reader *reader, const void *buffer, size_t offset,
                           fl_value *value, fl_error *err) {
    if (!reader->copy) {
        value->data = (const uint8_t *)buffer + offset;
        return (uintptr_t)value->data % fl_value_alignment(value) == 0 ||
                       fl_value_copy(value, reader->arena)
                   ? FL_OK
                   : fl_fail_memory(err);
    }
    /* The last byte is tried first, as a damaged size should not be allocated. */
    uint8_t last, *copy = NULL;
    read_bytes(reader, buffer, offset + value->size_bytes - 1, 1, &last);
    if (reader->has_failed)
        return fail_range(err);
    if (!(value->data = copy = fl_arena_alloc(reader->arena, value->size_bytes, 1)))
        return fl_fail_memory(err);
    read_bytes(reader, buffer, offset, value->size_bytes, copy);
    return FL_OK;
}

/* Gives `value`, which has its type, the numbers from row `start` on. */
static fl_status read_numbers(fl_arrow_reader *reader, const array_node *array,
                              const schema_node *schema, int64_t start, fl_value *value,
                              fl_error *err) {
    for (; array->n_children; array = array->children[0], schema = schema->children[0])
        start = (start + array->offset) * fixed_size(schema->format, "+w:");
    size_t width = fl_dtype_bytes(value->dtype);
    int64_t at = start + array->offset;
    if (value->size_bytes && value->dtype != FL_BOOL)
        return take_data(reader, array->buffers[1], (size_t)at * width, value, err);
    uint8_t *flags = fl_arena_alloc(reader->arena, value->size_bytes, 1);
    for (size_t i = 0; flags && i < value->size_bytes; i++)
        flags[i] = bit_at(reader, array->buffers[1], at + (int64_t)i);
    value->data = flags;
    return flags ? FL_OK : fl_fail_memory(err);
}

/* Where a list lies in its child, or a string in its bytes. False if that is not within them. */
static bool find_range(fl_arrow_reader *reader, const char *format, const array_node *array,
                       int64_t at, int64_t *start, int64_t *count) {
    format += format[0] == '+';
    *count = fixed_size(format, "w:");
    *start = at * *count;
    if (*count >= 0)
        return true;
    size_t width = strchr("LUZ", format[0]) ? sizeof(int64_t) : sizeof(int32_t);
    int64_t end = number_at(reader, array->buffers[1], width, at + 1);
    *start = number_at(reader, array->buffers[1], width, at);
    *count = *start >= 0 && end >= *start ? end - *start : -1;
    return *count >= 0 &&
           end <= number_at(reader, array->buffers[1], width, array->offset + array->length);
}

static fl_status read_string(fl_arrow_reader *reader, const char *format, const array_node *array,
                             int64_t at, fl_value *out, fl_error *err) {
    int64_t start, count;
    const uint8_t *data = array->buffers[format[0] == 'w' || format[0] == 'v' ? 1 : 2];
    if (format[0] == 'v') {
        /* A view is a size, and up to 12 bytes or else a prefix, a buffer and an offset. The last
         * buffer has the sizes of the others. */
        int64_t buffer = number_at(reader, data, 4, 4 * at + 2), last = array->n_buffers - 1;
        count = number_at(reader, data, 4, 4 * at);
        start = count <= 12 ? 16 * at + 4 : number_at(reader, data, 4, 4 * at + 3);
        if (count > 12 && (2 + buffer >= last ||
                           start + count > number_at(reader, array->buffers[last], 8, buffer)))
            return fail_range(err);
        data = count <= 12 ? data : array->buffers[2 + buffer];
    } else if (!find_range(reader, format, array, at, &start, &count)) {
        return fail_range(err);
    }
    *out = fl_bytes_value(kind_of_string(format), "", (size_t)count);
    return count ? take_data(reader, data, (size_t)start, out, err) : FL_OK;
}

static fl_status read_row(fl_arrow_reader *reader, const schema_node *schema,
                          const array_node *array, int64_t row, fl_value *out, fl_error *err) {
    const char *format = schema->format;
    if (!has_rows(array, row, 1))
        return fail_range(err);
    int64_t at = row + array->offset, start = at, count = schema->n_children;
    *out = fl_bytes_value(FL_KIND_NULL, "", 0);
    if (format[0] == 'n' ||
        (array->null_count && array->buffers[0] && !bit_at(reader, array->buffers[0], at)))
        return FL_OK;
    int dtype = dtype_of_format(format);
    if (schema->dictionary) {
        int64_t index = number_at(reader, array->buffers[1], fl_dtype_bytes((fl_dtype)dtype), at);
        return read_row(reader, schema->dictionary, array->dictionary, index, out, err);
    }
    if (dtype >= 0) {
        *out = fl_array_value((fl_dtype)dtype, 0, NULL, NULL);
        return read_numbers(reader, array, schema, row, out, err);
    }
    if (format[0] != '+')
        return read_string(reader, format, array, at, out, err);
    bool is_struct = format[1] == 's';
    if (!is_struct) {
        const array_node *items = array->children[0];
        if (!find_range(reader, format, array, at, &start, &count) ||
            !has_rows(items, start, count))
            return fail_range(err);
        *out = (fl_value){.ndim = 1, .shape = {count}};
        if (extend_array_type(schema->children[0], out) &&
            !has_nulls(reader, schema->children[0], items, start, count))
            return read_numbers(reader, items, schema->children[0], start, out, err);
    }
    fl_member *members = fl_arena_alloc(reader->arena, (size_t)count, sizeof *members);
    if (!members)
        return fl_fail_memory(err);
    *out = fl_nested_value(is_struct ? FL_KIND_STRUCT : FL_KIND_LIST, members, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        const schema_node *child = schema->children[is_struct ? i : 0];
        members[i].name = !is_struct ? NULL : child->name ? child->name : "";
        FL_TRY(read_row(reader, child, array->children[is_struct ? i : 0],
                        is_struct ? at : start + i, &members[i].value, err));
    }
    return FL_OK;
}

fl_status fl_arrow_read_with(fl_arrow_reader *reader, const schema_node *schema,
                             const array_node *array, int64_t row, fl_value *out, fl_error *err) {
    fl_status status = read_row(reader, schema, array, row, out, err);
    return reader->has_failed
               ? fl_fail(err, FL_ERR_CHANGED, "its file is damaged, or was cut short while in use")
               : status;
}

fl_status fl_arrow_read(const schema_node *schema, const array_node *array, int64_t row,
                        fl_arena *arena, fl_value *out, fl_error *err) {
    return read_row(&(fl_arrow_reader){.arena = arena}, schema, array, row, out, err);
}
