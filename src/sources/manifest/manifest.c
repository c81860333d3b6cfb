/* A table of paths, labels and other columns. layout.c finds the cells, and columns.c their types.
 */
#include "sources/manifest/manifest.h"

#include "io/providers/uri.h"
#include "io/store.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/files/names.h"
#include "sources/files/splits.h"
#include "sources/manifest/frame.h"
#include "sources/manifest/rows.h"
#include "sources/progress.h"
#include "sources/unicode.h"

#include <stdio.h>
#include <string.h>

/* What is needed only while the file is read. */
typedef struct manifest_reader {
    fl_manifest_table *table;
    const fl_manifest_options *options;
    fl_csv csv;
    fl_frame frame; /* if the table has one */
    fl_layout layout;
    fl_labels labels;
    fl_csv_column *columns; /* one a header; they stay empty for the paths and the labels */
    bool *is_field;         /* one a header */
    bool has_seen_backslash, keeps_backslashes;
} manifest_reader;

/* ---- Rows ------------------------------------------------------------------------------------ */

/* Whether a row looks like a spreadsheet's last. A template makes any word look like a file. */
static bool may_be_remark(const fl_csv *csv, const fl_path_columns *columns,
                          const fl_strings *paths, const char *path) {
    static const char *const words[] = {"total", "totals", "grand total", "sum", "average", NULL};
    if (columns->form.count)
        return fl_slice_matches_any(fl_csv_trim(csv->cells[columns->column]), words);
    return paths->count && !strpbrk(path, "./\\") &&
           fl_is_image_name(fl_strings_get(paths, paths->count - 1));
}

static fl_status check_path(const manifest_reader *reader, const fl_path_columns *columns,
                            const fl_strings *paths, const char *path, fl_error *err) {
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
        fl_csv_blame(csv, csv->line, err);
        return status;
    }
    if (may_be_remark(csv, columns, paths, path) && !fl_is_remote(path) &&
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

static fl_status add_path(manifest_reader *reader, const fl_path_columns *columns,
                          fl_strings *paths, fl_error *err) {
    const fl_csv *csv = &reader->csv;
    char buffer[FL_FILLED_PATH_BYTES], *path = buffer;
    fl_slice cell;
    FL_TRY(fl_layout_path(columns, csv, buffer, &cell, err));
    if (!cell.size)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "the path %sis empty; fill it in, or remove the row",
                           columns == &reader->layout.mask ? "of the mask " : "");
    if (cell.size > FL_MAX_PATH_BYTES)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_LIMIT,
                           "the path is longer than the limit of %d bytes", FL_MAX_PATH_BYTES);
    memmove(path, cell.data, cell.size);
    path[cell.size] = '\0';
    FL_TRY(check_path(reader, columns, paths, path, err));
    FL_TRY(fl_inherited_note(&reader->table->inherited, path, err));
    replace_backslashes(reader, path);
    while (path[0] == '.' && path[1] == '/' && path[2] && !fl_is_absolute(path + 2))
        path += 2;
    return fl_strings_add(paths, fl_slice_of(path)) ? FL_OK : fl_fail_memory(err);
}

static fl_status add_labels(manifest_reader *reader, fl_error *err) {
    const fl_csv *csv = &reader->csv;
    size_t column = reader->layout.label_column;
    if (reader->frame.has_lists)
        return fl_tags_add_list(&reader->labels, csv, &reader->frame.row.fields[column].value, err);
    if (reader->layout.has_tags)
        return fl_tags_add_text(&reader->labels, csv, csv->cells[column],
                                reader->options->label_delimiter, err);
    return fl_labels_add(&reader->labels, csv, fl_csv_trim(csv->cells[column]), err);
}

static fl_status add_row(manifest_reader *reader, fl_error *err) {
    const fl_csv *csv = &reader->csv;
    const fl_layout *layout = &reader->layout;
    size_t row = reader->table->paths.count;
    FL_TRY(add_path(reader, &layout->path, &reader->table->paths, err));
    if (layout->mask.column != FL_NO_COLUMN)
        FL_TRY(add_path(reader, &layout->mask, &reader->table->masks, err));
    if (layout->class_columns)
        FL_TRY(fl_multi_hot_add_columns(&reader->table->multi_hot, csv, layout, err));
    else if (layout->label_column != FL_NO_COLUMN)
        FL_TRY(add_labels(reader, err));
    if (layout->has_tags)
        FL_TRY(fl_multi_hot_end_row(&reader->table->multi_hot, &reader->labels, err));
    for (size_t i = 0; !csv->is_frame && i < csv->filled_count; i++) {
        if (!reader->is_field[i] || !csv->cells[i].size)
            continue;
        FL_TRY(fl_check_utf8(csv, csv->line, csv->cells[i], err));
        /* Empty cells are added late, so that a spreadsheet's unused columns cost nothing. */
        fl_strings *texts = &reader->columns[i].texts;
        if (!fl_strings_pad(texts, row) || !fl_strings_add(texts, csv->cells[i]))
            return fl_fail_memory(err);
    }
    return FL_OK;
}

