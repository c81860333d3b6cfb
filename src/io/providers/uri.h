/* The parts of a URI, and percent-encoding. In every build. Any thread. */
#ifndef FL_IO_PROVIDERS_URI_H
#define FL_IO_PROVIDERS_URI_H

#include "base/arena.h"
#include "base/error.h"
#include "data/strings.h"

typedef struct fl_uri {
    fl_slice scheme; /* empty for a plain path, which is then all in `path` */
    fl_slice user;   /* with its password and its '@' */
    fl_slice host;   /* with its port; or the bucket */
    fl_slice path;   /* from its first slash on */
    fl_slice query;  /* from its '?' or '#' on. In s3:// these are ordinary letters of a key */
    bool is_s3;
} fl_uri;

fl_uri fl_uri_split(const char *uri);

/* Adds to a running hash the parameters of the query, but for those that may sign it. Fingerprints
 * depend on this, so it can never change. */
uint64_t fl_uri_hash_query(uint64_t hash, const fl_uri *uri);
/* Adds to a running hash what chooses the object in the query, and whose the URL is: its user and
 * password, or the lasting S3 key that signed it. Signing it again changes nothing. */
uint64_t fl_uri_hash_access(uint64_t hash, const fl_uri *uri);
/* Whether the path ends as those of gzip files do. */
bool fl_uri_names_gzip(const fl_uri *uri);
/* Puts a path or a URI, as fl_shown_uri() shows it, in front of the message. */
void fl_name_uri(fl_error *err, const char *uri);
/* Cuts the password and the query out of each URI in a message that quotes the user's input. */
void fl_hide_secrets(char *message);
/* Whether a line has an http(s) URL with what may be a password or a query, or a signature. */
bool fl_may_hold_secret(fl_slice text);

/* A copy with %XX for every byte but letters, digits, "-._~" and those in `kept`; or NULL. */
char *fl_uri_encode(fl_slice text, const char *kept, fl_arena *arena);
/* Formats into the arena. NULL if memory ran out. */
char *fl_arena_print(fl_arena *arena, const char *format, ...) FL_PRINTF(2, 3);

/* `root`, a slash and the parts, with slashes between them. After an http(s) root the parts are
 * encoded, and its query moves to the end. NULL if memory ran out. */
char *fl_uri_join(fl_slice root, const fl_slice *parts, size_t count, fl_arena *arena);

#endif
