#include "base/text.h"

#include "base/printable.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Of one call that adds text for people. It holds any path. */
#define MOST_ADDED_BYTES 16384

fl_text fl_text_over(char *buffer, size_t capacity) {
    if (capacity)
        buffer[0] = '\0';
    return (fl_text){.data = buffer, .capacity = capacity};
}

static size_t format_for_people(char *end, size_t room, const char *format, va_list args)
    FL_PRINTF(3, 0);
static size_t format_for_people(char *end, size_t room, const char *format, va_list args) {
    char raw[MOST_ADDED_BYTES] = "";
    vsnprintf(raw, sizeof raw, format, args);
    bool ends_line = *format && format[strlen(format) - 1] == '\n';
    if (ends_line && *raw)
        raw[strlen(raw) - 1] = '\0';
    size_t length = fl_make_printable(raw, false, end, room);
    if (ends_line && length + 1 < room)
        memcpy(end + length, "\n", 2);
    return length + ends_line;
}

void fl_text_add(fl_text *text, const char *format, ...) {
    size_t room = text->length < text->capacity ? text->capacity - text->length : 0;
    char *end = room ? text->data + text->length : NULL;
    va_list args;
    va_start(args, format);
    int added = text->is_for_people ? (int)format_for_people(end, room, format, args)
                                    : vsnprintf(end, room, format, args);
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
