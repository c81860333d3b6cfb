/* URIs as users write them: their providers, and the secrets that they may hold. Any thread. */
#ifndef FL_IO_PROVIDERS_URI_H
#define FL_IO_PROVIDERS_URI_H

#include "io/http/url.h"

fl_uri fl_uri_split(const char *uri);

/* Adds to a running hash the parameters of the query, but for those that may sign it. Fingerprints
 * depend on this, so it can never change. */
uint64_t fl_uri_hash_query(uint64_t hash, const fl_uri *uri);
/* Adds to a running hash what chooses the object in the query, and whose the URL is: its user and
 * password, or the long-term key that signed it. Signing it again changes nothing. */
uint64_t fl_uri_hash_access(uint64_t hash, const fl_uri *uri);
/* Whether a URI that a file names may take the options of `from`. Those of a URL may hold a bearer
 * token, so they stay with its scheme and host. */
bool fl_uri_may_inherit(const fl_uri *uri, const fl_uri *from);
/* The whole URI with that handle in place of its own. NULL if memory ran out. */
const char *fl_uri_with_options(const fl_uri *uri, fl_slice options, fl_arena *arena);
/* A copy of a path or a URI that is fit for messages: without a handle, a password or a signed
 * query. */
const char *fl_shown_uri(const char *uri, fl_arena *arena);
/* Puts a path or a URI, as fl_shown_uri() shows it, in front of the message. */
void fl_name_uri(fl_error *err, const char *uri);
/* Cuts the password and the query out of each URI in a message that quotes the user's input. */
void fl_hide_secrets(char *message);
/* Whether a line has an http(s) URL with what may be a password or a query, or a signature. */
bool fl_may_hold_secret(fl_slice text);

/* `root`, a slash and the parts, with slashes between them. After an http(s) root the parts are
 * encoded, and its query moves to the end. NULL if memory ran out. */
char *fl_uri_join(fl_slice root, const fl_slice *parts, size_t count, fl_arena *arena);

#endif
