#include "sources/manifest/columns.h"

#include "base/hash.h"
#include "sources/files/class_checks.h"
#include "sources/numbers.h"
#include "sources/slices.h"
#include "sources/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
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
                       "'%s' is in an encoding other than UTF-8; save the file as \"CSV UTF-8\", "
                       "or name it, as in encoding=\"cp1252\"",
                       shown);
}

/* ---- What a column's numbers have in common -------------------------------------------------- */

typedef struct notation {
    char mark;      /* before the fraction */
    char separator; /* of thousands, besides those that are never a decimal mark; or 0 */
} notation;

/* The length of the separator of thousands that `text` starts with, or 0. */
static size_t separator_bytes(fl_slice text, notation written) {
    static const char *const others[] = {"\u00a0", "\u202f", "'", "\u2019"};
    for (size_t i = 0; i < FL_COUNT(others); i++)
        if (fl_starts_with(text, others[i]))
            return strlen(others[i]);
    return text.size && text.data[0] == written.separator;
}

/* Copies a number such as -1.234.567,8 without its separators. 0 unless it is grouped in threes. */
static size_t copy_ungrouped(fl_slice text, notation written, char *into) {
    size_t size = 0, groups = 0, digits = 0, at = 0;
    if (text.data[0] == '-')
        into[size++] = text.data[at++];
    for (size_t start = at; at < text.size && text.data[at] != written.mark;) {
        size_t skipped = separator_bytes((fl_slice){text.data + at, text.size - at}, written);
        if (skipped && (groups++ ? digits != 3 : !digits || digits > 3 || text.data[start] == '0'))
            return 0;
        digits = skipped ? 0 : digits + 1;
        if (!skipped)
            into[size++] = text.data[at];
        at += FL_MAX(skipped, 1);
    }
    memcpy(into + size, text.data + at, text.size - at);
    return groups && digits == 3 ? size + text.size - at : 0;
}

static bool read_number(fl_slice text, notation written, fl_number *out) {
    char plain[64];
    text = fl_csv_trim(text);
    if (fl_parse_number(text, written.mark, out))
        return true;
    if (!text.size || text.size > sizeof plain ||
        (text.data[0] != '-' && !strchr("123456789", text.data[0])))
        return false;
    bool is_number =
        fl_parse_number((fl_slice){plain, copy_ungrouped(text, written, plain)}, written.mark, out);
    out->may_be_grouped = false;
    out->is_separated = true;
    return is_number;
}

fl_slice fl_plain_integer(fl_slice text, char digits[FL_INTEGER_BYTES]) {
    fl_number number;
    bool is_number = read_number(text, (notation){'.', 0}, &number) ||
                     (read_number(text, (notation){',', 0}, &number) && !number.may_be_grouped);
    if (!is_number || !number.is_whole || number.is_padded)
        return text;
    snprintf(digits, FL_INTEGER_BYTES, "%" PRId64, number.integer);
    return fl_slice_of(digits);
}

typedef struct number_survey {
    notation written;
    size_t numbers, missing, others;
    size_t first_missing, first_other, first_grouped; /* places in the column, where there is one */
    bool are_integers, are_whole, are_exact, any_padded;
    bool any_integer, any_grouped, any_clear_fraction, any_separated;
} number_survey;

