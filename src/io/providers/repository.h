/* What is known of a repository's files without a request. All of this may be called for any URI
 * that has a provider. Any thread. */
#ifndef FL_IO_PROVIDERS_REPOSITORY_H
#define FL_IO_PROVIDERS_REPOSITORY_H

#include "io/providers/remote.h"

/* As fl_repository_ops.find_copy. */
bool fl_repository_find_copy(const char *uri, fl_revision *revision,
                             char path[FL_LOCAL_PATH_BYTES]);

/* Whether its settings forbid requests. */
bool fl_repository_is_offline(const fl_uri *uri);
/* As fl_remote_stat(), but it asks only what neither a copy nor the cache folder can tell. */
fl_status fl_repository_stat(const char *uri, fl_revision *out, fl_error *err);
/* Keeps the revisions of files under a commit in the cache folder, since a repository counts each
 * request for one. Their URIs are `prefix` and a name. */
void fl_repository_remember(const char *prefix, const fl_objects *objects);

#endif
