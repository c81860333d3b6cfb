/* A manifest's columns: text as it is read, and then the type that the whole column has. */
#ifndef FL_SOURCES_MANIFEST_COLUMNS_H
#define FL_SOURCES_MANIFEST_COLUMNS_H

#include "sources/files/images.h"
#include "sources/manifest/csv.h"

typedef union fl_csv_number {
    int64_t integer;
    double real;
} fl_csv_number;

/* A zeroed struct is an empty column of text. */
typedef struct fl_csv_column {
    fl_strings texts;
    fl_csv_number *numbers; /* if set, the column is these, of `dtype` */
    fl_dtype dtype;
    uint64_t text_hash; /* if set, it stands for the numbers in fingerprints */
} fl_csv_column;

/* Turns the text into int64 or float64, if that loses nothing. */
fl_status fl_csv_column_infer_type(fl_csv_column *column, const fl_csv *csv, const char *name,
                                   fl_error *err);
fl_value fl_csv_column_get(const fl_csv_column *column, size_t row);
size_t fl_csv_column_memory_bytes(const fl_csv_column *column, size_t rows);
uint64_t fl_csv_column_hash(const fl_csv_column *column, size_t rows, const char *name);
void fl_csv_column_free(fl_csv_column *column);

#define FL_INTEGER_BYTES 24

/* The digits of the whole number that a column of numbers would read the text as: "7" for "7.0" or
 * "7,0". Any other text, such as "007", comes back as it is. Splits by key depend on this, so it
 * can never change. */
fl_slice fl_plain_integer(fl_slice text, char digits[FL_INTEGER_BYTES]);

/* The column of labels while it is read. A zeroed struct is empty. */
typedef struct fl_labels {
    fl_string_set distinct;
    size_t *first_lines; /* one a distinct label */
    size_t line_capacity;
    fl_csv_number *rows; /* each row's place in `distinct` */
    size_t count, capacity;
    bool are_own_classes; /* the caller has said that each text is a class, however it looks */
} fl_labels;

fl_status fl_labels_add(fl_labels *labels, const fl_csv *csv, fl_slice label, fl_error *err);
bool fl_labels_are_numbers(const fl_labels *labels, const fl_csv *csv);
/* Fills empty `classes` with the labels, sorted, unless they are numbers. */
fl_status fl_labels_find_classes(const fl_labels *labels, const fl_csv *csv, fl_classes *classes,
                                 fl_error *err);
/* Moves the rows into `out` as numbers. `classes` may be empty only if the labels are numbers. */
fl_status fl_labels_encode(fl_labels *labels, const fl_csv *csv, const fl_classes *classes,
                           fl_csv_column *out, fl_error *err);
void fl_labels_free(fl_labels *labels);

/* Refuses text in a legacy encoding, since nothing in the file says which one it is. */
fl_status fl_check_utf8(const fl_csv *csv, size_t line, fl_slice text, fl_error *err);

#endif