static fl_status next_row(manifest_reader *reader, fl_error *err) {
    return reader->csv.is_frame ? fl_frame_next(&reader->frame, &reader->layout, &reader->csv, err)
                                : fl_layout_next(&reader->layout, &reader->csv, err);
}

static fl_status read_rows(manifest_reader *reader, fl_progress *progress, fl_error *err) {
    const fl_strings *paths = &reader->table->paths;
    fl_status status;
    while ((status = next_row(reader, err)) == FL_OK) {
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
    fl_free(reader->is_field);
    fl_layout_free(&reader->layout);
    fl_frame_close(&reader->frame);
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
        FL_TRY(add_labels(reader, err));
        if (reader->labels.count % 4096 == 0)
            FL_TRY(fl_progress_report(&progress, (int64_t)reader->table->paths.count, err));
    }
    return status == FL_END ? FL_OK : status;
}

static fl_status find_own_classes(const manifest_reader *reader, fl_classes *classes,
                                  fl_error *err) {
    return reader->layout.has_tags
               ? fl_tags_find_classes(&reader->labels, &reader->csv, classes, err)
               : fl_labels_find_classes(&reader->labels, &reader->csv, classes, err);
}

typedef struct training_search {
    const manifest_reader *split;
    bool has_numbers;    /* the split's labels all are */
    fl_error unreadable; /* why the first table that is there could not be read */
} training_search;

