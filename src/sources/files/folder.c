/* root/<class>/.../<image> */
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
    FL_TRY(fl_sample_append_image(sample, parts, FL_COUNT(parts), err));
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

static const fl_table_ops folder_ops = {
    .name = "image_folder", .load = load_row, .close = close_table};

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
    const fl_folder_options *options = user;
    fl_progress progress = {options->progress, options->progress_user, 0};
    fl_listing listing;
    fl_status status = fl_listing_open_remote(root, options->refresh, &progress, &listing, err);
    if (status == FL_OK)
        status = take_listed_classes(&listing, classes, err);
    fl_listing_free(&listing);
    return status;
}

static fl_status check_classes(folder_table *table, const fl_folder_options *options,
                               fl_error *err) {
    FL_TRY(fl_refuse_similar_names(&table->classes.set.strings, &(size_t){0}, err));
    return fl_follow_training_set(table->root, read_training_classes, (void *)options,
                                  &table->classes, err);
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
    return fl_fail(
        err, FL_ERR_ARGUMENT,
        "%s has %s%s%s. Put the images in one folder a class, as in cat/1.jpg and "
        "dog/2.png, or list them in a manifest, which takes any names and needs no labels",
        table->root, has_classes ? "no images in its class folders" : "no class folders",
        note[0] ? "; it has " : "", note);
}

static fl_status fill_table(folder_table *table, const char *root, const fl_folder_options *options,
                            fl_error *err) {
    if (!root || !root[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "image_folder needs the path of a folder");
    FL_TRY(fl_classes_take(&table->classes, options->classes, options->class_count, err));
    FL_TRY(fl_absolute_path(root, &table->root, err));
    table->root_length = fl_slice_of(table->root).size;

    fl_listing *listing = &table->listing;
    fl_progress progress = {options->progress, options->progress_user, 0};
    FL_TRY(fl_is_remote(root)
               ? fl_listing_open_remote(table->root, options->refresh, &progress, listing, err)
               : fl_listing_open(table->root, &progress, listing, err));
    if (!listing->names.count)
        return fail_no_images(table, err);
    if (!options->classes)
        FL_TRY(take_listed_classes(listing, &table->classes, err));
    if (!options->classes && options->class_count != FL_OWN_CLASSES)
        FL_TRY(fl_error_in(table->root, check_classes(table, options, err), err));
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
    FL_TRY(fl_schema_add(&base->schema, "image", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err));
    FL_TRY(fl_schema_add(&base->schema, "label", fl_array_value(FL_INT64, 0, NULL, NULL), err));
    if (listing->summary.note[0])
        fl_notice("%s: no samples come from %s", table->root, listing->summary.note);
    return FL_OK;
}

fl_status fl_table_image_folder(const char *root, const fl_folder_options *options, fl_table **out,
                                fl_error *err) {
    folder_table *table = fl_table_create(&folder_ops, sizeof *table);
    fl_status status = table ? fill_table(table, root, options, err) : fl_fail_memory(err);
    return fl_table_conclude(status, table, out);
}

typedef struct image_folder_params {
    const char *root;
    fl_folder_options options;
} image_folder_params;

static fl_status open_image_folder(void *given, fl_opening *opening, fl_table **out,
                                   fl_error *err) {
    (void)opening;
    image_folder_params *params = given;
    return fl_table_image_folder(params->root, &params->options, out, err);
}

static const fl_source_type image_folder_source = {
    .name = "image_folder",
    .parameters =
        FL_PARAMS({"root", fl_param_text, FL_AT(image_folder_params, root), .is_required = true},
                  {"classes", fl_param_classes,
                   FL_LIST_AT(image_folder_params, options.classes, options.class_count)},
                  {"refresh", fl_param_flag, FL_AT(image_folder_params, options.refresh)}),
    FL_DEFAULTS(image_folder_params, .options = FL_FOLDER_OPTIONS_INIT),
    .progress_offset = offsetof(image_folder_params, options.progress),
    .open = open_image_folder,
};
FL_REGISTER_SOURCE(image_folder_source);
