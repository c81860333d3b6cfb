/* What is known about the fields of every sample before any is made. */
#ifndef FL_DATA_SCHEMA_H
#define FL_DATA_SCHEMA_H

#include "data/roles.h"
#include "data/value.h"

typedef struct fl_field_spec {
    char name[FL_MAX_NAME_BYTES + 1];
    fl_value type;    /* with no data but its source's members; its shape may hold FL_FREE_DIM */
    bool is_loose;    /* even the dtype and the number of dimensions may differ from `type` */
    bool is_ragged;   /* a batch lists these arrays, and does not stack them */
    bool is_nullable; /* a value may be null, or have nulls where `type` has numbers */
    bool is_large;    /* a source's values that are worth leaving unread, as files are */
    bool is_declared; /* by the last plug-in's operation */
    uint64_t unit;    /* a hash of what a source's numbers stand for, such as class names; or 0 */
    int source_index; /* the source's field that this still equals, or -1 */
} fl_field_spec;

/* A zeroed struct is an empty schema. */
typedef struct fl_schema {
    fl_field_spec *fields;
    size_t count;
    size_t capacity;
    bool is_open; /* a user's function has run, so samples may hold fields not listed here */
    /* The source lists the fields that its first samples have. One that lacks a field when it is
     * needed, or ends with other fields or types, is a bad sample, and not a wrong pipeline. */
    bool is_irregular;
    bool has_clips; /* an operation has made one, which a function may have moved anywhere */
    char taken_file[FL_MAX_NAME_BYTES + 1]; /* that the last plug-in's operation reads in ranges */
    fl_roles roles;
    /* The fields that a batch lists even after a function, which leaves their types unknown. */
    char (*listed)[FL_MAX_NAME_BYTES + 1];
    size_t listed_count, listed_capacity;
} fl_schema;

/* Adds a source's next field. A name that is taken, reserved or too long is an error. */
fl_status fl_schema_add(fl_schema *schema, const char *name, fl_value type, fl_error *err);
/* The same for an array with a free dimension, which is ragged. */
fl_status fl_schema_add_ragged(fl_schema *schema, const char *name, fl_value type, fl_error *err);
/* Adds or replaces a computed field, which is not ragged. */
fl_status fl_schema_put(fl_schema *schema, const char *name, fl_value type, bool is_loose,
                        fl_error *err);
fl_field_spec *fl_schema_find(const fl_schema *schema, const char *name);
/* Adds a name to `listed`, where it stays until an operation computes that field. */
fl_status fl_schema_keep_listed(fl_schema *schema, const char *name, fl_error *err);
char *fl_schema_find_listed(const fl_schema *schema, const char *name);
void fl_schema_remove(fl_schema *schema, const char *name);
fl_status fl_schema_copy(fl_schema *copy, const fl_schema *schema, fl_error *err);
void fl_schema_free(fl_schema *schema);

/* Refuses a name that no field may have. */
fl_status fl_check_field_name(const char *name, fl_error *err);
/* Whether every sample has the same array type here. */
bool fl_spec_is_fixed(const fl_field_spec *spec);
/* Such as "image: bytes, label: int64". */
void fl_schema_describe(const fl_schema *schema, fl_text *text);
/* Refuses a field that no sample can have. An open schema may have any. */
fl_status fl_schema_require(const fl_schema *schema, const char *name, fl_error *err);
/* Fails with a message that lists the fields that do exist. */
fl_status fl_schema_fail_missing(const fl_schema *schema, const char *name, fl_error *err);

#endif
