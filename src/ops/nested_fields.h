/* The named values inside a field of JSON, a struct or a Python object, such as a target's "boxes".
 */
#ifndef FL_OPS_NESTED_FIELDS_H
#define FL_OPS_NESTED_FIELDS_H

#include "base/arena.h"
#include "data/value.h"

/* Both last until it returns. `type` has data only if it is text, and then not always. Lists of
 * numbers are arrays, objects and lists of them are FL_KIND_JSON, and a null is empty text. */
typedef void (*fl_nested_visitor)(void *user, const char *name, const fl_value *type);

/* Visits the value itself, under `name`, and those in it. One whose inside cannot be read, such as
 * a C program's opaque bytes, is visited as it is. It fails only if memory runs out. */
fl_status fl_visit_nested(const char *name, const fl_value *value, fl_arena *scratch,
                          fl_nested_visitor visit, void *user, fl_error *err);

#endif
