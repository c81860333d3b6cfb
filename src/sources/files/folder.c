/* root/<class>/.../<image, recording or video> */
#include "base/handle.h"
#include "io/store.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/files/class_checks.h"
#include "sources/files/listing.h"
#include "sources/files/names.h"
#include "sources/files/splits.h"

typedef struct folder_table {
    fl_table base;
    const fl_file_kind *kind;
    const fl_folder_options *options; /* while it opens */
    char *root, *shown_root;
    size_t root_length;
    fl_listing listing;
    fl_classes classes;
    int64_t *labels; /* one a folder */
} folder_table;

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const folder_table *table = (const folder_table *)base;
    size_t folder = fl_listing_folder_of(&table->listing, (size_t)row);
    const fl_slice parts[] = {{table->root, table->root_length},
                              fl_strings_get(&table->listing.paths, folder),
                              fl_strings_get(&table->listing.names, (size_t)row)};
    FL_TRY(fl_sample_append_file(sample, table->kind->field, parts, FL_COUNT(parts), err));
    FL_TRY(fl_sample_set_file(sample, sample->fields[0].extent.uri, err));
    if (table->listing.revisions)
        sample->fields[0].extent.revision = table->listing.revisions[row];
    return fl_sample_append(sample, "label",
                            fl_array_value(FL_INT64, 0, NULL, &table->labels[folder]), err);
}

static void close_table(fl_table *base) {
    folder_table *table = (folder_table *)base;
    fl_free(table->root);
    fl_free(table->shown_root);
    fl_listing_free(&table->listing);
    fl_classes_free(&table->classes);
    fl_free(table->labels);
}

typedef struct folder_type {
    const fl_file_kind *kind;
    fl_table_ops ops;
} folder_type;

static const folder_type images = {&fl_image_files,
                                   {"image_folder", load_row, .close = close_table}},
                         recordings = {&fl_audio_files,
                                       {"audio_folder", load_row, .close = close_table}},
                         videos = {&fl_video_files,
                                   {"video_folder", load_row, .close = close_table}};

static fl_status take_listed_classes(const fl_listing *listing, fl_classes *classes,
                                     fl_error *err) {
    for (size_t i = 0; i < listing->paths.count; i++)
        if (listing->folders[i].role == FL_FOLDER_CLASS &&
            fl_string_set_add(&classes->set, fl_strings_get(&listing->paths, i)) < 0)
            return fl_fail_memory(err);
    return FL_OK;
}

/* The classes that a walk would find, from the root's entries alone. */
static fl_status read_class_folders(const char *root, fl_classes *classes, fl_error *err) {
    fl_directory directory;
    FL_TRY(fl_directory_open(&directory, root, err));
    fl_strings names = {0};
    fl_entry entry;
    fl_status status;
    while ((status = fl_directory_next(&directory, &entry, err)) == FL_OK) {
        bool is_class = entry.type == FL_ENTRY_FOLDER
                            ? !entry.is_self
                            : entry.type == FL_ENTRY_DANGLING && fl_may_name_folder(entry.name);
        if (is_class && !fl_is_junk_name(entry.name) && !fl_strings_add(&names, entry.name)) {
            status = fl_fail_memory(err);
            break;
        }
    }
    fl_directory_close(&directory);
    if (status == FL_END)
        status = fl_classes_take_sorted(classes, &names, err);
    fl_strings_free(&names);
    return status;
}

static fl_status read_training_classes(void *user, const char *root, fl_classes *classes,
                                       fl_error *err) {
    if (!fl_is_remote(root))
        return read_class_folders(root, classes, err);
    const folder_table *table = user;
    const fl_folder_options *options = table->options;
    fl_progress progress = {options->progress, options->progress_user, 0};
    fl_listing listing;
    fl_status status =
        fl_listing_open_remote(table->kind, root, options->refresh, &progress, &listing, err);
    if (status == FL_OK)
        status = take_listed_classes(&listing, classes, err);
    fl_listing_free(&listing);
    return status;
}

static fl_status check_classes(folder_table *table, fl_error *err) {
    FL_TRY(fl_refuse_similar_names(&table->classes.set.strings, &(size_t){0}, err));
    return fl_follow_training_set(table->root, read_training_classes, table, &table->classes, err);
}

/* Also makes the fingerprint, to which folders without images add nothing. */
static fl_status label_folders(folder_table *table, fl_error *err) {
    const fl_listing *listing = &table->listing;
    table->labels = fl_alloc(listing->paths.count, sizeof *table->labels);
    if (!table->labels)
        return fl_fail_memory(err);
    uint64_t hash = listing->summary.hash, end_file = 0;
    int64_t label = -1;
    for (size_t i = 0; i < listing->paths.count; i++) {
        if (listing->folders[i].role == FL_FOLDER_CLASS) {
            fl_slice name = fl_strings_get(&listing->paths, i);
            label = fl_string_set_find(&table->classes.set, name);
            if (label < 0)
                return fl_fail(err, FL_ERR_ARGUMENT,
                               "%s: the folder '%.*s' is not among the given classes; add it to "
                               "them, or move it out",
                               table->root, FL_SHOWN(name));
        }
        table->labels[i] = label;
        if (listing->folders[i].end_file > end_file)
            hash = fl_hash_add(hash, (uint64_t)label);
        end_file = listing->folders[i].end_file;
    }
    table->base.fingerprint = hash;
    return FL_OK;
}

