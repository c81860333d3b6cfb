/* Text that is built into the caller's buffer, with snprintf's rule: what does not fit is cut, and
 * `length` counts all of it. */
#ifndef FL_BASE_TEXT_H
#define FL_BASE_TEXT_H

#include "base/error.h"

typedef struct fl_text {
    char *data;
    size_t capacity;
    size_t length;
    /* Control characters are escaped, but for a line feed that ends a format. */
    bool is_for_people;
} fl_text;

fl_text fl_text_over(char *buffer, size_t capacity);
void fl_text_add(fl_text *text, const char *format, ...) FL_PRINTF(2, 3);
/* Adds a JSON string, with its quotes. Bytes past ASCII are copied as they are. */
void fl_text_add_json(fl_text *text, const char *string);

#endif
