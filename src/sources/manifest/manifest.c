/* A table of paths, labels and other columns. layout.c finds the cells, and columns.c their types.
 */
#include "base/hash.h"
#include "io/providers/inherited.h"
#include "io/providers/uri.h"
#include "io/store.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/files/names.h"
#include "sources/files/splits.h"
#include "sources/manifest/columns.h"
#include "sources/manifest/layout.h"
#include "sources/progress.h"
#include "sources/unicode.h"

#include <stdio.h>
#include <string.h>

typedef struct manifest_table {
    fl_table base;
    char *file; /* as messages show it */
    char *root;
    size_t root_length;
    fl_strings paths;
    fl_strings masks; /* one a row, or none */
    fl_inherited inherited;
    fl_classes classes;
    fl_csv_column *fields; /* those of the schema that follow "image" and "mask" */
    size_t field_count;
} manifest_table;

static const char *field_name(const manifest_table *table, size_t index) {
    return table->base.schema.fields[index + (table->masks.count ? 2 : 1)].name;
}

static bool is_absolute(const char *path) {
    return path[0] == '/' || fl_is_remote(path);
}

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const manifest_table *table = (const manifest_table *)base;
    fl_slice parts[] = {{table->root, table->root_length},
                        fl_strings_get(&table->paths, (size_t)row)};
    size_t skipped = is_absolute(parts[1].data);
    FL_TRY(fl_inherited_apply(&table->inherited, &parts[1], sample->arena, err));
    FL_TRY(fl_sample_append_image(sample, parts + skipped, FL_COUNT(parts) - skipped, err));
    if (table->masks.count) {
        parts[1] = fl_strings_get(&table->masks, (size_t)row);
        skipped = is_absolute(parts[1].data);
        FL_TRY(fl_inherited_apply(&table->inherited, &parts[1], sample->arena, err));
        FL_TRY(
            fl_sample_append_file(sample, "mask", parts + skipped, FL_COUNT(parts) - skipped, err));
    }
    for (size_t i = 0; i < table->field_count; i++)
        FL_TRY(fl_sample_append(sample, field_name(table, i),
                                fl_csv_column_get(&table->fields[i], (size_t)row), err));
    return FL_OK;
}

static void close_table(fl_table *base) {
    manifest_table *table = (manifest_table *)base;
    fl_free(table->file);
    fl_free(table->root);
    fl_strings_free(&table->paths);
    fl_strings_free(&table->masks);
    fl_inherited_free(&table->inherited);
    fl_classes_free(&table->classes);
    for (size_t i = 0; i < table->field_count; i++)
        fl_csv_column_free(&table->fields[i]);
    fl_free(table->fields);
}

static const fl_table_ops manifest_ops = {
    .name = "manifest", .load = load_row, .close = close_table};

/* What is needed only while the file is read. */
typedef struct manifest_reader {
    manifest_table *table;
    const fl_manifest_options *options;
    fl_csv csv;
    fl_layout layout;
    fl_labels labels;
    fl_csv_column *columns; /* one a header; they stay empty for the paths and the labels */
    bool has_seen_backslash, keeps_backslashes;
} manifest_reader;

/* ---- Rows ------------------------------------------------------------------------------------ */

