#include "source/table.h"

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