/* Data for training without labels has no classes to agree with. */
static bool has_paths_alone(const manifest_reader *split, const char *file) {
    fl_manifest_options options = *split->options;
    options.label_column = options.mask_column = options.label_delimiter = NULL;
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
        status = find_own_classes(&reader, classes, err);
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
    FL_TRY(find_own_classes(reader, &reader->table->classes, err));
    if (reader->labels.are_own_classes || !file)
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
static fl_status add_field(fl_manifest_table *table, const char *name, fl_csv_column *cells,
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

/* A frame's floats stay floats, even where all are whole. */
static void restore_floats(const manifest_reader *reader, fl_csv_column *labels) {
    const fl_manifest_table *table = reader->table;
    const fl_value *type = &table->frame->schema.fields[reader->layout.label_column].type;
    if (type->kind != FL_KIND_ARRAY || type->dtype < FL_FLOAT16 || labels->dtype != FL_INT64 ||
        table->classes.set.strings.count)
        return;
    labels->dtype = FL_FLOAT64;
    for (size_t row = 0; row < table->paths.count; row++)
        labels->numbers[row].real = (double)labels->numbers[row].integer;
}

static fl_status add_label_field(manifest_reader *reader, fl_error *err) {
    fl_manifest_table *table = reader->table;
    fl_multi_hot *multi_hot = &table->multi_hot;
    if (reader->layout.has_tags)
        FL_TRY(
            fl_multi_hot_take_tags(multi_hot, &reader->labels, &reader->csv, &table->classes, err));
    if (multi_hot->rows)
        return fl_schema_add(&table->base.schema, "label",
                             fl_array_value(FL_FLOAT32, 1, &multi_hot->width, NULL), err);
    fl_csv_column *labels = &reader->columns[reader->layout.label_column];
    FL_TRY(fl_labels_encode(&reader->labels, &reader->csv, &table->classes, labels, err));
    if (table->frame)
        restore_floats(reader, labels);
    return add_field(table, "label", labels, err);
}

static fl_status add_frame_field(fl_manifest_table *table, const char *name, size_t column,
                                 fl_error *err) {
    const fl_schema *own = &table->frame->schema;
    fl_schema *schema = &table->base.schema;
    const fl_field_spec *spec = &own->fields[column];
    FL_TRY(fl_schema_add(schema, name, spec->type, err));
    schema->fields[schema->count - 1].is_ragged = spec->is_ragged;
    schema->fields[schema->count - 1].is_nullable = spec->is_nullable;
    table->frame_fields[table->frame_field_count++] = column;
    return fl_schema_find_listed(own, spec->name) ? fl_schema_keep_listed(schema, name, err)
                                                  : FL_OK;
}

static bool is_in_template(const fl_path_columns *path, size_t column) {
    for (size_t i = 0; i < path->form.count; i++)
        if (path->sources[i] == column)
            return true;
    return false;
}

static fl_status add_fields(manifest_reader *reader, fl_error *err) {
    fl_manifest_table *table = reader->table;
    fl_schema *schema = &table->base.schema;
    const fl_layout *layout = &reader->layout;
    FL_TRY(fl_schema_add(schema, "image", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err));
    if (layout->mask.column != FL_NO_COLUMN)
        FL_TRY(fl_schema_add(schema, "mask", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err));
    if (layout->label_column != FL_NO_COLUMN)
        FL_TRY(add_label_field(reader, err));
    for (size_t i = 0; i < layout->header_width; i++) {
        fl_csv_column *cells = &reader->columns[i];
        fl_slice header =
            i < layout->headers.count ? fl_strings_get(&layout->headers, i) : fl_slice_of("");
        /* With "train/{image}", the file takes the place of its name. */
        bool is_replaced = (is_in_template(&layout->path, i) || is_in_template(&layout->mask, i)) &&
                           fl_schema_find(schema, header.data);
        if (!reader->is_field[i] || is_replaced || (!header.size && !cells->texts.count))
            continue;
        char name[FL_MAX_NAME_BYTES + 1];
        FL_TRY(name_column(reader, i, header, name, err));
        if (table->frame) {
            FL_TRY(add_frame_field(table, name, i, err));
            continue;
        }
        if (!fl_strings_pad(&cells->texts, table->paths.count))
            return fl_fail_memory(err);
        FL_TRY(fl_csv_column_infer_type(cells, &reader->csv, name, err));
        FL_TRY(add_field(table, name, cells, err));
    }
    return FL_OK;
}

/* ---- The table ------------------------------------------------------------------------------- */

/* `file` is NULL for a frame, whose paths start from the working folder. */
static fl_status find_root(fl_manifest_table *table, const char *file, const char *shown,
                           const char *root, fl_error *err) {
    if (file)
        FL_TRY(fl_absolute_path(shown, &table->file, err));
    else if (!(table->file = fl_strdup(shown)))
        return fl_fail_memory(err);
    root = root || file ? root : ".";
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

static fl_status check_options(const fl_manifest_options *options, fl_error *err) {
    bool has_labels = options->label_column || options->label_column_count;
    if (!options->path_column || !options->path_column[0] ||
        (options->label_column && !options->label_column[0]))
        return fl_fail(err, FL_ERR_ARGUMENT, "the columns of paths and of labels need names");
    if (options->mask_column && !options->mask_column[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "the column of masks needs a name");
    if (options->classes && !has_labels)
        return fl_fail(err, FL_ERR_ARGUMENT, "classes were given, but no column of labels");
    if (options->decimal_mark && !strchr(".,", options->decimal_mark))
        return fl_fail(err, FL_ERR_ARGUMENT, "the decimal mark is a point or a comma");
    if (options->label_delimiter &&
        (!options->label_delimiter[0] || !has_labels || options->label_column_count))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "label_delim takes the text between the labels in one column");
    return FL_OK;
}

/* Columns of 0 and 1 are the classes. */
static fl_status take_given_classes(fl_classes *classes, const fl_manifest_options *options,
                                    fl_error *err) {
    size_t count = options->label_column_count;
    if (!count)
        return fl_classes_take(classes, options->classes, options->class_count, err);
    FL_TRY(fl_classes_take(classes, options->label_columns, count, err));
    bool are_equal = options->class_count == count;
    for (size_t i = 0; options->classes && are_equal && i < count; i++)
        are_equal =
            options->classes[i] && strcmp(options->classes[i], options->label_columns[i]) == 0;
    if (options->classes && !are_equal)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the columns of labels are the classes, in their order; leave out classes");
    return FL_OK;
}

static fl_status check_columns(const manifest_reader *reader, fl_error *err) {
    const fl_layout *layout = &reader->layout;
    size_t path = layout->path.form.count ? FL_NO_COLUMN : layout->path.column;
    size_t mask = layout->mask.form.count ? FL_NO_COLUMN : layout->mask.column;
    if (path != FL_NO_COLUMN && path == layout->label_column)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s: the paths and the labels cannot both be column '%s'", reader->csv.file,
                       reader->options->path_column);
    if (mask != FL_NO_COLUMN && (mask == path || mask == layout->label_column))
        return fl_fail(err, FL_ERR_ARGUMENT, "%s: the masks need a column of their own, not '%s'",
                       reader->csv.file, reader->options->mask_column);
    return FL_OK;
}

static fl_status read_manifest(manifest_reader *reader, const char *file, fl_error *err) {
    const fl_manifest_options *options = reader->options;
    fl_manifest_table *table = reader->table;
    fl_layout *layout = &reader->layout;
    if (!table->frame && (!file || !file[0]))
        return fl_fail(err, FL_ERR_ARGUMENT, "manifest needs the path of a file");
    FL_TRY(check_options(options, err));
    FL_TRY(take_given_classes(&table->classes, options, err));
    FL_TRY(file ? open_table(reader, file, err)
                : fl_frame_open(&reader->frame, table->frame, &reader->csv, layout, options, err));
    FL_TRY(find_root(table, file, reader->csv.file, options->root, err));
    if (file)
        FL_TRY(fl_layout_find(layout, &reader->csv, table->root, options, err));
    FL_TRY(check_columns(reader, err));

    size_t width = layout->header_width;
    reader->columns = fl_alloc_zeroed(width, sizeof *reader->columns);
    reader->is_field = fl_alloc(width, sizeof *reader->is_field);
    table->fields = fl_alloc(width, sizeof *table->fields);
    table->frame_fields = file ? NULL : fl_alloc(width, sizeof *table->frame_fields);
    if (!reader->columns || !reader->is_field || !table->fields || (!file && !table->frame_fields))
        return fl_fail_memory(err);
    for (size_t i = 0; i < width; i++)
        reader->is_field[i] = !fl_layout_consumes(layout, i);
    FL_TRY(read_rows(reader, &(fl_progress){options->progress, options->progress_user, 0}, err));
    if (layout->label_column != FL_NO_COLUMN && !table->classes.set.strings.count)
        FL_TRY(find_classes(reader, file, err));
    FL_TRY(add_fields(reader, err));
    return fl_manifest_table_finish(table, err);
}

static fl_status open_rows(const fl_manifest_params *params, fl_table *frame, fl_table **out,
                           fl_error *err) {
    *out = NULL;
    manifest_reader reader = {.table = fl_manifest_table_create(), .options = &params->options};
    if (!reader.table)
        return fl_fail_memory(err);
    if ((reader.table->frame = frame))
        fl_ref(&frame->refs);
    fl_status status = fl_inherited_init(&reader.table->inherited, &params->inherits, err);
    if (status == FL_OK)
        status = read_manifest(&reader, frame ? NULL : params->file, err);
    if (status != FL_OK && err)
        fl_hide_secrets(err->message);
    close_reader(&reader);
    return fl_table_conclude(status, reader.table, out);
}

fl_status fl_table_manifest(const char *file, const fl_manifest_options *options, fl_table **out,
                            fl_error *err) {
    return open_rows(&(fl_manifest_params){.file = file, .options = *options}, NULL, out, err);
}

fl_status fl_manifest_open(fl_manifest_params *params, fl_table *frame, fl_table **out,
                           fl_error *err) {
    params->options.decimal_mark = ".,"[params->decimal];
    return open_rows(params, frame, out, err);
}

static fl_status open_manifest(void *params, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    return fl_manifest_open(params, NULL, out, err);
}

#define TEXT(name, member)                                                                         \
    { name, fl_param_text, FL_AT(fl_manifest_params, member) }
#define LIST(name, read, items, count)                                                             \
    { name, read, FL_LIST_AT(fl_manifest_params, items, count) }

const fl_param fl_manifest_parameters[] = {
    TEXT("file", file),
    TEXT("path", options.path_column),
    TEXT("label", options.label_column),
    TEXT("label_delim", options.label_delimiter),
    TEXT("root", options.root),
    TEXT("mask", options.mask_column),
    TEXT("encoding", options.encoding),
    LIST("labels", fl_param_texts, options.label_columns, options.label_column_count),
    LIST("classes", fl_param_classes, options.classes, options.class_count),
    LIST("inherits", fl_param_texts, inherits.uris, inherits.count),
    {"inherits_one", fl_param_flag, FL_AT(fl_manifest_params, inherits.is_for_one)},
    {"decimal", fl_param_choice, FL_AT(fl_manifest_params, decimal), FL_CHOICES(".", ",")},
    {0}};

const fl_manifest_params fl_manifest_defaults = {
    .options = {.size = sizeof(fl_manifest_options), .path_column = "path"}, .decimal = 2};

static const fl_source_type manifest_source = {
    .name = "manifest",
    .parameters = fl_manifest_parameters,
    .params_bytes = sizeof(fl_manifest_params),
    .defaults = &fl_manifest_defaults,
    .progress_offset = offsetof(fl_manifest_params, options.progress),
    .open = open_manifest,
};
FL_REGISTER_SOURCE(manifest_source);
