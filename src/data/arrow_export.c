/* A batch as an Arrow array. It shares the data that lies end to end, and makes only the offsets
 * and the bitmaps. */
#include "base/error.h"
#include "data/arrow.h"
#include "data/batch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Every schema and array of an export owns this, since a consumer may move a child out. */
typedef struct exporter {
    fl_refs refs;
    fl_arena arena;
    fl_batch *batch;
    const char *field; /* for errors */
    fl_error *err;
} exporter;

typedef struct node {
    struct ArrowSchema *schema;
    struct ArrowArray *array;
} node;

static void free_exporter(exporter *self) {
    fl_batch_release(self->batch);
    fl_arena_free(&self->arena);
    fl_free(self);
}

static void release_schema(struct ArrowSchema *schema) {
    for (int64_t i = 0; i < schema->n_children; i++)
        if (schema->children[i]->release)
            schema->children[i]->release(schema->children[i]);
    schema->release = NULL;
    if (fl_unref(&((exporter *)schema->private_data)->refs))
        free_exporter(schema->private_data);
}

static void release_array(struct ArrowArray *array) {
    for (int64_t i = 0; i < array->n_children; i++)
        if (array->children[i]->release)
            array->children[i]->release(array->children[i]);
    array->release = NULL;
    if (fl_unref(&((exporter *)array->private_data)->refs))
        free_exporter(array->private_data);
}

static fl_status take_zeroed(exporter *self, size_t count, size_t item_bytes, void *pointer) {
    void *memory = fl_arena_alloc(&self->arena, count, item_bytes);
    memcpy(pointer, &memory, sizeof memory);
    if (memory)
        memset(memory, 0, count * item_bytes);
    return memory ? FL_OK : fl_fail_memory(self->err);
}

/* Fills in a node whose schema has its name. */
static fl_status open_node(exporter *self, node at, const char *format, size_t length, int buffers,
                           size_t children) {
    *at.schema = (struct ArrowSchema){.format = fl_arena_copy(&self->arena, format, strlen(format)),
                                      .name = at.schema->name,
                                      .flags = ARROW_FLAG_NULLABLE,
                                      .n_children = (int64_t)children,
                                      .release = release_schema,
                                      .private_data = self};
    *at.array = (struct ArrowArray){.length = (int64_t)length,
                                    .n_buffers = buffers,
                                    .n_children = (int64_t)children,
                                    .release = release_array,
                                    .private_data = self};
    self->refs += 2;
    FL_TRY(take_zeroed(self, 3, sizeof(void *), &at.array->buffers));
    FL_TRY(take_zeroed(self, children, sizeof(void *), &at.schema->children));
    FL_TRY(take_zeroed(self, children, sizeof(void *), &at.array->children));
    for (size_t i = 0; i < children; i++) {
        FL_TRY(take_zeroed(self, 1, sizeof *at.schema, &at.schema->children[i]));
        FL_TRY(take_zeroed(self, 1, sizeof *at.array, &at.array->children[i]));
    }
    return at.schema->format ? FL_OK : fl_fail_memory(self->err);
}

static node child(node parent, size_t index, const char *name) {
    parent.schema->children[index]->name = name;
    return (node){parent.schema->children[index], parent.array->children[index]};
}

/* An array's first dimension counts the rows, and each other one is a list of fixed size. */
static fl_status export_array(exporter *self, node at, const fl_value *value) {
    if (value->dtype == FL_BFLOAT16)
        return fl_fail(self->err, FL_ERR_UNSUPPORTED, "field '%s' is bfloat16, which Arrow lacks",
                       self->field);
    size_t length = value->ndim ? (size_t)value->shape[0] : 1;
    for (int32_t dim = 1; dim < value->ndim; dim++) {
        char format[32];
        snprintf(format, sizeof format, "+w:%" PRId64, value->shape[dim]);
        FL_TRY(open_node(self, at, format, length, 1, 1));
        at = child(at, 0, "item");
        length *= (size_t)value->shape[dim];
    }
    FL_TRY(open_node(self, at, (const char[]){FL_ARROW_FORMATS[value->dtype], 0}, length, 2, 0));
    at.array->buffers[1] = value->data;
    if (value->dtype != FL_BOOL)
        return FL_OK;
    uint8_t *bits;
    FL_TRY(take_zeroed(self, length / 8 + 1, 1, &bits));
    for (size_t i = 0; i < length; i++)
        bits[i / 8] |= (uint8_t)((((const uint8_t *)value->data)[i] != 0) << i % 8);
    at.array->buffers[1] = bits;
    return FL_OK;
}