static fl_status check_path(const manifest_reader *reader, const fl_strings *paths,
                            const char *path, fl_error *err) {
    const fl_csv *csv = &reader->csv;
    bool has_drive = fl_lower(path[0]) >= 'a' && fl_lower(path[0]) <= 'z' && path[1] == ':' &&
                     (path[2] == '\\' || path[2] == '/');
    if (has_drive || (path[0] == '\\' && path[1] == '\\'))
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "'%s' is a place on a Windows machine; write the paths relative to the "
                           "manifest or to root=",
                           path);
    if (csv->has_line_break && strchr(path, '\n'))
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "the path has a line break in it; is a quote left open?");
    fl_status status = strchr(path, ':') ? fl_store_check(path, err) : FL_OK;
    if (status != FL_OK) {
        fl_error_prefix(err, "%s, line %zu: ", csv->file, csv->line);
        return status;
    }
    if (paths->count && !strpbrk(path, "./\\") &&
        fl_is_image_name(fl_strings_get(paths, paths->count - 1)) &&
        !fl_path_exists(reader->table->root, path))
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "'%s' is not a file; if this row is a total or a remark, remove it",
                           path);
    /* Names on disk may be any bytes, so only a file that is absent shows a legacy encoding. */
    fl_slice text = fl_slice_of(path);
    return fl_is_utf8(text) || fl_path_exists(reader->table->root, path)
               ? FL_OK
               : fl_check_utf8(csv, csv->line, text, err);
}

/* Backslashes separate folders, unless the first path that has one exists as it is written. */
static void replace_backslashes(manifest_reader *reader, char *path) {
    char *backslash = fl_is_remote(path) ? NULL : strchr(path, '\\');
    if (backslash && !reader->has_seen_backslash) {
        reader->has_seen_backslash = true;
        reader->keeps_backslashes = fl_path_exists(reader->table->root, path);
    }
    for (; backslash && !reader->keeps_backslashes; backslash = strchr(backslash, '\\'))
        *backslash = '/';
}

static fl_status add_path(manifest_reader *reader, size_t column, fl_strings *paths,
                          fl_error *err) {
    const fl_csv *csv = &reader->csv;
    fl_slice cell = fl_csv_trim(csv->cells[column]);
    if (!cell.size)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "the path %sis empty; fill it in, or remove the row",
                           column == reader->layout.mask_column ? "of the mask " : "");
    if (cell.size > FL_MAX_PATH_BYTES)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_LIMIT,
                           "the path is longer than the limit of %d bytes", FL_MAX_PATH_BYTES);
    char buffer[FL_MAX_PATH_BYTES + 1], *path = buffer;
    memcpy(path, cell.data, cell.size);
    path[cell.size] = '\0';
    FL_TRY(check_path(reader, paths, path, err));
    FL_TRY(fl_inherited_note(&reader->table->inherited, path, err));
    replace_backslashes(reader, path);
    while (path[0] == '.' && path[1] == '/' && path[2] && !is_absolute(path + 2))
        path += 2;
    return fl_strings_add(paths, fl_slice_of(path)) ? FL_OK : fl_fail_memory(err);
}

static bool is_other_column(const fl_layout *layout, size_t column) {
    return column != layout->path_column && column != layout->label_column &&
           column != layout->mask_column;
}

static fl_status add_row(manifest_reader *reader, fl_error *err) {
    const fl_csv *csv = &reader->csv;
    const fl_layout *layout = &reader->layout;
    size_t row = reader->table->paths.count;
    FL_TRY(add_path(reader, layout->path_column, &reader->table->paths, err));
    if (layout->mask_column != FL_NO_COLUMN)
        FL_TRY(add_path(reader, layout->mask_column, &reader->table->masks, err));
    if (layout->label_column != FL_NO_COLUMN)
        FL_TRY(fl_labels_add(&reader->labels, csv, fl_csv_trim(csv->cells[layout->label_column]),
                             err));
    for (size_t i = 0; i < csv->filled_count; i++) {
        if (!is_other_column(layout, i) || !csv->cells[i].size)
            continue;
        FL_TRY(fl_check_utf8(csv, csv->line, csv->cells[i], err));
        /* Empty cells are added late, so that a spreadsheet's unused columns cost nothing. */
        fl_strings *texts = &reader->columns[i].texts;
        if (!fl_strings_pad(texts, row) || !fl_strings_add(texts, csv->cells[i]))
            return fl_fail_memory(err);
    }
    return FL_OK;
}

