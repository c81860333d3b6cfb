#include "source/cells.h"

#include "base/hash.h"
#include "source/numbers.h"
#include "source/unicode.h"

#include <math.h>
#include <string.h>

fl_status fl_check_utf8(const fl_csv *csv, size_t line, fl_slice text, fl_error *err) {
    if (fl_is_utf8(text))
        return FL_OK;
    char shown[200];
    fl_text escaped = fl_text_over(shown, sizeof shown);
    for (size_t i = 0; i < FL_MIN(text.size, sizeof shown); i++) {
        unsigned char c = (unsigned char)text.data[i];
        fl_text_add(&escaped, c < 0x80 ? "%c" : "\\x%02x", c);
    }
    return fl_csv_fail(csv, line, err, FL_ERR_CORRUPT,
                       "'%s' is in an encoding other than UTF-8; save the file as \"CSV UTF-8\"",
                       shown);
}

/* ---- What a column's numbers have in common -------------------------------------------------- */

typedef struct number_survey {
    char mark;
    size_t numbers, missing, others;
    size_t first_missing, first_other, first_grouped; /* places in the column, where there is one */
    bool are_integers, are_whole, are_exact, any_padded;
    bool any_integer, any_grouped, any_clear_fraction;
} number_survey;

static number_survey survey_with(const fl_strings *texts, char mark) {
    number_survey found = {
        .mark = mark, .are_integers = true, .are_whole = true, .are_exact = true};
    for (size_t i = 0; i < texts->count; i++) {
        fl_slice text = fl_csv_trim(fl_strings_get(texts, i));
        fl_number number;
        if (!fl_parse_number(text, mark, &number) || isnan(number.real)) {
            if (fl_is_missing_value(text))
                found.first_missing = found.missing++ ? found.first_missing : i;
            else
                found.first_other = found.others++ ? found.first_other : i;
            continue;
        }
        found.numbers++;
        found.are_integers &= number.is_integer;
        found.are_whole &= number.is_whole;
        found.are_exact &= number.is_exact;
        found.any_integer |= number.is_integer;
        found.any_padded |= number.is_padded;
        found.first_grouped = found.any_grouped ? found.first_grouped : i;
        found.any_grouped |= number.may_be_grouped;
        found.any_clear_fraction |= !number.is_integer && !number.may_be_grouped;
    }
    return found;
}

/* Spreadsheets put semicolons between cells just where the comma is the decimal mark. Elsewhere,
 * "1,2" is more likely a list. */
static number_survey survey(const fl_strings *texts, const fl_csv *csv) {
    number_survey with_point = survey_with(texts, '.');
    if (!with_point.others || csv->delimiter != ';')
        return with_point;
    number_survey with_comma = survey_with(texts, ',');
    return with_comma.others < with_point.others ? with_comma : with_point;
}

/* 1.234 and 1,234 read both ways if no other fraction settles it, and the file may come from where
 * points part thousands: it has semicolons, or tabs and integers beside them. */
static bool is_ambiguous(const number_survey *found, const fl_csv *csv) {
    return (csv->delimiter == ';' || (csv->delimiter == '\t' && found->any_integer)) &&
           found->any_grouped && !found->any_clear_fraction;
}

static fl_cell_number to_number(fl_slice text, char mark, fl_dtype dtype) {
    fl_number number;
    if (!fl_parse_number(fl_csv_trim(text), mark, &number))
        return (fl_cell_number){.real = NAN};
    return dtype == FL_INT64 ? (fl_cell_number){.integer = number.integer}
                             : (fl_cell_number){.real = number.real};
}

/* ---- Columns --------------------------------------------------------------------------------- */

fl_status fl_cells_settle(fl_cells *cells, const fl_csv *csv, const char *name, fl_error *err) {
    fl_strings *texts = &cells->texts;
    number_survey found = survey(texts, csv);
    cells->dtype = found.are_integers && !found.missing ? FL_INT64 : FL_FLOAT64;
    if (found.others && found.numbers >= found.others && !found.any_padded)
        fl_notice("%s: the column '%s' stays text, since '%.100s' is not a plain number", csv->file,
                  name, fl_strings_get(texts, found.first_other).data);
    if (found.others || !found.numbers || found.any_padded ||
        (cells->dtype == FL_FLOAT64 && !found.are_exact)) {
        fl_strings_shrink(texts);
        return FL_OK;
    }
    if (is_ambiguous(&found, csv))
        fl_notice("%s: in the column '%s', %s is read as a fraction; if its mark parts thousands, "
                  "save the numbers without it",
                  csv->file, name, fl_strings_get(texts, found.first_grouped).data);
    cells->numbers = fl_alloc(texts->count, sizeof *cells->numbers);
    if (!cells->numbers)
        return fl_fail_memory(err);
    for (size_t i = 0; i < texts->count; i++)
        cells->numbers[i] = to_number(fl_strings_get(texts, i), found.mark, cells->dtype);
    fl_strings_free(texts);
    return FL_OK;
}

