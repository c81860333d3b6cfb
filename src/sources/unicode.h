/* Text encodings, and the order of names. */
#ifndef FL_SOURCES_UNICODE_H
#define FL_SOURCES_UNICODE_H

#include "base/error.h"
#include "data/strings.h"

bool fl_is_utf8(fl_slice text);
/* Whether a file is UTF-16 or UTF-32, by its first four bytes. Without a mark, plain letters in
 * those would pass for UTF-8. */
bool fl_starts_as_wide_text(fl_bytes head);

/* Orders names as Python's sorted() orders file names: by code point, where a byte that is not
 * UTF-8 counts as U+DC00 plus its value. */
int fl_compare_names(const char *a, const char *b);
/* Pointers to the names in that order, for fl_free(). NULL if memory ran out. */
const char **fl_sorted_names(const fl_strings *names);

/* Converts text to UTF-8. `encoding` is a name of iconv's. On failure too, *out is yours, for
 * fl_free(); it then holds what came before the bad character. */
fl_status fl_decode_text(fl_bytes encoded, const char *encoding, char **out, size_t *size_bytes,
                         fl_error *err);

#endif
