#include "sources/manifest/multi_hot.h"

#include "base/hash.h"
#include "sources/files/class_checks.h"
#include "sources/manifest/frame.h"
#include "sources/numbers.h"
#include "sources/slices.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    /* Larger numbers are ids, and would make vectors that are nearly all unused. */
    MOST_NUMBERED_CLASSES = 100000
};

/* ---- Tags ------------------------------------------------------------------------------------ */

static bool take_brackets(fl_slice *cell) {
    static const char *const pairs[] = {"[]", "()", "{}"};
    for (size_t i = 0; cell->size >= 2 && i < FL_COUNT(pairs); i++) {
        fl_slice inside = {cell->data + 1, cell->size - 2};
        /* "[a] [b]" is two tags. */
        bool has_quotes = inside.size && strchr("'\"", inside.data[0]);
        if (cell->data[0] == pairs[i][0] && cell->data[cell->size - 1] == pairs[i][1] &&
            (has_quotes || !memchr(inside.data, pairs[i][1], inside.size))) {
            *cell = fl_csv_trim(inside);
            return true;
        }
    }
    return false;
}

static bool starts_with_space(fl_slice text) {
    return fl_is_space(*text.data) || fl_starts_with(text, "\u00a0") ||
           fl_starts_with(text, "\u3000");
}

/* Takes the text up to the next delimiter. In a list, quotes may enclose it. */
static fl_slice take_tag(fl_slice *rest, const char *delimiter, bool is_list) {
    const char *start = rest->data, *end = start + rest->size;
    const char *quote =
        is_list && strchr("'\"", *start) ? memchr(start + 1, *start, rest->size - 1) : NULL;
    if (quote) {
        *rest = fl_csv_trim((fl_slice){quote + 1, (size_t)(end - quote - 1)});
        fl_take_prefix(rest, ",");
        return (fl_slice){start + 1, (size_t)(quote - start - 1)};
    }
    fl_slice tag = {start, 0};
    /* Python prints a list with commas, and NumPy with spaces. */
    bool ends_at_space = is_list && !memchr(start, ',', rest->size) && strchr("0123456789", *start);
    while (rest->size && !fl_take_prefix(rest, delimiter) &&
           !(is_list && fl_take_prefix(rest, ",")) &&
           !(starts_with_space(*rest) && (ends_at_space || strcmp(delimiter, " ") == 0))) {
        *rest = (fl_slice){rest->data + 1, rest->size - 1};
        tag.size++;
    }
    return tag;
}

fl_status fl_tags_add_text(fl_labels *tags, const fl_csv *csv, fl_slice cell, const char *delimiter,
                           fl_error *err) {
    cell = fl_csv_trim(cell);
    bool is_list = take_brackets(&cell);
    while (cell.size) {
        fl_slice tag = fl_csv_trim(take_tag(&cell, delimiter, is_list));
        if (tag.size)
            FL_TRY(fl_labels_add(tags, csv, tag, err));
        while (cell.size && starts_with_space(cell))
            cell = fl_is_space(*cell.data) ? (fl_slice){cell.data + 1, cell.size - 1}
                                           : fl_csv_trim(cell);
    }
    return FL_OK;
}

fl_status fl_tags_add_list(fl_labels *tags, const fl_csv *csv, const fl_value *list,
                           fl_error *err) {
    size_t count = list->kind == FL_KIND_ARRAY ? (size_t)list->shape[0] : fl_member_count(list);
    for (size_t i = 0; i < count; i++) {
        fl_value item = list->kind == FL_KIND_ARRAY ? fl_array_row(list, (int64_t)i)
                                                    : ((const fl_member *)list->data)[i].value;
        fl_cell cell;
        FL_TRY(fl_frame_cell(csv, &item, "a label", &cell, err));
        FL_TRY(fl_labels_add(tags, csv, fl_csv_trim(cell.text), err));
    }
    return FL_OK;
}