static fl_status read_rows(manifest_reader *reader, fl_progress *progress, fl_error *err) {
    const fl_strings *paths = &reader->table->paths;
    fl_status status;
    while ((status = fl_layout_next(&reader->layout, &reader->csv, err)) == FL_OK) {
        FL_TRY(add_row(reader, err));
        if (paths->count % 4096 == 0)
            FL_TRY(fl_progress_report(progress, (int64_t)paths->count, err));
    }
    if (status != FL_END)
        return status;
    if (!paths->count)
        return fl_fail(err, FL_ERR_CORRUPT, "%s has a header but no rows", reader->csv.file);
    return fl_progress_finish(progress, (int64_t)paths->count, err);
}

/* ---- Classes --------------------------------------------------------------------------------- */

static fl_status open_table(manifest_reader *reader, const char *file, fl_error *err) {
    FL_TRY(fl_csv_open(&reader->csv, file, reader->options->encoding, err));
    reader->csv.decimal_mark = reader->options->decimal_mark;
    return FL_OK;
}

static void close_reader(manifest_reader *reader) {
    for (size_t i = 0; reader->columns && i < reader->layout.header_width; i++)
        fl_csv_column_free(&reader->columns[i]);
    fl_free(reader->columns);
    fl_labels_free(&reader->labels);
    fl_strings_free(&reader->layout.headers);
    fl_csv_close(&reader->csv);
}

static fl_status read_labels(manifest_reader *reader, const char *file, fl_error *err) {
    const fl_manifest_options *options = reader->options;
    fl_csv *csv = &reader->csv;
    FL_TRY(open_table(reader, file, err));
    FL_TRY(fl_layout_find(&reader->layout, csv, reader->table->root, options, err));
    fl_progress progress = {options->progress, options->progress_user, 0};
    fl_status status;
    while ((status = fl_layout_next(&reader->layout, csv, err)) == FL_OK) {
        FL_TRY(fl_labels_add(&reader->labels, csv,
                             fl_csv_trim(csv->cells[reader->layout.label_column]), err));
        if (reader->labels.count % 4096 == 0)
            FL_TRY(fl_progress_report(&progress, (int64_t)reader->table->paths.count, err));
    }
    return status == FL_END ? FL_OK : status;
}

typedef struct training_search {
    const manifest_reader *split;
    bool has_numbers;    /* the split's labels all are */
    fl_error unreadable; /* why the first table that is there could not be read */
} training_search;

/* Data for training without labels has no classes to agree with. */
static bool has_paths_alone(const manifest_reader *split, const char *file) {
    fl_manifest_options options = *split->options;
    options.label_column = options.mask_column = NULL;
    manifest_reader reader = {.table = split->table, .options = &options};
    fl_error cause;
    bool is_alone = open_table(&reader, file, &cause) == FL_OK &&
                    fl_layout_find(&reader.layout, &reader.csv, split->table->root, &options,
                                   &cause) == FL_OK &&
                    reader.layout.header_width <= 1;
    close_reader(&reader);
    return is_alone;
}

/* The classes as the training set numbers them, without the checks for suspect labels. */
static fl_status read_training_classes(void *user, const char *file, fl_classes *classes,
                                       fl_error *err) {
    training_search *search = user;
    manifest_reader reader = {.table = search->split->table, .options = search->split->options};
    fl_status status = read_labels(&reader, file, err);
    if (status == FL_OK &&
        !(search->has_numbers && fl_labels_are_numbers(&reader.labels, &reader.csv))) {
        reader.labels.are_own_classes = true;
        status = fl_labels_find_classes(&reader.labels, &reader.csv, classes, err);
    }
    bool has_text = reader.csv.end != reader.csv.text;
    close_reader(&reader);
    if (status != FL_OK && status != FL_ERR_MEMORY && has_text && !search->has_numbers &&
        search->unreadable.status == FL_OK && !has_paths_alone(search->split, file))
        search->unreadable = *err;
    return status;
}

