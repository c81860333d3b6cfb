/* The input is a byte that chooses a type, and an entry of the cache that holds a column's rows. */
#include "sources/columnar/rows.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    uint32_t count = 0;
    if (size_bytes < 1 + 2 * sizeof count)
        return 0;
    memcpy(&count, data + 1 + sizeof count, sizeof count);
    const fl_value text = fl_bytes_value(FL_KIND_TEXT, NULL, 0);
    const fl_value ragged = fl_array_value(FL_INT32, 2, (const int64_t[]){FL_FREE_DIM, 2}, NULL);
    const fl_member members[] = {{"a", text}, {"b", ragged}};
    const fl_member item = {NULL, fl_nested_value(FL_KIND_STRUCT, members, 2)};
    const fl_value types[] = {text, ragged, fl_array_value(FL_INT64, 0, NULL, NULL),
                              fl_nested_value(FL_KIND_LIST, &item, 1)};
    fl_cache_entry entry = {.content = {data + 1, size_bytes - 1}};
    fl_rows *rows;
    fl_error err;
    if (fl_rows_open(FL_NO_INDEX_KEY, &entry, count, &rows, &err) != FL_OK)
        return 0;
    for (uint32_t row = 0; row < count; row++) {
        fl_arena arena = {0};
        fl_value value;
        if (fl_rows_get(rows, row, &types[data[0] % 4], &arena, &value, &err) == FL_OK &&
            !fl_value_copy(&value, &arena))
            abort();
        fl_arena_free(&arena);
    }
    fl_rows_free(rows);
    return 0;
}
