#include "data/batch.h"

#include "base/error.h"

#include <string.h>

fl_batch_field *fl_batch_add(fl_batch *batch, const char *name) {
    if (!fl_reserve(&batch->fields, &batch->capacity, batch->count + 1, sizeof *batch->fields))
        return NULL;
    fl_batch_field *field = &batch->fields[batch->count++];
    memset(field, 0, sizeof *field);
    memcpy(field->name, name, strnlen(name, FL_MAX_NAME_BYTES));
    return field;
}

fl_batch_field *fl_batch_find(const fl_batch *batch, const char *name) {
    for (size_t i = 0; i < batch->count; i++)
        if (strcmp(batch->fields[i].name, name) == 0)
            return &batch->fields[i];
    return NULL;
}

static void empty_field(fl_batch *batch, fl_batch_field *field) {
    if (field->buffer)
        batch->size_bytes -= field->buffer->capacity_bytes;
    fl_buffer_release(field->buffer);
    for (int64_t i = 0; field->item_buffers && i < batch->size; i++)
        fl_buffer_release(field->item_buffers[i]);
    if (!field->is_borrowed)
        fl_free(field->items);
    fl_arena_free(&field->members);
    field->array = (fl_value){.kind = FL_KIND_NULL};
    field->item_buffers = NULL;
    field->original = NULL;
    field->buffer = NULL;
    field->items = NULL;
    field->is_borrowed = false;
}

void fl_batch_adopt_array(fl_batch *batch, fl_batch_field *field, fl_value type,
                          fl_buffer *buffer) {
    empty_field(batch, field);
    batch->size_bytes += buffer->capacity_bytes;
    field->buffer = buffer;
    field->array = type;
    field->array.data = buffer->data;
}

fl_status fl_batch_put_array(fl_batch *batch, fl_pool *pool, const char *name, fl_value type,
                             void **data, fl_error *err) {
    fl_batch_field *field = fl_batch_find(batch, name);
    if (!field)
        field = fl_batch_add(batch, name);
    fl_buffer *buffer = field ? fl_pool_take(pool, type.size_bytes) : NULL;
    if (!buffer)
        return fl_fail(err, FL_ERR_MEMORY, "out of memory for field '%s', which is %s", name,
                       fl_type_name(&type).text);
    fl_batch_adopt_array(batch, field, type, buffer);
    *data = buffer->data;
    return FL_OK;
}

/* A large array gets a pooled buffer, which a consumer can share, and whose pages are mapped. */
static bool is_pooled(const fl_value *item) {
    return item->kind == FL_KIND_ARRAY && item->size_bytes >= (size_t)64 << 10;
}

/* These lie end to end behind the list of items, as the values of an Arrow array do. */
static bool lies_in_block(const fl_value *item) {
    return !is_pooled(item) && !fl_is_nested(item);
}

fl_status fl_batch_put_list(fl_batch *batch, fl_pool *pool, const char *name, const fl_value *types,
                            fl_error *err) {
    size_t count = (size_t)batch->size;
    size_t used = fl_round_up(count * (sizeof(fl_value) + sizeof(fl_buffer *)), 16);
    size_t total = used;
    for (size_t i = 0; i < count; i++)
        if (lies_in_block(&types[i]))
            total = fl_round_up(total, fl_value_alignment(&types[i])) + types[i].size_bytes;
    fl_batch_field *field = fl_batch_find(batch, name);
    if (!field)
        field = fl_batch_add(batch, name);
    fl_value *items = field ? fl_alloc(total, 1) : NULL;
    if (!items)
        return fl_fail_memory(err);
    memcpy(items, types, count * sizeof *items);
    empty_field(batch, field);
    field->items = items;
    field->item_buffers = memset(items + count, 0, count * sizeof(fl_buffer *));
    batch->size_bytes += total;
    for (size_t i = 0; i < count; i++) {
        if (lies_in_block(&items[i])) {
            used = fl_round_up(used, fl_value_alignment(&items[i]));
            items[i].data = (uint8_t *)items + used;
            used += items[i].size_bytes;
        }
        if (!is_pooled(&items[i]))
            continue;
        fl_buffer *buffer = field->item_buffers[i] = fl_pool_take(pool, items[i].size_bytes);
        if (!buffer)
            return fl_fail_memory(err);
        items[i].data = buffer->data;
        batch->size_bytes += buffer->capacity_bytes;
    }
    return FL_OK;
}

fl_status fl_batch_copy_list(fl_batch *batch, fl_pool *pool, fl_batch_field *field,
                             const fl_value *type, fl_error *err) {
    const fl_value *items = field->items;
    FL_TRY(fl_batch_put_list(batch, pool, field->name, items, err));
    size_t count = 0;
    for (int64_t i = 0; i < batch->size; i++) {
        if (fl_is_nested(&items[i]))
            count++;
        else if (items[i].size_bytes)
            memcpy((void *)field->items[i].data, items[i].data, items[i].size_bytes);
    }
    field->array = type ? *type : field->array;
    if (fl_is_nested(&field->array) && !fl_value_copy(&field->array, &field->members))
        return fl_fail_memory(err);
    if (!count)
        return FL_OK;
    /* Copied as the items of one list, they come to lie as a column. */
    fl_member *nested = fl_arena_alloc(&field->members, count, sizeof *nested);
    for (int64_t i = 0, used = 0; nested && i < batch->size; i++)
        if (fl_is_nested(&items[i]))
            nested[used++] = (fl_member){NULL, items[i]};
    fl_value column = fl_nested_value(FL_KIND_LIST, nested, count);
    if (!nested || !fl_value_copy(&column, &field->members))
        return fl_fail_memory(err);
    const fl_member *copy = column.data;
    for (int64_t i = 0; i < batch->size; i++)
        if (fl_is_nested(&items[i]))
            field->items[i] = copy++->value;
    batch->size_bytes += field->members.held_bytes;
    return FL_OK;
}

void fl_batch_remove(fl_batch *batch, const char *name) {
    fl_batch_field *field = fl_batch_find(batch, name);
    if (!field)
        return;
    empty_field(batch, field);
    batch->count--;
    memmove(field, field + 1, (size_t)(batch->fields + batch->count - field) * sizeof *field);
}

void fl_failures_free(fl_failure *failures) {
    while (failures) {
        fl_failure *next = failures->next;
        fl_free(failures);
        failures = next;
    }
}

void fl_batch_release(fl_batch *batch) {
    if (!batch || atomic_fetch_sub(&batch->exports, 1) > 0)
        return;
    for (size_t i = 0; i < batch->count; i++)
        empty_field(batch, &batch->fields[i]);
    if (batch->result)
        batch->release_result(batch->result);
    fl_failures_free(batch->failures);
    fl_free(batch->fields);
    fl_free(batch);
}

int64_t fl_batch_size(const fl_batch *batch) {
    return batch->size;
}

size_t fl_batch_field_count(const fl_batch *batch) {
    return batch->count;
}

const char *fl_batch_field_name(const fl_batch *batch, size_t index) {
    return index < batch->count ? batch->fields[index].name : NULL;
}

const fl_value *fl_batch_array(const fl_batch *batch, const char *name) {
    const fl_batch_field *field = fl_batch_find(batch, name);
    return field && field->buffer ? &field->array : NULL;
}

const fl_value *fl_batch_list(const fl_batch *batch, const char *name) {
    const fl_batch_field *field = fl_batch_find(batch, name);
    return field ? field->items : NULL;
}
