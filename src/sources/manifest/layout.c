#include "sources/manifest/layout.h"

#include "base/text.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/files/names.h"
#include "sources/numbers.h"

#include <stdio.h>
#include <string.h>

/* The most rows that may stand above the header, not counting empty ones. */
#define MAX_TITLE_ROWS 100
/* The space stands for a list. */
#define ANY_DELIMITER ",\t;| "
/* A single column has no separator, so a comma in it belongs to the path. Quotes still count. */
#define ONE_COLUMN '\t'

static bool is_space(char c) {
    return c == ' ' || c == '\t';
}

static fl_slice between(const char *start, const char *end) {
    return fl_csv_trim((fl_slice){start, (size_t)(end - start)});
}

/* ---- Lists ----------------------------------------------------------------------------------- */

static fl_slice without_quotes(fl_slice text) {
    if (text.size >= 2 && text.data[0] == '"' && text.data[text.size - 1] == '"')
        return (fl_slice){text.data + 1, text.size - 2};
    return text;
}

static bool is_media_between(const char *start, const char *end) {
    return fl_is_media_name(without_quotes(between(start, end)));
}

/* Makes the line two cells, or one if it has no label. Paths and labels may both hold spaces, so
 * the path ends at its last known extension, or failing that at the line's last space. */
static void split_line(fl_csv *csv) {
    const char *start = csv->cells[0].data, *end = start + csv->cells[0].size;
    const char *cut = is_media_between(start, end) ? end : NULL, *last_space = NULL;
    for (const char *at = end - 1; !cut && at > start; at--) {
        if (!is_space(*at) || is_space(at[-1]))
            continue;
        last_space = last_space ? last_space : at;
        cut = fl_is_media_name(without_quotes((fl_slice){start, (size_t)(at - start)})) ? at : NULL;
    }
    if (!cut)
        cut = last_space ? last_space : end;
    csv->cells[0] = without_quotes(between(start, cut));
    csv->cells[1] = without_quotes(between(cut, end));
    csv->count = csv->filled_count = cut == end ? 1 : 2;
}

static bool starts_with_two_numbers(fl_slice label) {
    const char *at = label.data, *end = at + label.size;
    for (int i = 0; i < 2; i++) {
        const char *start = at;
        while (at < end && !is_space(*at))
            at++;
        fl_number number;
        if (!fl_parse_number(between(start, at), '.', &number))
            return false;
        while (at < end && is_space(*at))
            at++;
    }
    return true;
}

/* ---- Paths ----------------------------------------------------------------------------------- */

/* *name is the column that the header must have. */
static fl_status parse_path(const char *text, fl_arena *arena, fl_path_columns *out,
                            const char **name, fl_error *err) {
    *out = (fl_path_columns){.column = FL_NO_COLUMN};
    if (text && strchr(text, '{'))
        FL_TRY(fl_error_in(text, fl_template_parse(text, arena, &out->form, err), err));
    for (size_t i = 0; i < out->form.count; i++)
        if (!out->form.at[i].name[0])
            return fl_fail(err, FL_ERR_ARGUMENT, "%s: name a column in the braces, as in {id}",
                           text);
    *name = out->form.count ? out->form.at[0].name : text;
    return FL_OK;
}

/* `named` gets the options, with one column each for the path, the mask and the labels. */
static fl_status start(fl_layout *layout, const fl_csv *csv, const fl_manifest_options *options,
                       fl_manifest_options *named, fl_error *err) {
    *named = *options;
    layout->has_tags = options->label_delimiter != NULL;
    if (options->label_column_count)
        named->label_column = options->label_columns[0];
    fl_status status =
        parse_path(options->path_column, &layout->arena, &layout->path, &named->path_column, err);
    if (status == FL_OK)
        status = parse_path(options->mask_column, &layout->arena, &layout->mask,
                            &named->mask_column, err);
    return fl_error_in(csv->file, status, err);
}

