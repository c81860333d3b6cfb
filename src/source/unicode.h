/* Text encodings, and the order of names. */
#ifndef FL_SOURCE_UNICODE_H
#define FL_SOURCE_UNICODE_H

#include "data/strings.h"

bool fl_is_utf8(fl_slice text);
/* Whether a file is UTF-16 or UTF-32, by its first four bytes. Without a mark, plain letters in
 * those would pass for UTF-8. */
bool fl_starts_as_wide_text(fl_bytes head);

/* Orders names as Python's sorted() orders file names: by code point, where a byte that is not
 * UTF-8 counts as U+DC00 plus its value. */
int fl_compare_names(const char *a, const char *b);
void fl_sort_names(const char **names, size_t count);

bool fl_has_combining_mark(fl_slice text);
/* Writes a form of UTF-8 `text`, no longer than it, that ignores ASCII letter case, full-width
 * forms and a final full stop. With `blurs_accents`, all accented Latin letters are one, be they
 * written with a combining mark or not. The result is its length. */
size_t fl_fold_spelling(fl_slice text, bool blurs_accents, char *into);

/* Converts UTF-16 to UTF-8. `into` has room for 3 bytes for every 2. False at a broken character;
 * *written_bytes then counts what came before it. */
bool fl_utf16_to_utf8(fl_bytes text, bool is_big_endian, char *into, size_t *written_bytes);

#endif
