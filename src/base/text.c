#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

fl_text fl_text_over(char *buffer, size_t capacity) {
    if (capacity)
        buffer[0] = '\0';
    return (fl_text){buffer, capacity, 0};
}

void fl_text_add(fl_text *text, const char *format, ...) {
    size_t room = text->length < text->capacity ? text->capacity - text->length : 0;
    va_list args;
    va_start(args, format);
    int added = vsnprintf(room ? text->data + text->length : NULL, room, format, args);
    va_end(args);
    if (added > 0)
        text->length += (size_t)added;
}

void fl_text_add_json(fl_text *text, const char *string) {
    fl_text_add(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\')
            fl_text_add(text, "\\u%04x", *c);
        else
            fl_text_add(text, "%c", *c);
    }
    fl_text_add(text, "\"");
}
