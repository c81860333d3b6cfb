/* Listings of object storage that processes share through the cache folder. In every build. Any
 * thread. */
#ifndef FL_IO_NET_LISTED_H
#define FL_IO_NET_LISTED_H

#include "io/net/remote.h"

/* As fl_remote_list(), but if another process is listing the prefix, it waits and takes that
 * listing. It takes an older one only within fl_remote_listing_ns(), and none at all if `refresh`.
 */
fl_status fl_remote_list_cached(const char *prefix, bool refresh, fl_progress_fn progress,
                                void *user, fl_objects *out, fl_error *err);

/* Copies a stored listing into a zeroed *out, which needs fl_objects_free() in any case. False if
 * the bytes break the format, or memory ran out. */
bool fl_objects_parse(fl_bytes stored, fl_objects *out);

#endif