static number_survey survey_with(const fl_strings *texts, notation written) {
    number_survey found = {
        .written = written, .are_integers = true, .are_whole = true, .are_exact = true};
    for (size_t i = 0; i < texts->count; i++) {
        fl_slice text = fl_csv_trim(fl_strings_get(texts, i));
        fl_number number;
        if (!read_number(text, written, &number) || isnan(number.real)) {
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
        found.any_separated |= number.is_separated;
        found.any_padded |= number.is_padded;
        found.first_grouped = found.any_grouped ? found.first_grouped : i;
        found.any_grouped |= number.may_be_grouped;
        found.any_clear_fraction |= !number.is_integer && !number.may_be_grouped;
    }
    return found;
}

/* A program writes fractions to one length or without zeros at their end, so "3,10" beside "1,2"
 * is a pair of numbers. */
static bool are_written_as_fractions(const fl_strings *texts) {
    size_t shortest = SIZE_MAX, longest = 0;
    bool any_zero = false;
    for (size_t i = 0; i < texts->count; i++) {
        const char *comma = strchr(fl_strings_get(texts, i).data, ',');
        size_t digits = comma ? strspn(comma + 1, "0123456789") : 0;
        shortest = digits ? FL_MIN(shortest, digits) : shortest;
        longest = FL_MAX(longest, digits);
        any_zero |= digits > 1 && comma[digits] == '0';
    }
    return !any_zero || shortest == longest;
}

/* Where the comma is the decimal mark, spreadsheets put semicolons or tabs between cells.
 * Elsewhere, "1,2" is more likely a list. */
static number_survey survey(const fl_strings *texts, const fl_csv *csv) {
    if (csv->decimal_mark)
        return survey_with(texts,
                           (notation){csv->decimal_mark, csv->decimal_mark == '.' ? ',' : '.'});
    number_survey with_point = survey_with(texts, (notation){'.', 0});
    if (!with_point.others ||
        !(csv->delimiter == ';' || (csv->delimiter == '\t' && are_written_as_fractions(texts))))
        return with_point;
    number_survey with_comma = survey_with(texts, (notation){',', 0});
    return with_comma.others < with_point.others ? with_comma : with_point;
}

/* 1.234 and 1,234 read both ways if no other fraction settles it, and the file may come from where
 * that mark separates thousands. */
static bool is_ambiguous(const number_survey *found, const fl_csv *csv) {
    return !csv->decimal_mark && found->any_grouped && !found->any_clear_fraction &&
           (csv->delimiter == ';' || found->written.mark == ',' ||
            (csv->delimiter == '\t' && found->any_integer));
}

#define AMBIGUITY                                                                                  \
    "could be a fraction or a count of thousands; say which with decimal=\".\" or decimal=\",\""

static fl_csv_number to_number(fl_slice text, notation written, fl_dtype dtype) {
    fl_number number;
    if (!read_number(text, written, &number))
        return (fl_csv_number){.real = NAN};
    return dtype == FL_INT64 ? (fl_csv_number){.integer = number.integer}
                             : (fl_csv_number){.real = number.real};
}

/* ---- Columns --------------------------------------------------------------------------------- */

fl_status fl_csv_column_infer_type(fl_csv_column *column, const fl_csv *csv, const char *name,
                                   fl_error *err) {
    fl_strings *texts = &column->texts;
    number_survey found = survey(texts, csv);
    column->dtype = found.are_integers && !found.missing ? FL_INT64 : FL_FLOAT64;
    if (found.others && found.numbers >= found.others && !found.any_padded)
        fl_notice("%s: the column '%s' stays text, since '%.100s' is not a plain number%s",
                  csv->file, name, fl_strings_get(texts, found.first_other).data,
                  strchr(fl_strings_get(texts, found.first_other).data, ',') && !csv->decimal_mark
                      ? "; decimal= says what its comma means"
                      : "");
    if (found.others || !found.numbers || found.any_padded ||
        (column->dtype == FL_FLOAT64 && !found.are_exact)) {
        fl_strings_shrink(texts);
        return FL_OK;
    }
    if (is_ambiguous(&found, csv))
        return fl_fail(err, FL_ERR_CORRUPT, "%s: in the column '%s', %s " AMBIGUITY, csv->file,
                       name, fl_strings_get(texts, found.first_grouped).data);
    /* Saved states hold a hash of the text of such a column. */
    if (found.any_separated || (found.written.mark == ',' && csv->delimiter != ';' &&
                                memchr(texts->bytes, ',', fl_strings_text_bytes(texts))))
        column->text_hash = fl_csv_column_hash(column, texts->count, name);
    column->numbers = fl_alloc(texts->count, sizeof *column->numbers);
    if (!column->numbers)
        return fl_fail_memory(err);
    for (size_t i = 0; i < texts->count; i++)
        column->numbers[i] = to_number(fl_strings_get(texts, i), found.written, column->dtype);
    fl_strings_free(texts);
    return FL_OK;
}

fl_value fl_csv_column_get(const fl_csv_column *column, size_t row) {
    if (column->numbers)
        return fl_array_value(column->dtype, 0, NULL, &column->numbers[row]);
    fl_slice text = fl_strings_get(&column->texts, row);
    return fl_bytes_value(FL_KIND_TEXT, text.data, text.size);
}

size_t fl_csv_column_memory_bytes(const fl_csv_column *column, size_t rows) {
    return column->numbers ? rows * sizeof *column->numbers
                           : fl_strings_memory_bytes(&column->texts);
}

uint64_t fl_csv_column_hash(const fl_csv_column *column, size_t rows, const char *name) {
    uint64_t hash = fl_hash_text(0, name);
    if (column->text_hash)
        return column->text_hash;
    if (column->numbers)
        return fl_hash_bytes(fl_hash_add(hash, column->dtype), column->numbers,
                             rows * sizeof *column->numbers);
    return fl_hash_bytes(hash, column->texts.bytes, fl_strings_text_bytes(&column->texts));
}

void fl_csv_column_free(fl_csv_column *column) {
    fl_strings_free(&column->texts);
    fl_free(column->numbers);
    *column = (fl_csv_column){0};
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

static fl_status label_by_name(const fl_labels *labels, const fl_csv *csv,
                               const fl_classes *classes, fl_csv_number *values, fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings;
    for (size_t i = 0; i < distinct->count; i++) {
        fl_slice name = fl_strings_get(distinct, i);
        values[i].integer = fl_string_set_find(&classes->set, name);
        char digits[FL_INTEGER_BYTES];
        if (values[i].integer < 0 && !memchr(name.data, ',', name.size))
            values[i].integer = fl_string_set_find(&classes->set, fl_plain_integer(name, digits));
        if (values[i].integer >= 0)
            continue;
        FL_TRY(fl_check_utf8(csv, labels->first_lines[i], name, err));
        return fl_csv_fail(csv, labels->first_lines[i], err, FL_ERR_ARGUMENT,
                           "the label '%.*s' is not among the given classes", FL_SHOWN(name));
    }
    return FL_OK;
}

static size_t count_numeric_rows(const fl_labels *labels, notation written) {
    size_t count = 0;
    for (size_t i = 0; i < labels->count; i++)
        count +=
            read_number(fl_strings_get(&labels->distinct.strings, (size_t)labels->rows[i].integer),
                        written, &(fl_number){0});
    return count;
}

static fl_status refuse_stray_word(const fl_labels *labels, const number_survey *found,
                                   size_t *place, fl_error *err) {
    if (!found->others || !found->numbers ||
        (found->numbers < found->others &&
         2 * count_numeric_rows(labels, found->written) <= labels->count))
        return FL_OK;
    *place = found->first_other;
    return fl_fail(
        err, FL_ERR_CORRUPT,
        "the label '%.*s' is not a number, as most are; correct it or remove the row, or "
        "to number all labels as names, " FL_OWN_CLASSES_REMEDY,
        FL_SHOWN(fl_strings_get(&labels->distinct.strings, *place)));
}

/* Each of these would add a class, and so shift the others. */
static fl_status refuse_suspect_labels(const fl_labels *labels, const fl_csv *csv,
                                       const number_survey *found, fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings;
    size_t place = 0;
    fl_status status = fl_refuse_missing(distinct, &place, err);
    if (status == FL_OK)
        status = fl_refuse_percentages(distinct, &place, err);
    if (status == FL_OK)
        status = fl_refuse_similar_names(distinct, &place, err);
    if (status == FL_OK)
        status = fl_refuse_tags(&labels->distinct, &place, err);
    if (status == FL_OK)
        status = refuse_stray_word(labels, found, &place, err);
    if (status == FL_OK)
        status = fl_refuse_placeholder(distinct, &place, err);
    if (status == FL_ERR_CORRUPT)
        fl_csv_blame(csv, labels->first_lines[place], err);
    return status;
}

/* In a TSV, "1,2" beside "1" and "2" may as well be two tags. */
static bool may_be_tags(const fl_string_set *distinct) {
    for (size_t i = 0; i < distinct->strings.count; i++) {
        const char *label = fl_strings_get(&distinct->strings, i).data, *comma = strchr(label, ',');
        if (comma &&
            fl_string_set_find(distinct, (fl_slice){label, (size_t)(comma - label)}) >= 0 &&
            fl_string_set_find(distinct, fl_slice_of(comma + 1)) >= 0)
            return true;
    }
    return false;
}

static number_survey survey_labels(const fl_labels *labels, const fl_csv *csv) {
    number_survey found = survey(&labels->distinct.strings, csv);
    if (found.written.mark == ',' && !csv->decimal_mark && csv->delimiter == '\t' &&
        (labels->are_own_classes || may_be_tags(&labels->distinct)))
        return survey_with(&labels->distinct.strings, (notation){'.', 0});
    return found;
}

static bool are_numbers(const number_survey *found) {
    return found->numbers && !found->others;
}

bool fl_labels_are_numbers(const fl_labels *labels, const fl_csv *csv) {
    number_survey found = survey_labels(labels, csv);
    return are_numbers(&found);
}

fl_status fl_labels_find_classes(const fl_labels *labels, const fl_csv *csv, fl_classes *classes,
                                 fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings;
    number_survey found = survey_labels(labels, csv);
    if (are_numbers(&found))
        return FL_OK;
    for (size_t i = 0; i < distinct->count; i++)
        FL_TRY(fl_check_utf8(csv, labels->first_lines[i], fl_strings_get(distinct, i), err));
    if (!labels->are_own_classes)
        FL_TRY(refuse_suspect_labels(labels, csv, &found, err));
    return fl_classes_take_sorted(classes, distinct, err);
}

static fl_status label_by_number(const fl_labels *labels, const fl_csv *csv,
                                 const number_survey *found, size_t class_count, fl_dtype dtype,
                                 fl_csv_number *values, fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings;
    if (found->missing)
        return fl_csv_fail(csv, labels->first_lines[found->first_missing], err, FL_ERR_CORRUPT,
                           "the label is '%s' where the others are numbers; fill it in, or remove "
                           "the row",
                           fl_strings_get(distinct, found->first_missing).data);
    if (is_ambiguous(found, csv))
        return fl_csv_fail(csv, labels->first_lines[found->first_grouped], err, FL_ERR_CORRUPT,
                           "the label %s " AMBIGUITY,
                           fl_strings_get(distinct, found->first_grouped).data);
    for (size_t i = 0; i < distinct->count; i++) {
        values[i] = to_number(fl_strings_get(distinct, i), found->written, dtype);
        fl_number number;
        if (dtype == FL_FLOAT64 &&
            read_number(fl_strings_get(distinct, i), found->written, &number) &&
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
static fl_status choose_values(const fl_labels *labels, const fl_csv *csv,
                               const fl_classes *classes, fl_csv_number *values, fl_dtype *dtype,
                               fl_error *err) {
    const fl_strings *distinct = &labels->distinct.strings, *given = &classes->set.strings;
    number_survey found = survey_labels(labels, csv);
    *dtype = FL_INT64;
    if (given->count) {
        /* Numbers count into the classes, unless the classes themselves are named by numbers. */
        bool all_named = true;
        for (size_t i = 0; i < distinct->count && all_named; i++)
            all_named = fl_string_set_find(&classes->set, fl_strings_get(distinct, i)) >= 0;
        if (all_named || !are_numbers(&found) || !found.are_whole || !survey(given, csv).others)
            return label_by_name(labels, csv, classes, values, err);
    }
    *dtype = found.are_whole ? FL_INT64 : FL_FLOAT64;
    return label_by_number(labels, csv, &found, given->count, *dtype, values, err);
}

fl_status fl_labels_encode(fl_labels *labels, const fl_csv *csv, const fl_classes *classes,
                           fl_csv_column *out, fl_error *err) {
    fl_csv_number *values = fl_alloc(labels->distinct.strings.count, sizeof *values);
    if (!values)
        return fl_fail_memory(err);
    fl_status status = choose_values(labels, csv, classes, values, &out->dtype, err);
    if (status == FL_OK) {
        for (size_t i = 0; i < labels->count; i++)
            labels->rows[i] = values[labels->rows[i].integer];
        fl_csv_number *shrunk = fl_realloc(labels->rows, labels->count, sizeof *shrunk);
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
