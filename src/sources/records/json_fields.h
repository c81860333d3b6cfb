/* A JSON object as a sample: each key is a field. */
#ifndef FL_SOURCES_RECORDS_JSON_FIELDS_H
#define FL_SOURCES_RECORDS_JSON_FIELDS_H

#include "sources/records/fields.h"

fl_status fl_json_fields_state(fl_record_fields *fields, const fl_record_field *stated,
                               size_t count, fl_error *err);
/* Fills in empty `fields`. It passes over texts that are no objects, unless all are. */
fl_status fl_json_fields_infer(fl_record_fields *fields, const fl_slice *texts, size_t count,
                               int64_t first_line, fl_error *err);
/* Appends the fields to an empty sample. They may point into `text` and `fields`. */
fl_status fl_json_fields_parse(const fl_record_fields *fields, fl_slice text, fl_sample *sample,
                               fl_error *err);

#endif