static fl_status follow_training_set(manifest_reader *reader, const char *uri, fl_error *err) {
    fl_classes *classes = &reader->table->classes;
    const fl_strings *distinct = &reader->labels.distinct.strings;
    training_search search = {.split = reader, .has_numbers = !classes->set.strings.count};
    /* Numbers are names after all if the training set has them among others, such as "5+". */
    if (search.has_numbers)
        FL_TRY(fl_classes_take_sorted(classes, distinct, err));
    FL_TRY(fl_follow_training_set(uri, read_training_classes, &search, classes, err));
    if (search.has_numbers && classes->set.strings.count == distinct->count) {
        fl_classes_free(classes);
        *classes = (fl_classes){0};
    }
    if (search.unreadable.status == FL_OK)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "its labels depend on the training set beside it, which cannot be read with "
                   "these options. Pass classes=train.classes, or classes=\"own\" if their labels "
                   "need not agree. The cause: %s",
                   search.unreadable.message);
}

static fl_status find_classes(manifest_reader *reader, const char *file, fl_error *err) {
    reader->labels.are_own_classes = reader->options->class_count == FL_OWN_CLASSES;
    FL_TRY(fl_labels_find_classes(&reader->labels, &reader->csv, &reader->table->classes, err));
    if (reader->labels.are_own_classes)
        return FL_OK;
    char *absolute;
    FL_TRY(fl_absolute_path(file, &absolute, err));
    fl_status status =
        fl_may_be_held_out(absolute) ? follow_training_set(reader, absolute, err) : FL_OK;
    fl_free(absolute);
    return fl_error_in(reader->csv.file, status, err);
}

/* ---- Fields ---------------------------------------------------------------------------------- */

/* Moves the cells into the table. */
static fl_status add_field(manifest_table *table, const char *name, fl_csv_column *cells,
                           fl_error *err) {
    fl_value type = fl_csv_column_get(cells, 0);
    if (type.kind == FL_KIND_TEXT)
        type.size_bytes = 0;
    FL_TRY(fl_schema_add(&table->base.schema, name, type, err));
    table->fields[table->field_count++] = *cells;
    *cells = (fl_csv_column){0};
    return FL_OK;
}

static bool is_taken(const manifest_reader *reader, const char *name, bool is_made_up) {
    const fl_strings *headers = &reader->layout.headers;
    for (size_t i = 0; is_made_up && i < headers->count; i++)
        if (strcmp(fl_strings_get(headers, i).data, name) == 0)
            return true;
    return fl_schema_find(&reader->table->base.schema, name) ||
           fl_check_field_name(name, NULL) != FL_OK;
}

/* A column cannot be dropped or renamed before it is loaded, so a name that is missing or taken is
 * replaced, not refused. */
static fl_status name_column(const manifest_reader *reader, size_t column, fl_slice header,
                             char name[FL_MAX_NAME_BYTES + 1], fl_error *err) {
    const fl_csv *csv = &reader->csv;
    FL_TRY(fl_check_utf8(csv, reader->layout.header_line, header, err));
    bool fits = header.size <= FL_MAX_NAME_BYTES;
    snprintf(name, FL_MAX_NAME_BYTES + 1, "%s", fits ? header.data : "");
    if (!is_taken(reader, name, false))
        return FL_OK;
    size_t length = (size_t)snprintf(name, FL_MAX_NAME_BYTES + 1, "column_%zu", column + 1);
    while (length < FL_MAX_NAME_BYTES && is_taken(reader, name, true)) {
        name[length++] = '_';
        name[length] = '\0';
    }
    if (header.size)
        fl_notice("%s: the column '%.*s' is the field '%s', since its own name is %s", csv->file,
                  FL_SHOWN(header), name, fits ? "taken" : "too long");
    return FL_OK;
}

