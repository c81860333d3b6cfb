/* Objects at s3:// and http(s):// URIs, with no cache: signing, retries and resumed bodies. One
 * thread a process, started at need and again after a fork, runs all transfers. Any thread.
 *
 * A missing object is FL_ERR_IO with ENOENT, which on_error may pass over. A missing bucket
 * (ENOENT), a denial (EACCES) and a server that stays away are FL_ERR_STORAGE, which it may not.
 * Messages do not name the object, and hold no secret. Calls that wait can be interrupted. */
#ifndef FL_IO_PROVIDERS_REMOTE_H
#define FL_IO_PROVIDERS_REMOTE_H

#include "base/hash.h"
#include "base/meter.h"
#include "data/sample.h"
#include "data/strings.h"

typedef struct fl_transfer {
    /* The URI must last until `done`. A range may run past the end of an object whose revision is
     * not known, and then gives the bytes that there are. */
    fl_extent extent;
    uint64_t unless_tag; /* if the object has this tag, no bytes are wanted; or 0 */
    /* Called once, on the network thread, with no lock held. It must be quick, and may submit. */
    void (*done)(struct fl_transfer *transfer);

    /* The results. */
    fl_status status;
    fl_error error;
    fl_revision revision;
    bool is_unchanged; /* it has `unless_tag` */
    uint8_t *data;     /* yours, for fl_free() */
    size_t size_bytes;
    fl_io io;

    void *state; /* the network's own */
} fl_transfer;

/* Never waits. If it fails, `done` is not called. */
fl_status fl_remote_submit(fl_transfer *transfer, fl_error *err);
/* Ends a submitted transfer soon, with FL_ERR_INTERRUPTED, unless it has ended. The caller makes
 * sure that the transfer still exists. */
void fl_remote_cancel(fl_transfer *transfer);

fl_status fl_remote_stat(const char *uri, fl_revision *out, fl_error *err);
/* Learns whose keys a request for the URI would carry. It never waits: while the credentials
 * callback is at work on its first answer, it returns FL_PENDING. */
fl_status fl_remote_find_account(const char *uri, fl_error *err);
/* The same, waiting. */
fl_status fl_remote_await_account(const char *uri, fl_error *err);
/* Stands for the object in cache keys: its endpoint, its name and the account that reads it. Until
 * the account is known, it is a key that no other process has. Cheap. */
fl_hash128 fl_remote_identity(const char *uri);
/* The URL that a first request for an s3:// object goes to. It makes no request. */
fl_status fl_remote_address(const char *uri, fl_arena *arena, const char **out, fl_error *err);
/* A copy of a path or a URI that is fit for messages: without a password or a signed query. */
const char *fl_shown_uri(const char *uri, fl_arena *arena);

/* A zeroed struct is empty. */
typedef struct fl_objects {
    fl_strings names; /* from the prefix on, sorted by bytes */
    fl_revision *revisions;
} fl_objects;

/* All objects whose URI starts with `prefix`, at any depth. `progress` may be NULL. On failure too,
 * *out needs fl_objects_free(). */
fl_status fl_remote_list(const char *prefix, fl_progress_fn progress, void *user, fl_objects *out,
                         fl_error *err);
void fl_objects_free(fl_objects *objects);
/* As fl_remote_list(), but if another process is listing the prefix, it waits and takes that
 * listing. It takes an older one only within fl_remote_listing_ns(), and none at all if `refresh`.
 */
fl_status fl_remote_list_cached(const char *prefix, bool refresh, fl_progress_fn progress,
                                void *user, fl_objects *out, fl_error *err);

/* Copies a stored listing into a zeroed *out, which needs fl_objects_free() in any case. False if
 * the bytes break the format, or memory ran out. */
bool fl_objects_parse(fl_bytes stored, fl_objects *out);
/* The age up to which the settings let a stored listing be used again, or 0. */
int64_t fl_remote_listing_ns(void);

/* Stores any number of bytes as an object. Readers see all of it or none. */
fl_status fl_remote_put(const char *uri, fl_bytes content, fl_error *err);

#endif
