#include "sources/manifest/rows.h"

#include "base/hash.h"

#include <string.h>

static const char *field_name(const fl_manifest_table *table, size_t index) {
    return table->base.schema
        .fields[index + 1 + (table->masks.count > 0) + (table->multi_hot.rows > 0)]
        .name;
}

static fl_status append_frame_fields(const fl_manifest_table *table, int64_t row, fl_sample *sample,
                                     fl_error *err) {
    fl_sample whole = {.arena = sample->arena};
    FL_TRY(table->frame->ops->load(table->frame, row, &whole, err));
    for (size_t i = 0; i < table->frame_field_count; i++)
        FL_TRY(fl_sample_append(sample, field_name(table, table->field_count + i),
                                whole.fields[table->frame_fields[i]].value, err));
    return FL_OK;
}

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const fl_manifest_table *table = (const fl_manifest_table *)base;
    fl_slice parts[] = {{table->root, table->root_length},
                        fl_strings_get(&table->paths, (size_t)row)};
    size_t skipped = fl_is_absolute(parts[1].data);
    FL_TRY(fl_inherited_apply(&table->inherited, &parts[1], sample->arena, err));
    FL_TRY(fl_sample_append_image(sample, parts + skipped, FL_COUNT(parts) - skipped, err));
    if (table->masks.count) {
        parts[1] = fl_strings_get(&table->masks, (size_t)row);
        skipped = fl_is_absolute(parts[1].data);
        FL_TRY(fl_inherited_apply(&table->inherited, &parts[1], sample->arena, err));
        FL_TRY(
            fl_sample_append_file(sample, "mask", parts + skipped, FL_COUNT(parts) - skipped, err));
    }
    if (table->multi_hot.rows) {
        fl_value label = fl_multi_hot_get(&table->multi_hot, (size_t)row, sample->arena);
        FL_TRY(label.data ? fl_sample_append(sample, "label", label, err) : fl_fail_memory(err));
    }
    for (size_t i = 0; i < table->field_count; i++)
        FL_TRY(fl_sample_append(sample, field_name(table, i),
                                fl_csv_column_get(&table->fields[i], (size_t)row), err));
    return table->frame_field_count ? append_frame_fields(table, row, sample, err) : FL_OK;
}

static void close_table(fl_table *base) {
    fl_manifest_table *table = (fl_manifest_table *)base;
    fl_free(table->file);
    fl_free(table->root);
    fl_strings_free(&table->paths);
    fl_strings_free(&table->masks);
    fl_inherited_free(&table->inherited);
    fl_classes_free(&table->classes);
    for (size_t i = 0; i < table->field_count; i++)
        fl_csv_column_free(&table->fields[i]);
    fl_free(table->fields);
    fl_multi_hot_free(&table->multi_hot);
    fl_table_release(table->frame);
    fl_free(table->frame_fields);
}

static const fl_table_ops manifest_ops = {
    .name = "manifest", .load = load_row, .close = close_table};

fl_manifest_table *fl_manifest_table_create(void) {
    return fl_table_create(&manifest_ops, sizeof(fl_manifest_table));
}

/* The folder that absolute paths share is where the data lies, not what it is, so it is left out.
 * So are the password and the signature of a URL. */
static uint64_t hash_paths(const fl_strings *paths) {
    const char *first = paths->bytes;
    size_t shared = fl_is_absolute(first) ? strlen(first) - fl_uri_split(first).query.size : 0;
    for (size_t i = 1; i < paths->count && shared; i++) {
        const char *path = fl_strings_get(paths, i).data;
        while (strncmp(path, first, shared) != 0)
            shared--;
    }
    while (shared && first[shared - 1] != '/')
        shared--;
    uint64_t hash = 0;
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = fl_strings_get(paths, i).data;
        fl_uri uri = fl_uri_split(path);
        const char *end = uri.path.data + uri.path.size;
        const char *start = FL_MIN(FL_MAX(path + shared, uri.host.data), end);
        hash = fl_uri_hash_query(fl_hash_bytes(hash, start, (size_t)(end - start)), &uri);
    }
    return hash;
}

fl_status fl_manifest_table_finish(fl_manifest_table *table, fl_error *err) {
    fl_table *base = &table->base;
    size_t rows = table->paths.count;
    fl_strings_shrink(&table->paths);
    fl_strings_shrink(&table->masks);
    base->rows = (int64_t)rows;
    base->location = table->file;
    base->index_bytes =
        fl_strings_memory_bytes(&table->paths) + fl_strings_memory_bytes(&table->masks);
    uint64_t sum = 0; /* a sum, so that the order of the columns does not matter */
    for (size_t i = 0; i < table->field_count; i++) {
        base->index_bytes += fl_csv_column_memory_bytes(&table->fields[i], rows);
        sum += fl_csv_column_hash(&table->fields[i], rows, field_name(table, i));
    }
    if (table->masks.count)
        sum += fl_hash_text(hash_paths(&table->masks), "mask");
    if (table->multi_hot.rows) {
        base->index_bytes += fl_multi_hot_memory_bytes(&table->multi_hot);
        sum += fl_multi_hot_hash(&table->multi_hot);
    }
    if (table->frame_field_count)
        sum += table->frame->fingerprint;
    base->fingerprint = fl_hash_add(hash_paths(&table->paths), sum);
    return fl_classes_publish(&table->classes, base, err);
}
