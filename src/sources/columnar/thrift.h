/* Reads Thrift's compact protocol, in which Parquet writes its footer and its page headers. Bytes
 * that break it set `is_broken`, and from then on every read gives zero or nothing. */
#ifndef FL_SOURCES_COLUMNAR_THRIFT_H
#define FL_SOURCES_COLUMNAR_THRIFT_H

#include "base/memory.h"

typedef struct fl_thrift {
    fl_bytes rest;
    bool is_broken;
} fl_thrift;

/* A struct's field whose value comes next. It is zeroed before the first. */
typedef struct fl_thrift_field {
    int64_t id;
    int type;
} fl_thrift_field;

/* False at the struct's end. After true, one of the others must take the value. */
bool fl_thrift_next(fl_thrift *self, fl_thrift_field *field);
void fl_thrift_skip(fl_thrift *self, fl_thrift_field field);

/* These skip a value of another type, as Thrift's own readers do, and give zero. */
int64_t fl_thrift_number(fl_thrift *self, fl_thrift_field field); /* or a bool */
fl_bytes fl_thrift_bytes(fl_thrift *self, fl_thrift_field field);
/* Whether the fields of a struct come next. */
bool fl_thrift_struct(fl_thrift *self, fl_thrift_field field);
/* How many structs come next. It is at most the number of bytes that are left. */
size_t fl_thrift_structs(fl_thrift *self, fl_thrift_field field);

#endif
