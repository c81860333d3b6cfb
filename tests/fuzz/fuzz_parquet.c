/* The input is a Parquet file. Every value that is located must lie within it, and decode. */
#include "sources/columnar/locate.h"

#include <stdlib.h>

enum {
    MOST_ROWS = 4096
};

static void check_chunk(fl_page_input *input, const fl_column_chunk *chunk, int level,
                        size_t rows) {
    static fl_location locations[MOST_ROWS];
    fl_bytes file = {input->fetched->value.data, input->fetched->value.size_bytes};
    fl_error err;
    fl_check_page_sizes(input, chunk, &err);
    if (fl_locate_values(input, chunk, level, rows, locations, &err) != FL_OK)
        return;
    for (const fl_location *at = locations; at < locations + FL_MIN(rows, 64); at++) {
        fl_value value;
        fl_arena arena = {0};
        if (at->offset > file.size || at->stored_bytes > file.size - at->offset ||
            fl_located_value(at, (fl_bytes){file.data + at->offset, at->stored_bytes}, &arena,
                             &value, &err) != FL_OK ||
            value.size_bytes != at->size_bytes)
            abort();
        fl_arena_free(&arena);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    /* fl_footer_read() makes these checks. */
    size_t footer_bytes = size_bytes < 12 ? 0 : data[size_bytes - 8] | data[size_bytes - 7] << 8;
    if (!footer_bytes || footer_bytes > size_bytes - 12)
        return 0;
    fl_bytes end = {data + size_bytes - 8 - footer_bytes, footer_bytes + 8};
    fl_field file = {.value = fl_bytes_value(FL_KIND_BYTES, data, size_bytes)};
    fl_page_input input = {"", {size_bytes, 1}, .fetched = &file, .fetched_count = 1};
    fl_arena arena = {0};
    fl_footer footer;
    fl_error err;
    bool is_valid = fl_footer_parse(end, size_bytes, &arena, &footer, &err) == FL_OK;
    for (size_t i = 0; is_valid && i < footer.column_count * footer.group_count; i++) {
        const fl_parquet_column *column = &footer.columns[i % footer.column_count];
        size_t group = i / footer.column_count, rows = (size_t)footer.group_rows[group];
        if (column->file_leaf < 0 || !rows || rows > MOST_ROWS)
            continue;
        const fl_column_chunk *chunk = fl_footer_chunk(&footer, group, (size_t)column->file_leaf);
        if (!chunk->is_elsewhere)
            check_chunk(&input, chunk, column->file_level, rows);
    }
    fl_arena_free(&input.arena);
    fl_arena_free(&arena);
    return 0;
}
