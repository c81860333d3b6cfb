/* Caffe's Datum: one image or array, and a label. */
#ifndef FL_SOURCES_RECORDS_DATUM_H
#define FL_SOURCES_RECORDS_DATUM_H

#include "data/sample.h"

typedef enum fl_datum_content {
    FL_DATUM_PIXELS,  /* "image": uint8[H, W, C] */
    FL_DATUM_ENCODED, /* "image": the bytes of a file */
    FL_DATUM_FLOATS,  /* "data": float32[C, H, W] */
} fl_datum_content;

typedef struct fl_datum {
    fl_datum_content content;
    int64_t channels, height, width; /* each at least 1, unless it is encoded */
    int64_t label;
    bool has_other_fields;
    fl_bytes data;
    fl_bytes message;
} fl_datum;

/* Checks a message, to which *out then points. */
fl_status fl_datum_read(fl_bytes message, fl_datum *out, fl_error *err);
/* The name of the field that holds the content, and its type with free dimensions. */
const char *fl_datum_field_name(const fl_datum *datum);
fl_value fl_datum_type(const fl_datum *datum);
/* Appends that field and "label". */
fl_status fl_datum_append(const fl_datum *datum, bool reverses_channels, fl_sample *sample,
                          fl_error *err);

#endif
