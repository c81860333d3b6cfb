/* The fields of records that name their own, as tf.Example and JSON objects do. The caller states
 * them, or they are inferred from the first records. */
#ifndef FL_SOURCES_RECORDS_FIELDS_H
#define FL_SOURCES_RECORDS_FIELDS_H

#include "data/sample.h"
#include "data/schema.h"
#include "data/strings.h"

#define FL_MAX_RECORD_FIELDS 4096
/* That inference looks at, unless the framework's limit in bytes comes first. */
#define FL_HEAD_RECORDS 16384

/* What the first records have under one name. */
typedef struct fl_field_stats {
    unsigned forms; /* bits of the format's own */
    size_t records;
    size_t fewest_items, most_items;
} fl_field_stats;

typedef struct fl_record_column {
    /* An array of at most one free dimension, or bytes or text. Those two with one dimension stand
     * for a list of them. */
    fl_value type;
    fl_field_stats seen;
} fl_record_column;

/* A zeroed struct has none. */
typedef struct fl_record_fields {
    fl_string_set names;
    fl_record_column *columns; /* one a name */
    size_t capacity;
    bool is_stated;
} fl_record_fields;

/* `kinds` lists the words that a type may start with, and ends with NULL. */
fl_status fl_record_fields_state(fl_record_fields *fields, const fl_record_field *stated,
                                 size_t count, const char *const *kinds, fl_error *err);
/* Notes that one more record has `item_count` items under a name. */
fl_status fl_record_fields_see(fl_record_fields *fields, fl_slice name, unsigned forms,
                               size_t item_count, fl_error *err);
/* Puts inferred fields in the order of their names. */
fl_status fl_record_fields_sort(fl_record_fields *fields, fl_error *err);
/* Lists them in an empty schema. Inferred ones make it irregular. */
fl_status fl_record_fields_describe(const fl_record_fields *fields, fl_schema *schema,
                                    fl_error *err);
void fl_record_fields_free(fl_record_fields *fields);

/* Appends a field that the first records lack, for the engine to refuse if it is not dropped. */
fl_status fl_sample_put_extra(fl_sample *sample, fl_slice name, fl_value value, fl_error *err);

/* Gives `type` the shape that holds `count` items. False if there is none. */
bool fl_fit_items(fl_value *type, size_t count);
/* As it would be stated, such as "int64[?, 4]" or "bytes[?]". */
fl_type_text fl_record_type_name(const fl_value *type);

/* ---- TensorFlow's tf.Example: named lists of int64, float32 or bytes ------------------------- */

fl_status fl_example_state(fl_record_fields *fields, const fl_record_field *stated, size_t count,
                           fl_error *err);
/* Fills in empty `fields`. It passes over damaged messages, unless all are. */
fl_status fl_example_infer(fl_record_fields *fields, const fl_bytes *messages, size_t count,
                           fl_error *err);
/* Appends the fields to an empty sample. They may point into `message` and `fields`. */
fl_status fl_example_parse(const fl_record_fields *fields, fl_bytes message, fl_sample *sample,
                           fl_error *err);

/* ---- A JSON object as a sample: each key is a field ------------------------------------------ */

fl_status fl_json_fields_state(fl_record_fields *fields, const fl_record_field *stated,
                               size_t count, fl_error *err);
/* Fills in empty `fields`. It passes over lines that are no objects, unless all are. */
fl_status fl_json_fields_infer(fl_record_fields *fields, const fl_bytes *lines, size_t count,
                               int64_t first_line, fl_error *err);
/* Appends the fields to an empty sample. They may point into `text` and `fields`. */
fl_status fl_json_fields_parse(const fl_record_fields *fields, fl_slice text, fl_sample *sample,
                               fl_error *err);

#endif
