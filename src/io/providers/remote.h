/* Objects at any URI that has a provider, with no cache. Any thread.
 *
 * A missing object is FL_ERR_IO with ENOENT, which on_error may pass over. A missing container
 * (ENOENT), a denial (EACCES) and a server that stays away are FL_ERR_STORAGE, which it may not.
 * Messages do not name the object, and hold no secret. Calls that wait can be interrupted. */
#ifndef FL_IO_PROVIDERS_REMOTE_H
#define FL_IO_PROVIDERS_REMOTE_H

#include "base/hash.h"
#include "base/lock.h"
#include "data/sample.h"
#include "io/http/transfer.h"
#include "io/providers/uri.h"

extern const fl_provider fl_s3_provider, fl_gcs_provider, fl_azure_provider, fl_http_provider;
extern const fl_provider fl_hub_provider;

/* The table, up to a NULL. */
const fl_provider *const *fl_providers(void);
/* The provider of a scheme, or NULL. */
const fl_provider *fl_provider_find(fl_slice scheme);
/* Adds one to the table, before any other thread uses a URI. */
void fl_provider_register(const fl_provider *provider);
/* Refuses a URI whose scheme has no provider, and names those that have one. */
fl_status fl_provider_check(const char *uri, fl_error *err);
/* As fl_uri_split(), but it fails unless this build can make requests for the URI. */
fl_status fl_remote_split(const char *uri, fl_uri *out, fl_error *err);

/* False for a plain path. */
bool fl_remote_can_list(const char *uri);
/* Refuses a URI that fl_remote_put() cannot write. The message names it. */
fl_status fl_remote_check_writable(const char *uri, fl_error *err);

/* Starts a read of the transfer's extent, and does not wait. If it fails, `done` is not called. */
fl_status fl_remote_submit(fl_transfer *transfer, fl_error *err);

/* A transfer that its thread waits for. Zero it, and set the extent. */
typedef struct fl_awaited {
    fl_transfer transfer; /* first, so that `done` leads back here */
    fl_call call;         /* unless its method is NULL */
    int64_t timeout_ns;   /* if it is not 0, only this ends the wait early, and no interrupt does */
    pthread_mutex_t lock;
    pthread_cond_t ended;
    bool has_ended;
} fl_awaited;

fl_status fl_awaited_run(fl_awaited *awaited, fl_error *err);
/* Frees the reply of one that succeeded. */
void fl_awaited_free(fl_awaited *awaited);

fl_status fl_remote_stat(const char *uri, fl_revision *out, fl_error *err);
/* Learns whose keys a request for the URI would carry. It never waits: while the credentials
 * callback is at work on its first answer, it returns FL_PENDING. */
fl_status fl_remote_find_account(const char *uri, fl_error *err);
/* The same, waiting. */
fl_status fl_remote_await_account(const char *uri, fl_error *err);
/* Stands for the object in cache keys: its endpoint, its name and the account that reads it. Until
 * the account is known, it is a key that no other process has. Cheap. */
fl_hash128 fl_remote_identity(const char *uri);
/* The same for the bytes of one revision. In a repository they keep it from commit to commit, and
 * its `high` is that of the object. */
fl_hash128 fl_remote_identity_of(const char *uri, fl_revision revision);
/* The URL that a first request for the object goes to. It makes no request. */
fl_status fl_remote_address(const char *uri, fl_arena *arena, const char **out, fl_error *err);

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
int64_t fl_remote_listing_ns(const char *prefix);

/* Stores any number of bytes as an object. Readers see all of it or none. */
fl_status fl_remote_put(const char *uri, fl_bytes content, fl_error *err);

#endif