fl_status fl_layout_path(const fl_path_columns *path, const fl_csv *csv,
                         char buffer[FL_FILLED_PATH_BYTES], fl_slice *out, fl_error *err) {
    *out = fl_csv_trim(csv->cells[path->column]);
    if (!path->form.count)
        return FL_OK;
    fl_slice values[FL_MAX_PLACEHOLDERS];
    for (size_t i = 0; i < path->form.count; i++)
        values[i] = fl_csv_trim(csv->cells[path->sources[i]]);
    fl_status status = fl_template_fill(&path->form, values, buffer, err);
    if (status == FL_OK)
        *out = fl_slice_of(buffer);
    else
        fl_csv_blame(csv, csv->line, err);
    return status;
}

/* Whether the row of `csv` is a sample's. A template makes any text look like an image. */
static bool names_sample(const fl_layout *layout, const fl_csv *csv) {
    char filled[FL_FILLED_PATH_BYTES], path[FL_MAX_PATH_BYTES + 1];
    fl_slice cell;
    if (fl_layout_path(&layout->path, csv, filled, &cell, NULL) != FL_OK)
        return false;
    snprintf(path, sizeof path, "%.*s", (int)cell.size, cell.data);
    return (!layout->path.form.count && fl_is_media_name(cell)) || fl_is_file(layout->root, path);
}

/* ---- Headers --------------------------------------------------------------------------------- */

/* The first cell that is `name`. Letter case counts only if that tells cells apart. */
static size_t find_cell(const fl_csv *csv, const char *name, size_t *match_count) {
    size_t found = FL_NO_COLUMN;
    *match_count = 0;
    for (int pass = 0; name && pass < 2 && !*match_count; pass++) {
        for (size_t i = csv->filled_count; i-- > 0;) {
            fl_slice cell = fl_csv_trim(csv->cells[i]);
            if (pass ? fl_slice_matches(cell, name) : fl_slice_equals(cell, fl_slice_of(name))) {
                found = i;
                ++*match_count;
            }
        }
    }
    return found;
}

/* Reads the record at `from` with a delimiter on trial. */
static bool try_record(fl_csv *csv, fl_csv_cursor from, char delimiter) {
    csv->cursor = from;
    csv->delimiter = (char)(delimiter == ' ' ? FL_CSV_WHOLE_LINES : delimiter);
    if (fl_csv_next(csv, NULL) != FL_OK)
        return false;
    if (delimiter == ' ')
        split_line(csv);
    return true;
}

/* Moves `from` past a line that is not empty. */
static fl_status skip_line(fl_csv *csv, fl_csv_cursor *from, fl_error *err) {
    csv->cursor = *from;
    csv->delimiter = FL_CSV_WHOLE_LINES;
    fl_status status = fl_csv_next(csv, err);
    *from = csv->cursor;
    return status;
}

typedef struct header_guess {
    fl_csv_cursor place;
    char delimiter;
    size_t names_found; /* of the path and the label */
    size_t width;
} header_guess;

/* The first row that names all the wanted columns, or else the row that is most like a header. */
static fl_status guess_header(fl_csv *csv, const char *candidates,
                              const fl_manifest_options *options, header_guess *best,
                              fl_error *err) {
    size_t wanted = options->label_column ? 2 : 1, unused;
    fl_csv_cursor place = csv->cursor;
    for (int row = 0; row <= MAX_TITLE_ROWS && best->names_found < wanted; row++) {
        for (const char *delimiter = candidates; *delimiter; delimiter++) {
            if (!try_record(csv, place, *delimiter))
                continue;
            header_guess guess = {place, *delimiter, 0, csv->filled_count};
            guess.names_found += find_cell(csv, options->path_column, &unused) != FL_NO_COLUMN;
            guess.names_found += find_cell(csv, options->label_column, &unused) != FL_NO_COLUMN;
            /* Any title has spaces in it, so a list's header must be the two names exactly. */
            if (*delimiter == ' ' && guess.names_found < 2 &&
                !(guess.names_found && guess.width == 2 &&
                  fl_slice_matches(csv->cells[1], "label")))
                continue;
            /* A row that starts with an image is data, even if its class is called "path". */
            if (fl_is_media_name(fl_csv_trim(csv->cells[0])) && guess.names_found == 1 &&
                find_cell(csv, options->path_column, &unused) != 0)
                guess.names_found = 0;
            if (guess.names_found > best->names_found ||
                (guess.names_found == best->names_found && guess.width > best->width))
                *best = guess;
        }
        fl_status status = skip_line(csv, &place, err);
        if (status != FL_OK)
            return status == FL_END ? FL_OK : status;
    }
    return FL_OK;
}