static fl_status add_fields(manifest_reader *reader, fl_error *err) {
    manifest_table *table = reader->table;
    const fl_layout *layout = &reader->layout;
    FL_TRY(
        fl_schema_add(&table->base.schema, "image", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err));
    if (layout->mask_column != FL_NO_COLUMN)
        FL_TRY(fl_schema_add(&table->base.schema, "mask", fl_bytes_value(FL_KIND_BYTES, NULL, 0),
                             err));
    if (layout->label_column != FL_NO_COLUMN) {
        fl_csv_column *labels = &reader->columns[layout->label_column];
        FL_TRY(fl_labels_encode(&reader->labels, &reader->csv, &table->classes, labels, err));
        FL_TRY(add_field(table, "label", labels, err));
    }
    for (size_t i = 0; i < layout->header_width; i++) {
        fl_csv_column *cells = &reader->columns[i];
        fl_slice header =
            i < layout->headers.count ? fl_strings_get(&layout->headers, i) : fl_slice_of("");
        if (!is_other_column(layout, i) || (!header.size && !cells->texts.count))
            continue;
        char name[FL_MAX_NAME_BYTES + 1];
        FL_TRY(name_column(reader, i, header, name, err));
        if (!fl_strings_pad(&cells->texts, table->paths.count))
            return fl_fail_memory(err);
        FL_TRY(fl_csv_column_infer_type(cells, &reader->csv, name, err));
        FL_TRY(add_field(table, name, cells, err));
    }
    return FL_OK;
}

/* ---- The table ------------------------------------------------------------------------------- */

/* The folder that absolute paths share is where the data lies, not what it is, so it is left out.
 * So are the password and the signature of a URL. */