fl_value fl_cells_get(const fl_cells *cells, size_t row) {
    if (cells->numbers)
        return fl_array_value(cells->dtype, 0, NULL, &cells->numbers[row]);
    fl_slice text = fl_strings_get(&cells->texts, row);
    return fl_bytes_value(FL_KIND_TEXT, text.data, text.size);
}

size_t fl_cells_memory_bytes(const fl_cells *cells, size_t rows) {
    return cells->numbers ? rows * sizeof *cells->numbers : fl_strings_memory_bytes(&cells->texts);
}

uint64_t fl_cells_hash(const fl_cells *cells, size_t rows, uint64_t hash) {
    if (cells->numbers)
        return fl_hash_bytes(fl_hash_add(hash, cells->dtype), cells->numbers,
                             rows * sizeof *cells->numbers);
    return fl_hash_bytes(hash, cells->texts.bytes, fl_strings_text_bytes(&cells->texts));
}

void fl_cells_free(fl_cells *cells) {
    fl_strings_free(&cells->texts);
    fl_free(cells->numbers);
    *cells = (fl_cells){0};
}

/* ---- Labels ---------------------------------------------------------------------------------- */

fl_status fl_labels_add(fl_labels *labels, const fl_csv *csv, fl_slice label, fl_error *err) {
    if (!label.size)
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "the label is empty; fill it in, remove the row, or pass label=None");
    if (csv->has_line_break && memchr(label.data, '\n', label.size))
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT,
                           "the label has a line break in it; is a quote left open?");
    size_t known = labels->distinct.strings.count;
    if (!fl_reserve(&labels->rows, &labels->capacity, labels->count + 1, sizeof *labels->rows) ||
        !fl_reserve(&labels->first_lines, &labels->line_capacity, known + 1, sizeof(size_t)))
        return fl_fail_memory(err);
    int64_t place = fl_string_set_add(&labels->distinct, label);
    if (place < 0)
        return fl_fail_memory(err);
    labels->rows[labels->count++].integer = place;
    if ((size_t)place == known)
        labels->first_lines[known] = csv->line;
    return FL_OK;
}

static fl_status sort_into_classes(const fl_strings *distinct, fl_classes *classes, fl_error *err) {
    const char **names = (const char **)fl_alloc(distinct->count, sizeof *names);
    if (!names)
        return fl_fail_memory(err);
    for (size_t i = 0; i < distinct->count; i++)
        names[i] = fl_strings_get(distinct, i).data;
    fl_sort_names(names, distinct->count);
    fl_status status = fl_classes_take(classes, names, distinct->count, err);
    fl_free((void *)names);
    return status;
}

static fl_status label_by_name(const fl_labels *labels, const fl_csv *csv,
                               const fl_classes *classes, fl_cell_number *values, fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings;
    for (size_t i = 0; i < distinct->count; i++) {
        fl_slice name = fl_strings_get(distinct, i);
        values[i].integer = fl_string_set_find(&classes->set, name);
        if (values[i].integer >= 0)
            continue;
        FL_TRY(fl_check_utf8(csv, labels->first_lines[i], name, err));
        return fl_csv_fail(csv, labels->first_lines[i], err, FL_ERR_ARGUMENT,
                           "the label '%.*s' is not among the given classes", FL_SHOWN(name));
    }
    return FL_OK;
}

/* "Cat" beside "cat" is usually a slip, where "A" beside "a" is an alphabet. */
static fl_status notice_twins(const fl_labels *labels, const fl_csv *csv, fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings;
    bool blurs_accents =
        fl_has_combining_mark((fl_slice){distinct->bytes, fl_strings_text_bytes(distinct)});
    fl_string_set seen = {0};
    int64_t place = 0;
    size_t i = 0;
    for (; i < distinct->count; i++) {
        char folded[256];
        fl_slice name = fl_strings_get(distinct, i);
        if (name.size <= sizeof folded) {
            size_t size = fl_fold_spelling(name, blurs_accents, folded);
            name = size > 1 ? (fl_slice){folded, size} : name;
        }
        place = fl_string_set_add(&seen, name);
        if (place != (int64_t)i)
            break;
    }
    fl_string_set_free(&seen);
    if (place < 0)
        return fl_fail_memory(err);
    if (i < distinct->count)
        fl_notice(
            "%s, line %zu: the labels '%s' and '%s' look like two spellings of one name, but are "
            "two classes; pass classes= if that is meant",
            csv->file, labels->first_lines[i], fl_strings_get(distinct, i).data,
            fl_strings_get(distinct, (size_t)place).data);
    return FL_OK;
}

/* R and spreadsheets write a word where a label is missing, and a class for it shifts the others.
 * "NA" may also be a region, so this is no error, and "none" is too common a class to doubt. */
