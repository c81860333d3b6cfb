#include "sources/text/token_store.h"

#include "base/search.h"

#include <string.h>

static fl_token_run locate(const fl_documents *base, int64_t row, size_t index) {
    const fl_token_store *self = (const fl_token_store *)base;
    int64_t number = self->rows ? fl_last_at_most(self->rows, self->count, row) : row;
    fl_token_run run = fl_token_column_row(
        &self->column, number * (int64_t)base->table.schema.count + (int64_t)index);
    run.dtype = self->is_signed && run.dtype == FL_UINT32 ? FL_INT32 : run.dtype;
    return run;
}

static void drop_values(fl_token_store *self) {
    fl_arena_free(&self->arena);
    fl_free(self->values);
    self->values = NULL;
    self->value_count = self->value_capacity = self->value_bytes = 0;
    self->key = (fl_hash128){0};
}

static void close_store(fl_table *table) {
    fl_token_store *self = (fl_token_store *)table;
    drop_values(self);
    fl_token_column_free(&self->column);
    fl_free(self->rows);
}

fl_status fl_token_store_create(const fl_names *fields, fl_token_store **out, fl_error *err) {
    static const fl_table_ops ops = {
        .name = "tokens", .close = close_store, .measure = fl_measure_document};
    fl_token_store *self = *out = fl_table_create(&ops, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->base.locate = locate;
    self->column.file_rows = fl_alloc_zeroed(1, sizeof *self->column.file_rows);
    fl_status status = self->column.file_rows ? FL_OK : fl_fail_memory(err);
    for (size_t i = 0; status == FL_OK && i < fields->count; i++)
        status = fl_schema_add_ragged(&self->base.table.schema, fields->at[i],
                                      fl_tokens_value(FL_FREE_DIM, NULL), err);
    if (status != FL_OK) {
        fl_table_release(&self->base.table);
        *out = NULL;
    }
    return status;
}

bool fl_token_store_recall(fl_token_store *store, fl_hash128 key) {
    store->column.list_key = key;
    return fl_token_column_recall(&store->column, 1,
                                  store->count * (int64_t)store->base.table.schema.count);
}

static void add_bytes(fl_token_store *self, const void *data, size_t size_bytes) {
    fl_hash128 hash = fl_hash_bytes128(self->key.low, data, size_bytes);
    self->key = (fl_hash128){hash.low, fl_hash_add(self->key.high, hash.high)};
    self->value_bytes += size_bytes;
}

static void add_to_key(fl_token_store *self, const fl_value *value) {
    int64_t type[3 + FL_MAX_DIMS] = {value->kind, (int64_t)value->size_bytes};
    if (value->kind == FL_KIND_ARRAY) {
        type[2] = value->dtype;
        memcpy(type + 3, value->shape, (size_t)value->ndim * sizeof *type);
    }
    add_bytes(self, type, sizeof type);
    const fl_member *members = value->data;
    for (size_t i = 0; i < fl_member_count(value); i++) {
        if (members[i].name)
            add_bytes(self, members[i].name, strlen(members[i].name));
        add_to_key(self, &members[i].value);
    }
    if (!fl_is_nested(value) && value->size_bytes)
        add_bytes(self, value->data, value->size_bytes);
}

fl_status fl_token_store_add(fl_token_store *store, fl_value value, fl_error *err) {
    if (!fl_value_copy(&value, &store->arena) ||
        !fl_reserve(&store->values, &store->value_capacity, store->value_count + 1, sizeof value))
        return fl_fail_memory(err);
    store->values[store->value_count++] = value;
    add_to_key(store, &value);
    return FL_OK;
}

fl_status fl_token_store_flush(fl_token_store *store, const fl_tokenizer *tokenizer,
                               fl_progress *progress, int64_t *failed, fl_error *err) {
    if (!store->value_count)
        return FL_OK;
    size_t width = store->base.table.schema.count;
    fl_chunk_input input = {.values = store->values,
                            .count = store->value_count,
                            .width = width,
                            .key = fl_hash_bytes128(fl_hash_add(fl_tokenizer_key(tokenizer), width),
                                                    &store->key, sizeof store->key),
                            .tokenizer = tokenizer,
                            .progress = progress,
                            .rows_before = store->column.rows / (int64_t)width};
    fl_status status = fl_token_column_add(&store->column, &input, err);
    *failed = input.rows_before + (int64_t)FL_MIN(input.done, input.count - 1);
    drop_values(store);
    return status;
}

void fl_token_store_finish(fl_token_store *store) {
    fl_token_column *column = &store->column;
    fl_table *table = &store->base.table;
    *column->file_rows = column->rows;
    if (!column->is_read)
        fl_token_column_remember(column, 1);
    table->fingerprint = fl_token_column_digest(column, &table->index_bytes);
    if (store->rows)
        table->fingerprint = fl_hash_bytes(table->fingerprint, store->rows,
                                           (size_t)store->count * sizeof *store->rows);
}
