/* Paths that are made from a template, such as "images/{id:06d}.jpg". It is a subset of Python's
 * str.format() with pathlib's attributes: {NAME}, then any of .parent, .name, .stem and .suffix,
 * then a width such as :06d. "{{" and "}}" are plain braces. Any thread. */
#ifndef FL_SOURCES_FILES_TEMPLATE_H
#define FL_SOURCES_FILES_TEMPLATE_H

#include "base/arena.h"
#include "base/error.h"
#include "data/strings.h"

#define FL_MAX_PLACEHOLDERS 16
#define FL_MAX_PATH_PARTS 4
/* With the zero at the end. A signed URL may be twice as long as any path. */
#define FL_FILLED_PATH_BYTES 8192

typedef enum fl_path_part {
    FL_PATH_WHOLE,
    FL_PATH_PARENT,
    FL_PATH_NAME,
    FL_PATH_STEM,
    FL_PATH_SUFFIX
} fl_path_part;

typedef struct fl_placeholder {
    fl_slice before;  /* the plain text since the last one */
    const char *name; /* may be empty */
    fl_path_part parts[FL_MAX_PATH_PARTS];
    bool is_number;
    size_t width; /* to which zeros fill a number */
} fl_placeholder;

typedef struct fl_template {
    fl_placeholder at[FL_MAX_PLACEHOLDERS];
    size_t count;
    fl_slice after;
} fl_template;

/* The result points into `arena`. */
fl_status fl_template_parse(const char *text, fl_arena *arena, fl_template *out, fl_error *err);
/* `values` has one text for each placeholder. Within an http(s) URL they are percent-encoded. If
 * the result starts with such a URL's folder, it ends with that URL's query. */
fl_status fl_template_fill(const fl_template *self, const fl_slice *values,
                           char out[FL_FILLED_PATH_BYTES], fl_error *err);

/* As pathlib has it, for a path without a query. */
fl_slice fl_path_part_of(fl_slice path, fl_path_part part);

static inline fl_template fl_template_of_part(fl_path_part part) {
    return (fl_template){
        .at = {{.before = {"", 0}, .name = "", .parts = {part}}}, .count = 1, .after = {"", 0}};
}

#endif
