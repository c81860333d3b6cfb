/* Small parts of the parsers of text. A function that takes something removes it from *text. */
#ifndef FL_SOURCES_SLICES_H
#define FL_SOURCES_SLICES_H

#include "data/strings.h"

#include <string.h>

#define FL_UTF8_BOM "\xef\xbb\xbf"

static inline fl_slice fl_as_slice(fl_bytes bytes) {
    return (fl_slice){(const char *)bytes.data, bytes.size};
}

/* As isspace(), whatever the locale. */
static inline bool fl_is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static inline bool fl_starts_with(fl_slice text, const char *prefix) {
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static inline bool fl_ends_with(fl_slice text, const char *suffix) {
    size_t size = strlen(suffix);
    return text.size >= size && memcmp(text.data + text.size - size, suffix, size) == 0;
}

static inline bool fl_take_prefix(fl_slice *text, const char *prefix) {
    if (!fl_starts_with(*text, prefix))
        return false;
    *text = (fl_slice){text->data + strlen(prefix), text->size - strlen(prefix)};
    return true;
}

/* Takes the first suffix that matches, in any letter case. The list is NULL, or ends with NULL. */
static inline bool fl_take_suffix(fl_slice *text, const char *const *suffixes) {
    for (; suffixes && *suffixes; suffixes++) {
        size_t size = strlen(*suffixes);
        if (text->size >= size &&
            fl_slice_matches((fl_slice){text->data + text->size - size, size}, *suffixes)) {
            text->size -= size;
            return true;
        }
    }
    return false;
}

static inline fl_slice fl_take_digits(fl_slice *text) {
    fl_slice digits = {text->data, 0};
    while (digits.size < text->size && text->data[digits.size] >= '0' &&
           text->data[digits.size] <= '9')
        digits.size++;
    *text = (fl_slice){text->data + digits.size, text->size - digits.size};
    return digits;
}

/* Adds the digits to the end of *value. False if it overflows. */
static inline bool fl_append_digits(fl_slice digits, int sign, int64_t *value) {
    for (size_t i = 0; i < digits.size; i++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, sign * (digits.data[i] - '0'), value))
            return false;
    return true;
}

/* A path up to its last slash, which is included. */
static inline fl_slice fl_folder_of(fl_slice path) {
    while (path.size && path.data[path.size - 1] != '/')
        path.size--;
    return path;
}

#endif