/* The items' data end to end, in place if it lies so. A null takes up `null_bytes`. */
static fl_status join_data(exporter *self, const fl_value *items, size_t count, size_t null_bytes,
                           const void **out) {
    const uint8_t *first = NULL;
    size_t total = 0;
    bool is_joined = true;
    for (const fl_value *item = items; item < items + count; item++) {
        first = total ? first : item->data;
        is_joined &= item->kind == FL_KIND_NULL
                         ? !null_bytes
                         : !item->size_bytes || (uintptr_t)item->data == (uintptr_t)first + total;
        total += item->kind == FL_KIND_NULL ? null_bytes : item->size_bytes;
    }
    *out = first;
    if (is_joined && total)
        return FL_OK;
    uint8_t *copy;
    FL_TRY(take_zeroed(self, total, 1, &copy));
    *out = copy;
    for (const fl_value *item = items; item < items + count; item++) {
        if (item->kind != FL_KIND_NULL && item->size_bytes)
            memcpy(copy, item->data, item->size_bytes);
        copy += item->kind == FL_KIND_NULL ? null_bytes : item->size_bytes;
    }
    return FL_OK;
}

static bool is_sequence(const fl_value *value) {
    return value->kind == FL_KIND_LIST || (value->kind == FL_KIND_ARRAY && value->ndim);
}

/* The items of a sequence, or the bytes of a string. */
static size_t length_of(const fl_value *value) {
    return value->kind == FL_KIND_ARRAY  ? (size_t)value->shape[0]
           : value->kind == FL_KIND_NULL ? 0
           : fl_is_nested(value)         ? fl_member_count(value)
                                         : value->size_bytes;
}

/* The member or the row `index`, and otherwise a null. */
static fl_value part_of(const fl_value *value, size_t index) {
    if (value->kind == FL_KIND_ARRAY)
        return fl_array_row(value, (int64_t)index);
    const fl_member *members = value->data;
    return index < fl_member_count(value) ? members[index].value : (fl_value){.kind = FL_KIND_NULL};
}

/* Whether two values can be rows of one Arrow array, as far as their outermost level tells. */
static bool go_together(const fl_value *a, const fl_value *b) {
    if (is_sequence(a) || is_sequence(b))
        return is_sequence(a) && is_sequence(b);
    bool same = fl_value_same_type(a, b) && fl_member_count(a) == fl_member_count(b);
    const fl_member *own = a->data, *other = b->data;
    for (size_t i = 0; same && i < fl_member_count(a); i++)
        same = strcmp(own[i].name, other[i].name) == 0;
    return same;
}

static fl_status export_items(exporter *self, node at, const fl_value *items, size_t count,
                              fl_value type);

/* The `total` items of some sequences. */
static fl_status export_contents(exporter *self, node at, const fl_value *items, size_t count,
                                 size_t total, const fl_value *type) {
    bool are_vectors = type->kind == FL_KIND_ARRAY && type->ndim == 1;
    for (const fl_value *item = items; item < items + count; item++)
        are_vectors &=
            item->kind == FL_KIND_NULL ||
            (item->kind == FL_KIND_ARRAY && item->ndim == 1 && item->dtype == type->dtype);
    if (are_vectors) {
        fl_value all = fl_array_value(type->dtype, 1, &(int64_t){(int64_t)total}, NULL);
        FL_TRY(join_data(self, items, count, 0, &all.data));
        return export_array(self, at, &all);
    }
    fl_value *parts;
    FL_TRY(take_zeroed(self, total, sizeof *parts, &parts));
    for (size_t i = 0, used = 0; i < count; i++)
        for (size_t k = 0; k < length_of(&items[i]); k++)
            parts[used++] = part_of(&items[i], k);
    return export_items(self, at, parts, total, part_of(type, 0));
}