static void notice_missing(const fl_labels *labels, const fl_csv *csv) {
    const fl_strings *distinct = &labels->distinct.strings;
    for (size_t i = 0; i < distinct->count; i++) {
        fl_slice name = fl_strings_get(distinct, i);
        if (fl_is_missing_value(name) && !fl_slice_matches(name, "none")) {
            fl_notice("%s, line %zu: the label '%s' looks like a missing value, but is a class "
                      "of its own; pass classes= if that is meant",
                      csv->file, labels->first_lines[i], name.data);
            return;
        }
    }
}

static fl_status find_classes(const fl_labels *labels, const fl_csv *csv,
                              const number_survey *found, fl_classes *classes, fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings;
    for (size_t i = 0; i < distinct->count; i++)
        FL_TRY(fl_check_utf8(csv, labels->first_lines[i], fl_strings_get(distinct, i), err));
    FL_TRY(sort_into_classes(distinct, classes, err));
    notice_missing(labels, csv);
    if (!found->others || found->numbers < found->others)
        return notice_twins(labels, csv, err);
    fl_notice("%s, line %zu: the label '%s' is not a number, so all labels are taken as names and "
              "numbered in sorted order; pass classes= if that is meant",
              csv->file, labels->first_lines[found->first_other],
              fl_strings_get(distinct, found->first_other).data);
    return FL_OK;
}

static fl_status label_by_number(const fl_labels *labels, const fl_csv *csv,
                                 const number_survey *found, size_t class_count, fl_dtype dtype,
                                 fl_cell_number *values, fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings;
    if (found->missing)
        return fl_csv_fail(csv, labels->first_lines[found->first_missing], err, FL_ERR_CORRUPT,
                           "the label is '%s' where the others are numbers; fill it in, or remove "
                           "the row",
                           fl_strings_get(distinct, found->first_missing).data);
    if (is_ambiguous(found, csv))
        return fl_csv_fail(csv, labels->first_lines[found->first_grouped], err, FL_ERR_CORRUPT,
                           "the label %s could be a fraction or a count of thousands; save the "
                           "labels without marks for thousands, or with another number of decimals",
                           fl_strings_get(distinct, found->first_grouped).data);
    for (size_t i = 0; i < distinct->count; i++) {
        values[i] = to_number(fl_strings_get(distinct, i), found->mark, dtype);
        fl_number number;
        if (dtype == FL_FLOAT64 &&
            fl_parse_number(fl_strings_get(distinct, i), found->mark, &number) &&
            (!number.is_exact || isinf(number.real)))
            return fl_csv_fail(csv, labels->first_lines[i], err, FL_ERR_CORRUPT,
                               "the label %s is too large", fl_strings_get(distinct, i).data);
        if (class_count && (uint64_t)values[i].integer >= class_count)
            return fl_csv_fail(csv, labels->first_lines[i], err, FL_ERR_ARGUMENT,
                               "the label %s is outside the given classes, which are 0 to %zu",
                               fl_strings_get(distinct, i).data, class_count - 1);
    }
    return FL_OK;
}

/* Gives each distinct label its value. */
static fl_status choose_values(const fl_labels *labels, const fl_csv *csv, fl_classes *classes,
                               fl_cell_number *values, fl_dtype *dtype, fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings, *given = &classes->set.strings;
    number_survey found = survey(distinct, csv);
    bool are_numbers = found.numbers && !found.others;
    *dtype = FL_INT64;
    if (!given->count && !are_numbers) {
        FL_TRY(find_classes(labels, csv, &found, classes, err));
        return label_by_name(labels, csv, classes, values, err);
    }
    if (given->count) {
        /* Numbers count into the classes, unless the classes themselves are named by numbers. */
        bool all_named = true;
        for (size_t i = 0; i < distinct->count && all_named; i++)
            all_named = fl_string_set_find(&classes->set, fl_strings_get(distinct, i)) >= 0;
        if (all_named || !are_numbers || !found.are_whole || !survey(given, csv).others)
            return label_by_name(labels, csv, classes, values, err);
    }
    *dtype = found.are_whole ? FL_INT64 : FL_FLOAT64;
    return label_by_number(labels, csv, &found, given->count, *dtype, values, err);
}

fl_status fl_labels_settle(fl_labels *labels, const fl_csv *csv, fl_classes *classes, fl_cells *out,
                           fl_error *err) {
    fl_cell_number *values = fl_alloc(labels->distinct.strings.count, sizeof *values);
    if (!values)
        return fl_fail_memory(err);
    fl_status status = choose_values(labels, csv, classes, values, &out->dtype, err);
    if (status == FL_OK) {
        for (size_t i = 0; i < labels->count; i++)
            labels->rows[i] = values[labels->rows[i].integer];
        fl_cell_number *shrunk = fl_realloc(labels->rows, labels->count, sizeof *shrunk);
        out->numbers = shrunk ? shrunk : labels->rows;
        labels->rows = NULL;
    }
    fl_free(values);
    return status;
}

void fl_labels_free(fl_labels *labels) {
    fl_string_set_free(&labels->distinct);
    fl_free(labels->first_lines);
    fl_free(labels->rows);
}
