/* The parts of a URI, and percent-encoding. Any thread. */
#ifndef FL_IO_HTTP_URL_H
#define FL_IO_HTTP_URL_H

#include "base/arena.h"
#include "base/error.h"
#include "data/strings.h"

typedef struct fl_uri {
    fl_slice scheme; /* empty for a plain path, which is then all in `path` */
    fl_slice user;   /* with its password and its '@' */
    fl_slice host;   /* with its port; or a store's container, such as a bucket */
    fl_slice path;   /* from its first slash on */
    fl_slice query;  /* from its '?' or '#' on */
    const struct fl_provider *provider; /* of its scheme, if fl_uri_split() found one */
    fl_slice options; /* the handle of base/handle.h, which lies before `user`; or empty */
} fl_uri;

/* Unless `is_url`, '?' and '#' are ordinary letters of the path. */
fl_uri fl_uri_parse(const char *uri, bool is_url);
/* Whether the path ends as those of gzip files do. */
bool fl_uri_names_gzip(const fl_uri *uri);

/* Whether two URLs have one scheme, host and port. Never if the second has a user. */
bool fl_uri_has_origin_of(const fl_uri *first, const fl_uri *second);
/* Whether a URL is https, or one of this machine: where nobody can listen in. */
bool fl_uri_is_confidential(const fl_uri *url);

/* What has a meaning in a URL, and so is not encoded in one that is passed on. */
#define FL_URL_MARKS "!#$%&'()*+,/:;=?@[]"

/* A copy with %XX for every byte but letters, digits, "-._~" and those in `kept`; or NULL. */
char *fl_uri_encode(fl_slice text, const char *kept, fl_arena *arena);
/* The same into a buffer of three times the size, with no zero at the end, which it returns. */
char *fl_uri_encode_at(char *into, fl_slice text, const char *kept);
/* Undoes %XX into a buffer, which may be the text itself, and returns the zero at the end. NULL for
 * a broken escape, or one of a zero byte. */
char *fl_uri_decode_at(char *into, const char *text, bool is_plus_space);
/* Formats into the arena. NULL if memory ran out. */
char *fl_arena_print(fl_arena *arena, const char *format, ...) FL_PRINTF(2, 3);

static inline fl_slice fl_slice_between(const char *start, const char *end) {
    return (fl_slice){start, (size_t)(end - start)};
}

static inline fl_slice fl_slice_after(fl_slice text, size_t count) {
    return (fl_slice){text.data + count, text.size - count};
}

#endif