static fl_status refuse_separators(const fl_labels *tags, const fl_csv *csv, fl_error *err) {
    for (size_t i = 0; i < tags->distinct.strings.count; i++) {
        fl_slice tag = fl_strings_get(&tags->distinct.strings, i);
        char last = tag.data[tag.size - 1];
        if (last == ',' || last == ';' || last == '|')
            return fl_csv_fail(csv, tags->first_lines[i], err, FL_ERR_CORRUPT,
                               "the label '%.*s' ends with a separator; pass label_delim=\"%c\", "
                               "or if that is its name, " FL_OWN_CLASSES_REMEDY,
                               FL_SHOWN(tag), last);
    }
    return FL_OK;
}

static bool have_one_width(const fl_strings *texts) {
    for (size_t i = 1; i < texts->count; i++)
        if (fl_strings_get(texts, i).size != fl_strings_get(texts, 0).size)
            return false;
    return true;
}

/* *count is one more than the largest tag, or 0 unless each can be a place in a vector. */
static fl_status count_numbered(const fl_labels *tags, const fl_csv *csv, int64_t *count,
                                fl_error *err) {
    bool are_places = true, may_be_codes = have_one_width(&tags->distinct.strings);
    *count = 0;
    for (size_t i = 0; i < tags->distinct.strings.count; i++) {
        fl_slice tag = fl_strings_get(&tags->distinct.strings, i);
        fl_number number = {0};
        bool is_whole = fl_parse_number(tag, '.', &number) && number.is_whole;
        bool is_large = number.integer >= MOST_NUMBERED_CLASSES;
        const char *fault = !is_whole            ? "not a whole number"
                            : is_large           ? "too large for a place in a vector"
                            : number.integer < 0 ? "negative, and so no place in a vector"
                            : number.is_padded && !may_be_codes ? "not written as the others are"
                                                                : NULL;
        if (fault && !tags->are_own_classes)
            return fl_csv_fail(csv, tags->first_lines[i], err, FL_ERR_CORRUPT,
                               "the label '%.*s' is %s; correct it, or to number all labels as "
                               "names, " FL_OWN_CLASSES_REMEDY,
                               FL_SHOWN(tag), fault);
        are_places &= !fault && !number.is_padded;
        *count = are_places ? FL_MAX(*count, number.integer + 1) : 0;
    }
    return FL_OK;
}

fl_status fl_tags_find_classes(const fl_labels *tags, const fl_csv *csv, fl_classes *classes,
                               fl_error *err) {
    if (!tags->count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "%s: no row has a label; pass label=None, or name the classes", csv->file);
    if (!tags->are_own_classes)
        FL_TRY(refuse_separators(tags, csv, err));
    FL_TRY(fl_labels_find_classes(tags, csv, classes, err));
    if (classes->set.strings.count)
        return FL_OK;
    int64_t count;
    FL_TRY(count_numbered(tags, csv, &count, err));
    for (int64_t place = 0; place < count; place++) {
        char name[24];
        snprintf(name, sizeof name, "%" PRId64, place);
        if (fl_string_set_add(&classes->set, fl_slice_of(name)) < 0)
            return fl_fail_memory(err);
    }
    return count ? FL_OK : fl_classes_take_sorted(classes, &tags->distinct.strings, err);
}

/* ---- Rows ------------------------------------------------------------------------------------ */

fl_status fl_multi_hot_end_row(fl_multi_hot *self, const fl_labels *tags, fl_error *err) {
    if (!fl_reserve(&self->ends, &self->capacity, self->rows + 1, sizeof *self->ends))
        return fl_fail_memory(err);
    self->ends[self->rows++] = tags->count;
    return FL_OK;
}

/* A number from 0 to 1, or a word for one. */
static bool read_share(fl_slice text, char mark, double *out) {
    fl_number number;
    bool is_true = fl_slice_matches(text, "true");
    if (is_true || fl_slice_matches(text, "false"))
        number.real = is_true;
    else if (!fl_parse_number(text, mark, &number))
        return false;
    *out = number.real;
    return number.real >= 0 && number.real <= 1;
}