static fl_status export_rows(exporter *self, node at, const fl_value *items, size_t count,
                             const fl_value *type) {
    if (type->kind == FL_KIND_STRUCT) {
        FL_TRY(open_node(self, at, "+s", count, 1, fl_member_count(type)));
        fl_value *parts;
        FL_TRY(take_zeroed(self, count, sizeof *parts, &parts));
        for (size_t k = 0; k < fl_member_count(type); k++) {
            const fl_member *member = (const fl_member *)type->data + k;
            for (size_t i = 0; i < count; i++)
                parts[i] = part_of(&items[i], k);
            FL_TRY(export_items(self, child(at, k, member->name), parts, count, member->value));
        }
        return FL_OK;
    }
    if (type->kind == FL_KIND_ARRAY && !type->ndim) {
        fl_value all = fl_array_value(type->dtype, 1, &(int64_t){(int64_t)count}, NULL);
        FL_TRY(join_data(self, items, count, fl_dtype_bytes(type->dtype), &all.data));
        return export_array(self, at, &all);
    }
    bool is_list = is_sequence(type),
         is_text = type->kind == FL_KIND_TEXT || type->kind == FL_KIND_JSON;
    int64_t *offsets;
    FL_TRY(open_node(self, at, is_list ? "+L" : is_text ? "U" : "Z", count, 3 - is_list, is_list));
    FL_TRY(take_zeroed(self, count + 1, sizeof *offsets, &offsets));
    for (size_t i = 0; i < count; i++)
        offsets[i + 1] = offsets[i] + (int64_t)length_of(&items[i]);
    at.array->buffers[1] = offsets;
    return is_list ? export_contents(self, child(at, 0, "item"), items, count,
                                     (size_t)offsets[count], type)
                   : join_data(self, items, count, 0, &at.array->buffers[2]);
}

/* `type` is the schema's, which gives nulls and empty lists the same type in every batch. If it is
 * a null, the first item that is none stands for it. */
static fl_status export_items(exporter *self, node at, const fl_value *items, size_t count,
                              fl_value type) {
    uint8_t *valid;
    FL_TRY(take_zeroed(self, count / 8 + 1, 1, &valid));
    size_t nulls = count;
    for (size_t i = 0; i < count; i++) {
        if (items[i].kind == FL_KIND_NULL)
            continue;
        type = type.kind == FL_KIND_NULL ? items[i] : type;
        if (!go_together(&items[i], &type))
            return fl_fail(self->err, FL_ERR_MISMATCH,
                           "field '%s' has both %s and %s, which no Arrow array can hold",
                           self->field, fl_type_name(&type).text, fl_type_name(&items[i]).text);
        valid[i / 8] |= (uint8_t)(1 << i % 8);
        nulls--;
    }
    FL_TRY(type.kind == FL_KIND_NULL ? open_node(self, at, "n", count, 0, 0)
                                     : export_rows(self, at, items, count, &type));
    at.array->null_count = (int64_t)nulls;
    at.array->buffers[0] = nulls ? valid : NULL;
    return FL_OK;
}

static fl_status export_field(exporter *self, node at, const fl_batch_field *field) {
    self->field = at.schema->name = field->name;
    return field->buffer
               ? export_array(self, at, &field->array)
               : export_items(self, at, field->items, (size_t)self->batch->size, field->array);
}

fl_status fl_batch_export(const fl_batch *batch, const char *name, struct ArrowSchema *schema,
                          struct ArrowArray *array, fl_error *err) {
    *schema = (struct ArrowSchema){.name = ""};
    array->release = NULL;
    const fl_batch_field *field = name ? fl_batch_find(batch, name) : NULL;
    if (name && !field)
        return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no field '%s'", name);
    for (const fl_batch_field *each = batch->fields; !name && each < batch->fields + batch->count;
         each++)
        if (each->buffer && (!each->array.ndim || each->array.shape[0] != batch->size))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "field '%s' has no row for each sample; export the fields one by one",
                           each->name);
    exporter *self = fl_clone(&(exporter){.batch = (fl_batch *)batch, .err = err}, 1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->batch->exports++;
    node root = {schema, array};
    fl_status status = field ? export_field(self, root, field)
                             : open_node(self, root, "+s", (size_t)batch->size, 1, batch->count);
    for (size_t i = 0; !field && status == FL_OK && i < batch->count; i++)
        status = export_field(self, child(root, i, NULL), &batch->fields[i]);
    if (status != FL_OK) {
        free_exporter(self);
        schema->release = NULL;
        array->release = NULL;
    }
    return status;
}
