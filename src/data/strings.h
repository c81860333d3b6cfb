/* A flat column of strings: one arena of bytes, and an offset a string. */
#ifndef FL_DATA_STRINGS_H
#define FL_DATA_STRINGS_H

#include "base/memory.h"

/* Bytes that somebody else owns. They need not end with a zero. */
typedef struct fl_slice {
    const char *data;
    size_t size;
} fl_slice;

/* A zeroed struct is an empty column. String i starts at offsets[i], and a zero byte follows it. */
typedef struct fl_strings {
    char *bytes;
    uint64_t *offsets; /* count + 1 of them, once there is a string */
    size_t count;
    size_t byte_capacity;
    size_t offset_capacity;
} fl_strings;

/* False if memory ran out. It may move the strings that are there. */
bool fl_strings_add(fl_strings *strings, fl_slice text);
/* Adds empty strings until there are `count`. */
bool fl_strings_pad(fl_strings *strings, size_t count);
/* Gives back the room that was kept for growth. */
void fl_strings_shrink(fl_strings *strings);
void fl_strings_free(fl_strings *strings);

static inline fl_slice fl_strings_get(const fl_strings *strings, size_t index) {
    uint64_t start = strings->offsets[index];
    return (fl_slice){strings->bytes + start, strings->offsets[index + 1] - start - 1};
}

/* The bytes of all strings, with their zeros. */
static inline size_t fl_strings_text_bytes(const fl_strings *strings) {
    return strings->count ? strings->offsets[strings->count] : 0;
}

static inline size_t fl_strings_memory_bytes(const fl_strings *strings) {
    return strings->byte_capacity + strings->offset_capacity * sizeof *strings->offsets;
}

/* Distinct strings, numbered as they first came. A zeroed struct is an empty set. */
typedef struct fl_string_set {
    fl_strings strings;
    size_t *slots; /* a string's number plus 1, or 0 */
    size_t slot_count;
} fl_string_set;

/* The number of `text`, or -1 if it is absent. */
int64_t fl_string_set_find(const fl_string_set *set, fl_slice text);
/* The number of `text`, which is added if it is new, or -1 if memory ran out. */
int64_t fl_string_set_add(fl_string_set *set, fl_slice text);
void fl_string_set_free(fl_string_set *set);

static inline char fl_lower(char c) {
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

fl_slice fl_slice_of(const char *text);
bool fl_slice_equals(fl_slice a, fl_slice b);
/* These ignore the case of ASCII letters, whatever the locale. */
bool fl_slice_matches(fl_slice text, const char *word);
/* `words` ends with NULL. */
bool fl_slice_matches_any(fl_slice text, const char *const *words);

/* The arguments of "%.*s" that show the start of a slice in a message. */
#define FL_SHOWN(slice) (int)FL_MIN((slice).size, 200), (slice).data

#endif