/* Read as tags, "0 1 0" would be the classes 0 and 1. */
static bool are_vectors_already(const fl_multi_hot *self, const fl_labels *tags) {
    bool are_vectors = self->ends[0] > 1;
    for (size_t i = 0; are_vectors && i < tags->distinct.strings.count; i++)
        are_vectors = read_share(fl_strings_get(&tags->distinct.strings, i), '.', &(double){0});
    for (size_t row = 0; are_vectors && row < self->rows; row++)
        are_vectors = self->ends[row] == (row + 1) * self->ends[0];
    return are_vectors;
}

fl_status fl_multi_hot_take_tags(fl_multi_hot *self, fl_labels *tags, const fl_csv *csv,
                                 const fl_classes *classes, fl_error *err) {
    if (!tags->are_own_classes && are_vectors_already(self, tags))
        return fl_csv_fail(csv, tags->first_lines[0], err, FL_ERR_CORRUPT,
                           "each row has %zu zeros and ones, which look like a vector and not like "
                           "names of classes; give each a column of its own, and list those in "
                           "label=",
                           self->ends[0]);
    self->width = (int64_t)classes->set.strings.count;
    return tags->count ? fl_labels_encode(tags, csv, classes, &self->tags, err) : FL_OK;
}

fl_status fl_multi_hot_add_columns(fl_multi_hot *self, const fl_csv *csv, const fl_layout *layout,
                                   fl_error *err) {
    size_t width = layout->class_column_count;
    self->width = (int64_t)width;
    if (!fl_reserve(&self->values, &self->capacity, (self->rows + 1) * width, sizeof(float)))
        return fl_fail_memory(err);
    for (size_t i = 0; i < width; i++) {
        size_t column = layout->class_columns[i];
        fl_slice cell = fl_csv_trim(csv->cells[column]);
        double share;
        /* No number with a mark between thousands is in this range, so either mark will do. */
        if (!read_share(cell, '.', &share) && !read_share(cell, ',', &share))
            return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                               "the label '%s' is '%.*s'; it must be 0, 1 or a number between them",
                               fl_strings_get(&layout->headers, column).data, FL_SHOWN(cell));
        self->values[self->rows * width + i] = share > 0 ? (float)share : 0; /* and never -0 */
    }
    self->rows++;
    return FL_OK;
}

fl_value fl_multi_hot_get(const fl_multi_hot *self, size_t row, fl_arena *arena) {
    size_t width = (size_t)self->width;
    if (self->values)
        return fl_array_value(FL_FLOAT32, 1, &self->width, self->values + row * width);
    float *values = fl_arena_alloc(arena, width, sizeof *values);
    if (values) {
        memset(values, 0, width * sizeof *values);
        for (size_t i = row ? self->ends[row - 1] : 0; i < self->ends[row]; i++)
            values[self->tags.numbers[i].integer] = 1;
    }
    return fl_array_value(FL_FLOAT32, 1, &self->width, values);
}

/* The order in which a row lists its tags does not count, as that of a Python set varies. */
uint64_t fl_multi_hot_hash(const fl_multi_hot *self) {
    uint64_t hash = fl_hash_add(0, (uint64_t)self->width);
    if (self->values)
        return fl_hash_bytes(hash, self->values, self->rows * (size_t)self->width * sizeof(float));
    for (size_t row = 0, i = 0; row < self->rows; row++) {
        uint64_t sum = 0;
        for (; i < self->ends[row]; i++)
            sum += fl_hash_add(0, (uint64_t)self->tags.numbers[i].integer);
        hash = fl_hash_add(hash, sum);
    }
    return hash;
}

size_t fl_multi_hot_memory_bytes(const fl_multi_hot *self) {
    return self->ends ? self->capacity * sizeof *self->ends +
                            self->ends[self->rows - 1] * sizeof *self->tags.numbers
                      : self->capacity * sizeof *self->values;
}

void fl_multi_hot_free(fl_multi_hot *self) {
    fl_free(self->values);
    fl_free(self->ends);
    fl_csv_column_free(&self->tags);
}
