#include "source/table.h"

#include "storage/store.h"

void *fl_table_create(const fl_table_ops *ops, size_t size_bytes) {
    fl_table *table = fl_alloc_zeroed(1, size_bytes);
    if (table) {
        table->ops = ops;
        table->refs = 1;
    }
    return table;
}

void fl_table_release(fl_table *table) {
    if (!table || !fl_unref(&table->refs))
        return;
    table->ops->close(table);
    fl_schema_free(&table->schema);
    fl_free(table);
}

static bool lacks_revision(const fl_extent *extent) {
    return extent->uri && extent->size_bytes == FL_WHOLE_OBJECT && !extent->revision.tag;
}

/* False if the row has no such object. */
static bool revalidate_row(const fl_table *table, int64_t row, fl_arena *arena) {
    fl_arena_reset(arena);
    fl_sample sample = {.arena = arena};
    bool has_any = table->ops->load(table, row, &sample, NULL) != FL_OK;
    for (size_t i = 0; i < sample.count; i++) {
        if (lacks_revision(&sample.fields[i].extent)) {
            fl_store_forget(sample.fields[i].extent.uri);
            has_any = true;
        }
    }
    return has_any;
}

void fl_table_revalidate(const fl_table *table) {
    if (!fl_store_refresh() || !table->ops->load || !table->rows)
        return;
    fl_arena arena = {0};
    if (revalidate_row(table, 0, &arena) && !fl_store_forget_few())
        for (int64_t row = 1; row < table->rows; row++)
            revalidate_row(table, row, &arena);
    fl_arena_free(&arena);
}
