/* TensorFlow's tf.Example: named lists of int64, float32 or bytes. */
#ifndef FL_SOURCES_RECORDS_EXAMPLE_H
#define FL_SOURCES_RECORDS_EXAMPLE_H

#include "sources/records/fields.h"

fl_status fl_example_state(fl_record_fields *fields, const fl_record_field *stated, size_t count,
                           fl_error *err);
/* Fills in empty `fields`. It passes over damaged messages, unless all are. */
fl_status fl_example_infer(fl_record_fields *fields, const fl_bytes *messages, size_t count,
                           fl_error *err);
/* Appends the fields to an empty sample. They may point into `message` and `fields`. */
fl_status fl_example_parse(const fl_record_fields *fields, fl_bytes message, fl_sample *sample,
                           fl_error *err);

#endif
