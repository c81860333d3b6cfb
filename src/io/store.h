/* Bytes by URI. A path is a local file, and a URI with a scheme goes to its provider. Any thread.
 */
#ifndef FL_IO_STORE_H
#define FL_IO_STORE_H

#include "base/hash.h"
#include "data/extent.h"

/* Refuses a URI whose scheme has no store. */
fl_status fl_store_check(const char *uri, fl_error *err);
/* Whether the URI has a scheme, and so is no path. */
bool fl_is_remote(const char *uri);
/* What the cache knows a file by: its absolute path, or its URI and account. */
fl_hash128 fl_store_identity(const char *uri);

/* The messages of these two do not name the file; the caller does. A wait for the network can be
 * interrupted, as base/interrupt.h says. */
fl_status fl_store_stat(const char *uri, fl_revision *out, fl_error *err);
/* Remote bytes come through the cache. It adds to *io, which may be NULL. */
fl_status fl_store_read(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                        fl_io *io, fl_error *err);
/* The same by fl_store_ops.read_async, if the store has that and `async` is not NULL. */
fl_status fl_store_read_async(const fl_extent *extent, bool may_wait, fl_async *async,
                              fl_arena *arena, fl_bytes *out, fl_io *io, fl_error *err);
/* Tells every store. */
void fl_stores_notify(fl_store_event event);
/* Starts to bring a range of a remote object into the cache, for a read that will follow, if the
 * object's revision is known. It never waits. */
void fl_store_prefetch(const fl_extent *extent);

/* Applies the cache's variables of now. False if this process has read no remote data. */
bool fl_store_refresh(void);

/* A process asks once for the revision of a remote object that is read without one, and keeps it.
 */
/* Forgets all revisions, unless there are more than `most`. False if it has not. */
bool fl_store_forget_all(size_t most);
/* False if the account is not known yet, and so neither is the object. */
bool fl_store_forget(const char *uri);

#endif
