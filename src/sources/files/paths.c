/* Image files that the caller has listed itself, each with a label. */
#include "base/hash.h"
#include "sources/files/images.h"

#include <string.h>

typedef struct paths_table {
    fl_table base;
    fl_strings paths;
    int64_t *labels;
} paths_table;

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const paths_table *table = (const paths_table *)base;
    fl_slice path = fl_strings_get(&table->paths, (size_t)row);
    FL_TRY(fl_sample_append_image(sample, &path, 1, err));
    return fl_sample_append(sample, "label", fl_array_value(FL_INT64, 0, NULL, &table->labels[row]),
                            err);
}

static void close_table(fl_table *base) {
    paths_table *table = (paths_table *)base;
    fl_strings_free(&table->paths);
    fl_free(table->labels);
}

static const fl_table_ops paths_ops = {.name = "files", .load = load_row, .close = close_table};

static fl_status fill_table(paths_table *table, fl_bytes paths, const int64_t *labels, size_t count,
                            fl_error *err) {
    for (size_t at = 0; at < paths.size;) {
        const char *start = (const char *)paths.data + at;
        fl_slice path = {start, strnlen(start, paths.size - at)};
        if (!fl_strings_add(&table->paths, path))
            return fl_fail_memory(err);
        at += path.size + 1;
    }
    if (table->paths.count != count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "there are %zu paths for %zu labels; does a path hold a zero byte?",
                       table->paths.count, count);
    fl_strings_shrink(&table->paths);
    table->labels = fl_clone(labels, count, sizeof *labels);
    if (!table->labels)
        return fl_fail_memory(err);

    fl_table *base = &table->base;
    base->rows = (int64_t)count;
    base->index_bytes = fl_strings_memory_bytes(&table->paths) + count * sizeof *labels;
    base->fingerprint = fl_hash_bytes(0, table->labels, count * sizeof *labels);
    FL_TRY(fl_schema_add(&base->schema, "image", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err));
    return fl_schema_add(&base->schema, "label", fl_array_value(FL_INT64, 0, NULL, NULL), err);
}

typedef struct paths_params {
    fl_bytes paths; /* each ends with a zero byte */
    const int64_t *labels;
    size_t count;
} paths_params;

static fl_status open_paths(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    paths_params *params = given;
    paths_table *table = fl_table_create(&paths_ops, sizeof *table);
    fl_status status = table ? fill_table(table, params->paths, params->labels, params->count, err)
                             : fl_fail_memory(err);
    return fl_table_conclude(status, table, out);
}

static const fl_source_type paths_source = {
    .name = "_paths",
    .parameters = FL_PARAMS({"paths", fl_param_vector,
                             FL_LIST_AT(paths_params, paths.data, paths.size), .dtype = FL_UINT8},
                            {"labels", fl_param_vector, FL_LIST_AT(paths_params, labels, count),
                             .dtype = FL_INT64, .is_required = true}),
    .params_bytes = sizeof(paths_params),
    .open = open_paths,
};
FL_REGISTER_SOURCE(paths_source);
