#include "sources/table.h"

#include "io/store.h"

enum {
    /* To ask about so many objects again is cheaper than to go through a large table. */
    FEW_REVISIONS = 256
};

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

fl_status fl_table_conclude(fl_status status, void *table, fl_table **out) {
    *out = status == FL_OK ? table : NULL;
    if (status != FL_OK)
        fl_table_release(table);
    return status;
}

/* False if the rows after it need no visit: it names no such object, or all has been forgotten. */
static bool revalidate_row(const fl_table *table, int64_t row, fl_arena *arena) {
    fl_arena_reset(arena);
    fl_sample sample = {.arena = arena};
    bool is_forgotten = table->ops->load(table, row, &sample, NULL) == FL_OK, has_any = false;
    for (size_t i = 0; is_forgotten && i < sample.count; i++) {
        const fl_extent *extent = &sample.fields[i].extent;
        if (extent->uri && extent->size_bytes == FL_WHOLE_OBJECT && !extent->revision.tag) {
            has_any = true;
            is_forgotten = fl_store_forget(extent->uri);
        }
    }
    if (!is_forgotten)
        return !fl_store_forget_all(SIZE_MAX);
    return row || (has_any && !fl_store_forget_all(FEW_REVISIONS));
}

void fl_table_revalidate(const fl_table *table) {
    if (!fl_store_refresh() || !table->ops->load)
        return;
    fl_arena arena = {0};
    for (int64_t row = 0; row < table->rows && revalidate_row(table, row, &arena); row++)
        continue;
    fl_arena_free(&arena);
}
