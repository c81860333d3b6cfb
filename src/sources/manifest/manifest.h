/* What the source "manifest" shares with the method that makes one of a table in memory. */
#ifndef FL_SOURCES_MANIFEST_MANIFEST_H
#define FL_SOURCES_MANIFEST_MANIFEST_H

#include "io/providers/inherited.h"
#include "sources/files/images.h"

typedef struct fl_manifest_params {
    const char *file;
    fl_manifest_options options;
    int decimal;
    fl_inherited_params inherits;
} fl_manifest_params;

extern const fl_param fl_manifest_parameters[];
extern const fl_manifest_params fl_manifest_defaults;

/* Reads params->file, or else `frame`, whose `load` gives its fields whole. The result keeps a
 * reference to that. */
fl_status fl_manifest_open(fl_manifest_params *params, fl_table *frame, fl_table **out,
                           fl_error *err);

#endif
