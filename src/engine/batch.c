#include "engine/batch.h"

#include <string.h>

fl_batch_field *fl_batch_add(fl_batch *batch, const char *name) {
    if (!fl_reserve(&batch->fields, &batch->capacity, batch->count + 1, sizeof *batch->fields))
        return NULL;
    fl_batch_field *field = &batch->fields[batch->count++];
    memset(field, 0, sizeof *field);
    memcpy(field->name, name, strnlen(name, FL_MAX_NAME_BYTES));
    return field;
}

void fl_failures_free(fl_failure *failures) {
    while (failures) {
        fl_failure *next = failures->next;
        fl_free(failures);
        failures = next;
    }
}

void fl_batch_release(fl_batch *batch) {
    if (!batch)
        return;
    for (size_t i = 0; i < batch->count; i++) {
        fl_buffer_release(batch->fields[i].buffer);
        fl_free(batch->fields[i].items);
    }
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

static const fl_batch_field *find_field(const fl_batch *batch, const char *name) {
    for (size_t i = 0; i < batch->count; i++)
        if (strcmp(batch->fields[i].name, name) == 0)
            return &batch->fields[i];
    return NULL;
}

const fl_value *fl_batch_array(const fl_batch *batch, const char *name) {
    const fl_batch_field *field = find_field(batch, name);
    return field && field->buffer ? &field->array : NULL;
}

const fl_value *fl_batch_list(const fl_batch *batch, const char *name) {
    const fl_batch_field *field = find_field(batch, name);
    return field ? field->items : NULL;
}