static fl_status find_column(const fl_csv *csv, const char *name, const char *option, size_t *out,
                             fl_error *err) {
    size_t match_count;
    *out = find_cell(csv, name, &match_count);
    if (match_count > 1)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "%zu columns are named '%s'; rename all but one", match_count, name);
    if (match_count || !name)
        return FL_OK;
    char names[1024];
    fl_text text = fl_text_over(names, sizeof names);
    for (size_t i = 0; i < csv->filled_count; i++)
        fl_text_add(&text, "%s'%.*s'", i ? ", " : "", FL_SHOWN(csv->cells[i]));
    return fl_csv_fail(csv, csv->line, err, FL_ERR_ARGUMENT, "there is no column '%s' among %s; %s",
                       name, names, option);
}

static fl_status find_path(const fl_csv *csv, const char *name, const char *option,
                           fl_path_columns *path, fl_error *err) {
    for (size_t i = 0; i < path->form.count; i++)
        FL_TRY(find_column(csv, path->form.at[i].name, "a template's braces hold names of columns",
                           &path->sources[i], err));
    return find_column(csv, name, option, &path->column, err);
}

static fl_status take_names(fl_layout *layout, const fl_csv *csv,
                            const fl_manifest_options *options, fl_error *err) {
    static const char label_option[] =
        "name the one that holds the labels with label=, or pass label=None";
    FL_TRY(find_path(csv, options->path_column,
                     "the first row must name the columns, and path= the one that holds the paths",
                     &layout->path, err));
    FL_TRY(find_column(csv, options->label_column, label_option, &layout->label_column, err));
    FL_TRY(find_path(csv, options->mask_column,
                     "name the one that holds the masks with mask=", &layout->mask, err));
    size_t count = layout->class_column_count = options->label_column_count;
    if (count && !(layout->class_columns = fl_arena_alloc(&layout->arena, count, sizeof(size_t))))
        return fl_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        FL_TRY(find_column(csv, options->label_columns[i], label_option, &layout->class_columns[i],
                           err));
    for (size_t i = 0; i < csv->filled_count; i++)
        if (!fl_strings_add(&layout->headers, fl_csv_trim(csv->cells[i])))
            return fl_fail_memory(err);
    layout->header_line = csv->line;
    layout->header_width = csv->count;
    return FL_OK;
}

fl_status fl_layout_take_names(fl_layout *layout, const fl_csv *csv,
                               const fl_manifest_options *options, fl_error *err) {
    fl_manifest_options named;
    FL_TRY(start(layout, csv, options, &named, err));
    return take_names(layout, csv, &named, err);
}

bool fl_layout_consumes(const fl_layout *layout, size_t column) {
    for (size_t i = 0; i < layout->class_column_count; i++)
        if (layout->class_columns[i] == column)
            return true;
    return column == layout->label_column ||
           (column == layout->path.column && !layout->path.form.count) ||
           (column == layout->mask.column && !layout->mask.form.count);
}

void fl_layout_free(fl_layout *layout) {
    fl_strings_free(&layout->headers);
    fl_arena_free(&layout->arena);
}

/* Sorting a file can move its header down among the rows, which must not pass for a title. */
static fl_status check_title(const fl_layout *layout, fl_csv *csv, fl_csv_cursor from,
                             const header_guess *header, fl_error *err) {
    while (from.at < header->place.at) {
        if (try_record(csv, from, header->delimiter) && csv->line < layout->header_line &&
            csv->count >= layout->headers.count && names_sample(layout, csv))
            return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                               "this row of data comes before the header on line %zu; move the "
                               "header to the top",
                               layout->header_line);
        FL_TRY(skip_line(csv, &from, err));
    }
    return FL_OK;
}

static fl_status take_header(fl_layout *layout, fl_csv *csv, fl_csv_cursor top,
                             const header_guess *header, const fl_manifest_options *options,
                             fl_error *err) {
    try_record(csv, header->place, header->delimiter);
    FL_TRY(take_names(layout, csv, options, err));
    layout->is_list = header->delimiter == ' ';
    FL_TRY(check_title(layout, csv, top, header, err));
    try_record(csv, header->place, header->delimiter);
    if (layout->header_width == 1)
        csv->delimiter = ONE_COLUMN;
    return FL_OK;
}

