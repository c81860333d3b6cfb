/* The input is a byte of options and a manifest. It must give rows that agree with their schema, or
 * an error that names the file. */
#include "io/store.h"
#include "sources/files/images.h"
#include "sources/unicode.h"
#include "support/cache_sandbox.h"
#include "support/tables.h"

#include <stdlib.h>
#include <string.h>

static void check_row(const fl_table *table, int64_t row, fl_sample *sample) {
    if (table->ops->load(table, row, sample, NULL) != FL_OK ||
        (sample->key[0] != '/' && !fl_is_remote(sample->key)) ||
        sample->count != table->schema.count)
        abort();
    for (size_t i = 1; i < sample->count; i++) {
        const fl_value *value = &sample->fields[i].value;
        if (!fl_value_same_type(value, &table->schema.fields[i].type) ||
            (value->kind == FL_KIND_TEXT &&
             !fl_is_utf8((fl_slice){value->data, value->size_bytes})))
            abort();
    }
    const fl_value *label = table->class_count ? &sample->fields[1].value : NULL;
    if (label && (label->ndim ? (size_t)label->shape[0] != table->class_count
                              : *(const uint64_t *)label->data >= table->class_count))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    static bool has_sandbox;
    if (!has_sandbox && (sandbox_enter(NULL) != 0 || atexit(sandbox_wipe) != 0))
        abort();
    has_sandbox = true;
    if (!size_bytes)
        return 0;

    static const char *const classes[] = {"cat", "dog", "1", "0"}, *const columns[] = {"w",
                                                                                       "label"};
    fl_manifest_options options = FL_MANIFEST_OPTIONS_INIT;
    if (data[0] % 4 == 1) {
        options.label_column = NULL;
    } else if (data[0] % 4) {
        options.classes = classes + data[0] % 2 * 2;
        options.class_count = 2;
    }
    if (data[0] & 4)
        options.path_column = "{label.stem}/{path:03d}.jpg";
    if (options.label_column && data[0] & 8) {
        options.label_delimiter = data[0] & 16 ? " " : "|";
    } else if (!options.classes && data[0] & 16) {
        options.label_columns = columns;
        options.label_column_count = 2;
    }
    if (data[0] & 32)
        options.decimal_mark = data[0] & 64 ? ',' : '.';
    if (data[0] & 128)
        options.encoding = "cp1252";
    fl_table *table;
    fl_error err;
    if (fl_table_manifest(data_write("m.csv", data + 1, size_bytes - 1), &options, &table, &err) !=
        FL_OK) {
        if (table || !strstr(err.message, "m.csv"))
            abort();
        return 0;
    }
    for (int64_t row = 0; row < table->rows; row++) {
        fl_sample *sample = fl_sample_create();
        check_row(table, row, sample);
        fl_sample_release(sample);
    }
    fl_table_release(table);
    return 0;
}