static fl_status fail_no_images(const folder_table *table, fl_error *err) {
    const fl_listing *listing = &table->listing;
    const char *note = listing->summary.note;
    bool has_classes = false;
    for (size_t i = 0; i < listing->paths.count; i++)
        has_classes |= listing->folders[i].role == FL_FOLDER_CLASS;
    const fl_file_kind *kind = table->kind;
    return fl_fail(
        err, FL_ERR_ARGUMENT,
        "%s has no %s%sclass folders%s%s. Put the %s in one folder a class, as in %s, or "
        "list them in a manifest, which takes any names and needs no labels. Or take them "
        "without labels, with files()",
        table->root, has_classes ? kind->plural : "", has_classes ? " in its " : "",
        note[0] ? "; it has " : "", note, kind->plural, kind->examples);
}

static fl_status fill_table(folder_table *table, const char *root, fl_error *err) {
    const fl_folder_options *options = table->options;
    if (!root || !root[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "%s needs the path of a folder",
                       table->base.ops->name);
    FL_TRY(fl_classes_take(&table->classes, options->classes, options->class_count, err));
    FL_TRY(fl_absolute_path(root, &table->root, err));
    table->root_length = fl_slice_of(table->root).size;

    fl_listing *listing = &table->listing;
    fl_progress progress = {options->progress, options->progress_user, 0};
    FL_TRY(fl_is_remote(root) ? fl_listing_open_remote(table->kind, table->root, options->refresh,
                                                       &progress, listing, err)
                              : fl_listing_open(table->kind, table->root, &progress, listing, err));
    if (!listing->names.count)
        return fail_no_images(table, err);
    if (!options->classes)
        FL_TRY(take_listed_classes(listing, &table->classes, err));
    if (!options->classes && options->class_count != FL_OWN_CLASSES)
        FL_TRY(fl_error_in(table->root, check_classes(table, err), err));
    FL_TRY(label_folders(table, err));

    fl_table *base = &table->base;
    base->rows = (int64_t)listing->names.count;
    if (!(table->shown_root = fl_strdup(table->root)))
        return fl_fail_memory(err);
    fl_drop_handles(table->shown_root);
    base->location = table->shown_root;
    base->index_bytes =
        fl_listing_memory_bytes(listing) + listing->paths.count * sizeof *table->labels;
    FL_TRY(fl_classes_publish(&table->classes, base, err));
    FL_TRY(fl_schema_add(&base->schema, table->kind->field, fl_bytes_value(FL_KIND_BYTES, NULL, 0),
                         err));
    FL_TRY(fl_schema_add(&base->schema, "label", fl_array_value(FL_INT64, 0, NULL, NULL), err));
    if (listing->summary.note[0])
        fl_notice("%s: no samples come from %s", table->root, listing->summary.note);
    return FL_OK;
}

static fl_status open_folder(const folder_type *type, const char *root,
                             const fl_folder_options *options, fl_table **out, fl_error *err) {
    folder_table *table = fl_table_create(&type->ops, sizeof *table);
    if (table) {
        table->kind = type->kind;
        table->options = options;
    }
    return fl_table_conclude(table ? fill_table(table, root, err) : fl_fail_memory(err), table,
                             out);
}

fl_status fl_table_image_folder(const char *root, const fl_folder_options *options, fl_table **out,
                                fl_error *err) {
    return open_folder(&images, root, options, out, err);
}

typedef struct folder_params {
    const folder_type *type;
    const char *root;
    fl_folder_options options;
} folder_params;

static fl_status open_by_name(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    folder_params *params = given;
    return open_folder(params->type, params->root, &params->options, out, err);
}

static const fl_param parameters[] = {
    {"root", fl_param_text, FL_AT(folder_params, root), .is_required = true},
    {"classes", fl_param_classes, FL_LIST_AT(folder_params, options.classes, options.class_count)},
    {"refresh", fl_param_flag, FL_AT(folder_params, options.refresh)},
    {0}};

#define FOLDER_SOURCE(id, of)                                                                      \
    static const fl_source_type id = {                                                             \
        .name = #id,                                                                               \
        .parameters = parameters,                                                                  \
        FL_DEFAULTS(folder_params, .type = &(of), .options = FL_FOLDER_OPTIONS_INIT),              \
        .progress_offset = offsetof(folder_params, options.progress),                              \
        .open = open_by_name};                                                                     \
    FL_REGISTER_SOURCE(id)

FOLDER_SOURCE(image_folder, images);
FOLDER_SOURCE(audio_folder, recordings);
FOLDER_SOURCE(video_folder, videos);
