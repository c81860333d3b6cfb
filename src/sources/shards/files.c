/* Whole files as samples, found as shards are. */
#include "base/hash.h"
#include "io/providers/uri.h"
#include "sources/files/images.h"
#include "sources/files/names.h"
#include "sources/shards/patterns.h"
#include "sources/slices.h"

#include <errno.h>

typedef struct files_table {
    fl_table base;
    fl_strings uris;
    fl_revision *revisions; /* of objects that were listed; NULL if all are local */
    char *folder;           /* that they share */
} files_table;

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const files_table *table = (const files_table *)base;
    fl_slice uri = fl_strings_get(&table->uris, (size_t)row);
    fl_extent extent = {.uri = uri.data, .size_bytes = FL_WHOLE_OBJECT};
    if (table->revisions)
        extent.revision = table->revisions[row];
    FL_TRY(fl_sample_set_file(sample, uri.data, err));
    FL_TRY(fl_sample_put_path(sample, "path", uri.data, err));
    return fl_sample_append_extent(sample, "data", extent, err);
}

static void close_table(fl_table *base) {
    files_table *table = (files_table *)base;
    fl_strings_free(&table->uris);
    fl_free(table->revisions);
    fl_free(table->folder);
}

static const fl_table_ops files_ops = {.name = "files", .load = load_row, .close = close_table};

typedef struct files_params {
    const char **patterns, **extensions;
    size_t count, extension_count;
} files_params;

static bool is_wanted(const files_params *params, fl_slice path) {
    for (size_t i = 0; i < params->extension_count; i++) {
        const char *extension = params->extensions[i];
        if (extension[0] == '.' ? fl_take_suffix(&path, (const char *const[]){extension, NULL})
                                : fl_is_name_of(fl_file_kind_named(extension), path))
            return true;
    }
    return !params->extension_count;
}

static fl_status find_files(const files_params *params, fl_shard_list *list, fl_error *err) {
    for (size_t i = 0; i < params->extension_count; i++)
        if (params->extensions[i][0] != '.' && !fl_file_kind_named(params->extensions[i]))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "files: extensions takes \"images\", \"audio\", \"videos\", or such as "
                           "\".wav\", not '%s'",
                           params->extensions[i]);
    FL_TRY(fl_find_all_files(params->patterns, params->count, list, err));
    size_t found = list->count;
    const char *example = list->shards[0].name;
    list->count = 0;
    for (size_t i = 0; i < found; i++)
        if (is_wanted(params, fl_shard_path(&list->shards[i])))
            list->shards[list->count++] = list->shards[i];
    if (!list->count)
        return fl_fail_os(err, ENOENT, "none of the %zu files, such as %s, has those extensions",
                          found, example);
    return FL_OK;
}

static fl_status fill_table(files_table *table, const fl_shard_list *list, fl_error *err) {
    fl_table *base = &table->base;
    size_t shared = fl_common_folder_length(list);
    base->location = table->folder = fl_strdup(list->shards[0].name);
    if (list->has_remote)
        table->revisions = fl_alloc_zeroed(list->count, sizeof *table->revisions);
    if (!table->folder || (list->has_remote && !table->revisions))
        return fl_fail_memory(err);
    table->folder[shared > 1 ? shared - 1 : shared] = '\0';
    for (size_t i = 0; i < list->count; i++) {
        const fl_shard *file = &list->shards[i];
        if (!fl_strings_add(&table->uris, fl_slice_of(file->uri)))
            return fl_fail_memory(err);
        fl_uri uri = fl_uri_split(file->uri);
        if (table->revisions && uri.scheme.size)
            table->revisions[i] = file->revision;
        fl_slice name = fl_slice_after(fl_shard_path(file), shared);
        base->fingerprint =
            fl_uri_hash_query(fl_hash_bytes(base->fingerprint, name.data, name.size), &uri);
    }
    fl_strings_shrink(&table->uris);
    base->rows = (int64_t)list->count;
    base->index_bytes = fl_strings_memory_bytes(&table->uris) +
                        (table->revisions ? list->count * sizeof *table->revisions : 0);
    FL_TRY(fl_schema_add(&base->schema, "path", fl_bytes_value(FL_KIND_TEXT, NULL, 0), err));
    return fl_schema_add(&base->schema, "data", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err);
}

static fl_status open_files(void *params, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    fl_shard_list list = {0};
    files_table *table = fl_table_create(&files_ops, sizeof *table);
    fl_status status = table ? find_files(params, &list, err) : fl_fail_memory(err);
    if (status == FL_OK)
        status = fill_table(table, &list, err);
    fl_shard_list_free(&list);
    return fl_table_conclude(status, table, out);
}

static const fl_source_type files_source = {
    .name = "files",
    .parameters = FL_PARAMS(
        {"paths", fl_param_texts, FL_LIST_AT(files_params, patterns, count)},
        {"extensions", fl_param_texts, FL_LIST_AT(files_params, extensions, extension_count)}),
    .params_bytes = sizeof(files_params),
    .open = open_files,
};
FL_REGISTER_SOURCE(files_source);
