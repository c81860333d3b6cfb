#include "base/printable.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The bytes of the first UTF-8 character. A byte that starts none stands for itself, as it does on
 * an 8-bit terminal. */
static size_t decode(const unsigned char *text, uint32_t *code) {
    size_t length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : *text >= 0xc2 ? 2 : 1;
    *code = length > 1 ? *text & (0x7fU >> length) : *text;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) {
            *code = *text;
            return 1;
        }
        *code = *code << 6 | (text[i] & 0x3fU);
    }
    return length;
}

static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

size_t fl_make_printable(const char *text, bool keeps_lines, char *out, size_t capacity) {
    size_t length = 0;
    while (*text) {
        uint32_t code;
        size_t taken = decode((const unsigned char *)text, &code);
        char shown[16] = "";
        if (!is_control(code) || (keeps_lines && (code == '\n' || code == '\t')))
            memcpy(shown, text, taken);
        else if (code == '\n' || code == '\r' || code == '\t')
            snprintf(shown, sizeof shown, "\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : 't');
        else
            snprintf(shown, sizeof shown, code > 0xff ? "\\u%04x" : "\\x%02x", (unsigned)code);
        for (const char *c = shown; *c; c++, length++)
            if (length + 1 < capacity)
                out[length] = *c;
        text += taken;
    }
    if (capacity)
        out[length < capacity ? length : capacity - 1] = '\0';
    return length;
}