/* ---- Files with no header -------------------------------------------------------------------- */

/* With no known extension to go by, only a slash or a dot tells "a/1 7" from the title "Batch 7".
 */
static bool is_data_row(const fl_csv *csv, bool by_extension) {
    fl_slice path = fl_csv_trim(csv->cells[0]);
    if (by_extension) {
        /* A URL's query comes after the extension. */
        const char *query =
            memmem(path.data, path.size, "://", 3) ? memchr(path.data, '?', path.size) : NULL;
        return fl_is_media_name(path) ||
               (query && !memchr(path.data, ' ', path.size) &&
                fl_is_media_name((fl_slice){path.data, (size_t)(query - path.data)}));
    }
    fl_number number;
    return csv->filled_count == 2 && fl_parse_number(csv->cells[1], '.', &number) &&
           (memchr(path.data, '/', path.size) || memchr(path.data, '.', path.size));
}

/* The delimiter with which the row at `from` is a path and perhaps a label, or 0. */
static char guess_bare_row(fl_csv *csv, fl_csv_cursor from, const char *candidates) {
    for (int by_extension = 1; by_extension >= 0; by_extension--)
        for (const char *delimiter = candidates; *delimiter; delimiter++)
            /* A row of one cell shows no delimiter, so it falls to the last candidate. */
            if (try_record(csv, from, *delimiter) && (csv->count > 1 || !delimiter[1]) &&
                is_data_row(csv, by_extension))
                return *delimiter;
    return 0;
}

/* Moves `from` past the comments that a list may start with. FL_END if nothing else follows. */
static fl_status skip_comments(fl_csv *csv, fl_csv_cursor *from, fl_error *err) {
    for (fl_csv_cursor next = *from;; *from = next) {
        FL_TRY(skip_line(csv, &next, err));
        if (csv->cells[0].data[0] != '#' ||
            (guess_bare_row(csv, *from, ANY_DELIMITER) && is_data_row(csv, true)))
            return FL_OK;
    }
}

static fl_status take_bare_rows(fl_layout *layout, fl_csv *csv, fl_csv_cursor first, char delimiter,
                                const fl_manifest_options *options, fl_error *err) {
    try_record(csv, first, delimiter);
    if (csv->filled_count > 2 || options->mask_column || layout->path.form.count ||
        options->label_column_count ||
        !fl_slice_matches(fl_slice_of(options->path_column), "path") ||
        (options->label_column && !fl_slice_matches(fl_slice_of(options->label_column), "label")))
        return fl_csv_fail(csv, csv->line, err, FL_ERR_ARGUMENT,
                           "the file starts with data; add a header that names its columns, '%s' "
                           "among them",
                           options->path_column);
    bool has_labels = options->label_column || csv->filled_count == 2;
    if (!fl_strings_add(&layout->headers, fl_slice_of("path")) ||
        (has_labels && !fl_strings_add(&layout->headers, fl_slice_of("label"))))
        return fl_fail_memory(err);
    layout->header_width = layout->headers.count;
    layout->path.column = 0;
    layout->label_column = options->label_column ? 1 : FL_NO_COLUMN;
    layout->is_list = delimiter == ' ' && has_labels;
    if (delimiter == ' ' && !has_labels)
        csv->delimiter = ONE_COLUMN;
    csv->cursor = first;
    return FL_OK;
}

fl_status fl_layout_find(fl_layout *layout, fl_csv *csv, const char *root,
                         const fl_manifest_options *given, fl_error *err) {
    fl_manifest_options named, *options = &named;
    FL_TRY(start(layout, csv, given, &named, err));
    layout->root = root;
    const char stated[] = {csv->delimiter, '\0'};
    const char *candidates = stated[0] ? stated : ANY_DELIMITER;
    fl_csv_cursor top = csv->cursor;
    header_guess header = {0};
    FL_TRY(guess_header(csv, candidates, options, &header, err));

    fl_csv_cursor first = top;
    fl_status status = skip_comments(csv, &first, err);
    FL_TRY(status == FL_END ? FL_OK : status);

    /* One name could be a cell of data, such as the class "path". */
    bool has_header = header.names_found == (options->label_column ? 2U : 1U);
    char delimiter = has_header ? '\0' : guess_bare_row(csv, first, candidates);
    if (delimiter)
        return take_bare_rows(layout, csv, first, delimiter, options, err);
    if (!header.width)
        return top.at == csv->end || status == FL_END
                   ? fl_fail(err, FL_ERR_CORRUPT, "%s is empty", csv->file)
                   : fl_csv_fail(csv, top.line, err, FL_ERR_CORRUPT,
                                 "there is no header; is a quote left open?");
    return take_header(layout, csv, top, &header, options, err);
}

