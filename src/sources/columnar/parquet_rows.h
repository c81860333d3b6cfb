#ifndef FL_SOURCES_COLUMNAR_PARQUET_ROWS_H
#define FL_SOURCES_COLUMNAR_PARQUET_ROWS_H

#include "sources/table.h"

/* The `preload`, the `load` and the `unpack` of a table of Parquet files. */
void fl_parquet_preload(const fl_table *table, const int64_t *rows, size_t count,
                        const bool *unused_fields);
fl_status fl_parquet_load(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err);
fl_status fl_parquet_unpack(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err);

#endif
