/* Text that is safe to show on a terminal, whatever names it holds. */
#ifndef FL_BASE_PRINTABLE_H
#define FL_BASE_PRINTABLE_H

#include <stdbool.h>
#include <stddef.h>

/* Copies `text`, with snprintf's rule for `capacity` and the result. Control characters, those that
 * reorder or break a line among them, are written as Python writes them: \n, \x1b, \u202e. With
 * `keeps_lines`, line feeds and tabs stay. A second pass changes nothing. */
size_t fl_make_printable(const char *text, bool keeps_lines, char *out, size_t capacity);

#endif