static uint64_t hash_paths(const fl_strings *paths) {
    const char *first = paths->bytes;
    size_t shared = is_absolute(first) ? strlen(first) - fl_uri_split(first).query.size : 0;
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

static fl_status finish_table(manifest_table *table, fl_error *err) {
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
    base->fingerprint = fl_hash_add(hash_paths(&table->paths), sum);
    return fl_classes_publish(&table->classes, base, err);
}

static fl_status find_root(manifest_table *table, const char *file, const char *shown,
                           const char *root, fl_error *err) {
    FL_TRY(fl_absolute_path(shown, &table->file, err));
    FL_TRY(fl_absolute_path(root ? root : file, &table->root, err));
    if (!root) {
        /* The query of a URL is for that file alone. */
        fl_slice path = fl_uri_split(table->root).path;
        while (path.size && path.data[--path.size] != '/')
            continue;
        table->root[path.data + path.size - table->root] = '\0';
    } else if (!fl_is_remote(root) && !fl_path_exists(table->root, ".")) {
        return fl_fail(err, FL_ERR_ARGUMENT, "%s: the root %s is not a folder", shown, table->root);
    }
    table->root_length = strcmp(table->root, "/") == 0 ? 0 : strlen(table->root);
    return FL_OK;
}

static fl_status read_manifest(manifest_reader *reader, const char *file,
                               const fl_manifest_options *options, fl_error *err) {
    manifest_table *table = reader->table;
    if (!file || !file[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "manifest needs the path of a file");
    if (!options->path_column || !options->path_column[0] ||
        (options->label_column && !options->label_column[0]))
        return fl_fail(err, FL_ERR_ARGUMENT, "the columns of paths and of labels need names");
    if (options->mask_column && !options->mask_column[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "the column of masks needs a name");
    if (options->classes && !options->label_column)
        return fl_fail(err, FL_ERR_ARGUMENT, "classes were given, but no column of labels");
    if (options->decimal_mark && !strchr(".,", options->decimal_mark))
        return fl_fail(err, FL_ERR_ARGUMENT, "the decimal mark is a point or a comma");
    FL_TRY(fl_classes_take(&table->classes, options->classes, options->class_count, err));
    FL_TRY(open_table(reader, file, err));
    FL_TRY(find_root(table, file, reader->csv.file, options->root, err));
    FL_TRY(fl_layout_find(&reader->layout, &reader->csv, table->root, options, err));
    if (reader->layout.path_column == reader->layout.label_column)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: the paths and the labels cannot both be column '%s'", reader->csv.file,
                       options->path_column);
    if (options->mask_column && (reader->layout.mask_column == reader->layout.path_column ||
                                 reader->layout.mask_column == reader->layout.label_column))
        return fl_fail(err, FL_ERR_ARGUMENT, "%s: the masks need a column of their own, not '%s'",
                       reader->csv.file, options->mask_column);

    reader->columns = fl_alloc_zeroed(reader->layout.header_width, sizeof *reader->columns);
    table->fields = fl_alloc(reader->layout.header_width, sizeof *table->fields);
    if (!reader->columns || !table->fields)
        return fl_fail_memory(err);
    FL_TRY(read_rows(reader, &(fl_progress){options->progress, options->progress_user, 0}, err));
    if (options->label_column && !options->classes)
        FL_TRY(find_classes(reader, file, err));
    FL_TRY(add_fields(reader, err));
    return finish_table(table, err);
}

static fl_status open_inheriting(const char *file, const fl_manifest_options *options,
                                 const fl_inherited_params *inherits, fl_table **out,
                                 fl_error *err) {
    *out = NULL;
    manifest_reader reader = {.table = fl_table_create(&manifest_ops, sizeof *reader.table),
                              .options = options};
    if (!reader.table)
        return fl_fail_memory(err);
    fl_status status = fl_inherited_init(&reader.table->inherited, inherits, err);
    if (status == FL_OK)
        status = read_manifest(&reader, file, options, err);
    if (status != FL_OK && err)
        fl_hide_secrets(err->message);
    close_reader(&reader);
    return fl_table_conclude(status, reader.table, out);
}

fl_status fl_table_manifest(const char *file, const fl_manifest_options *options, fl_table **out,
                            fl_error *err) {
    return open_inheriting(file, options, &(fl_inherited_params){0}, out, err);
}

typedef struct manifest_params {
    const char *file;
    fl_manifest_options options;
    int decimal;
    fl_inherited_params inherits;
} manifest_params;

static fl_status open_manifest(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    manifest_params *params = given;
    params->options.decimal_mark = ".,"[params->decimal];
    if (!fl_argument_find(opening->given, "label"))
        params->options.label_column = NULL;
    return open_inheriting(params->file, &params->options, &params->inherits, out, err);
}

static const fl_source_type manifest_source = {
    .name = "manifest",
    .parameters = FL_PARAMS(
        {"file", fl_param_text, FL_AT(manifest_params, file), .is_required = true},
        {"path", fl_param_text, FL_AT(manifest_params, options.path_column)},
        {"label", fl_param_text, FL_AT(manifest_params, options.label_column)},
        {"root", fl_param_text, FL_AT(manifest_params, options.root)},
        {"mask", fl_param_text, FL_AT(manifest_params, options.mask_column)},
        {"encoding", fl_param_text, FL_AT(manifest_params, options.encoding)},
        {"classes", fl_param_classes,
         FL_LIST_AT(manifest_params, options.classes, options.class_count)},
        {"inherits", fl_param_texts, FL_LIST_AT(manifest_params, inherits.uris, inherits.count)},
        {"inherits_one", fl_param_flag, FL_AT(manifest_params, inherits.is_for_one)},
        {"decimal", fl_param_choice, FL_AT(manifest_params, decimal), FL_CHOICES(".", ",")}),
    FL_DEFAULTS(manifest_params, .options = FL_MANIFEST_OPTIONS_INIT, .decimal = 2),
    .progress_offset = offsetof(manifest_params, options.progress),
    .open = open_manifest,
};
FL_REGISTER_SOURCE(manifest_source);
