/* Whole files, mapped or read, and their paths. A remote one comes through the cache, at the
 * revision that its server has now. Errors name the file. Any thread. */
#ifndef FL_IO_WHOLE_H
#define FL_IO_WHOLE_H

#include "base/error.h"
#include "base/memory.h"
#include "local/mapped.h"

/* fl_mapped_open() for a path or a URI. The copy of a remote object counts as used while it is
 * read, so that it is not evicted. */
fl_status fl_map_file(const char *uri, size_t most_copied_bytes, fl_mapped_file **out,
                      fl_error *err);

#define FL_SCREENED_BYTES ((size_t)4 << 20)
/* May refuse a file by all that has been read of it, whose last FL_SCREENED_BYTES are new. */
typedef fl_status (*fl_screen)(void *user, fl_bytes so_far, fl_error *err);

/* Reads a file or a pipe to its end, unless `screen` fails. That may be NULL, and sees no remote
 * object. *data is yours, for fl_free(). No cache folder gets the parts of an object that list
 * signed URLs. */
fl_status fl_read_file(const char *path, fl_screen screen, void *user, char **data,
                       size_t *size_bytes, fl_error *err);

/* A path that names the same thing from any working folder, with no slash at its end unless it is
 * "/". Links stay as they are, and so does the rest of a URI. *out is yours, for fl_free(). */
fl_status fl_absolute_path(const char *path, char **out, fl_error *err);

/* Whether `path`, taken from `folder` unless it is absolute, names anything. In a remote
 * folder that takes a request. A `path` that is itself a URI is not looked up. */
bool fl_path_exists(const char *folder, const char *path);
/* Whether it names a regular file, or a link to one. */
bool fl_is_file(const char *folder, const char *path);

#endif