/* ---- Rows ------------------------------------------------------------------------------------ */

/* Files that were joined end to end keep their headers. */
static bool repeats_header(const fl_layout *layout, const fl_csv *csv) {
    size_t path = layout->path.column;
    if (!layout->header_line || csv->filled_count != layout->headers.count ||
        csv->cells[path].size != fl_strings_get(&layout->headers, path).size)
        return false;
    for (size_t i = 0; i < layout->headers.count; i++)
        if (!fl_slice_matches(csv->cells[i], fl_strings_get(&layout->headers, i).data))
            return false;
    return true;
}

/* For a template of one column, whether a cell's text names a file that exists. */
static bool is_path_between(const fl_layout *layout, const char *start, const char *end) {
    const fl_path_columns *path = &layout->path;
    if (!path->form.count)
        return is_media_between(start, end);
    fl_slice values[FL_MAX_PLACEHOLDERS];
    for (size_t i = 0; i < path->form.count; i++)
        values[i] = between(start, end);
    char filled[FL_FILLED_PATH_BYTES];
    return fl_template_fill(&path->form, values, filled, NULL) == FL_OK &&
           fl_is_file(layout->root, filled);
}

/* A stray quote pairs with the next one, and the rows between them vanish into one cell. They show
 * there as a line with an image in the column of the paths. */
static bool holds_rows(const fl_layout *layout, fl_slice cell, char delimiter) {
    const char *end = cell.data + cell.size, *start = cell.data;
    size_t column = FL_NO_COLUMN;
    for (const char *at = start; at <= end; at++) {
        if (at < end && *at != delimiter && *at != '\n')
            continue;
        bool ends_line = at == end || *at == '\n';
        if (column == layout->path.column && (column || !ends_line) &&
            is_path_between(layout, start, at))
            return true;
        if (ends_line)
            column = 0;
        else if (column != FL_NO_COLUMN)
            column++;
        start = at + (at < end);
    }
    return false;
}

static fl_status check_row(const fl_layout *layout, const fl_csv *csv, fl_error *err) {
    for (size_t i = 0; csv->has_line_break && i < csv->count; i++)
        if (holds_rows(layout, csv->cells[i], csv->delimiter))
            return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                               "a quote here runs on over the rows below; close it, or remove it");
    if (csv->count < layout->headers.count && !layout->header_line)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "'%.*s' has no label after it; for data without labels, pass label=None",
                           FL_SHOWN(csv->cells[0]));
    if (csv->count < layout->headers.count)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "the row that starts with '%.*s' has only %zu of the %zu columns, and "
                           "none for '%s'",
                           FL_SHOWN(csv->cells[0]), csv->count, layout->headers.count,
                           fl_strings_get(&layout->headers, csv->count).data);
    if (csv->filled_count > layout->header_width)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "the row has %zu columns where %zu are expected; a cell that holds the "
                           "separator needs quotes around it",
                           csv->filled_count, layout->header_width);
    if (layout->is_list && !layout->has_tags && starts_with_two_numbers(csv->cells[1]))
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "a list has one label a line, not '%.*s'; for more columns, use CSV "
                           "with a header",
                           FL_SHOWN(csv->cells[1]));
    return FL_OK;
}

fl_status fl_layout_next(const fl_layout *layout, fl_csv *csv, fl_error *err) {
    do {
        FL_TRY(fl_csv_next(csv, err));
        if (layout->is_list)
            split_line(csv);
        if (layout->is_list && layout->has_tags)
            csv->count = 2; /* a row may have none */
    } while (repeats_header(layout, csv));
    return check_row(layout, csv, err);
}
