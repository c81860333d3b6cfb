/* Object storage. Include <feedline/feedline.h>, and not this file.
 *
 * A changed environment variable applies from the next call that starts a loader or reads on the
 * caller's thread. A missing object is FL_ERR_IO, a changed one FL_ERR_CHANGED, and any other
 * failure FL_ERR_STORAGE, with ENOENT or EACCES in `os_error` where one fits. */
#ifndef FEEDLINE_REMOTE_H
#define FEEDLINE_REMOTE_H

/* Keys for S3, or in `session_token` alone, an access token for another store. The library owns the
 * struct, and hands it over zeroed but for `size`. */
typedef struct fl_credentials {
    size_t size;
    int64_t expires_at; /* in seconds since 1970, or 0 for never */
    char access_key[256];
    char secret_key[256];
    char session_token[16384]; /* may stay empty */
    /* Whose the keys are, such as a role's ARN. Cached data is kept apart by it, so it should stay
     * the same when they are renewed. If it is empty, a process's first access key stands in. */
    char account[256];
} fl_credentials;

/* Fills in `out`, or leaves it alone for anonymous access. It runs on an I/O thread and may
 * take its time: only the requests that have no valid keys wait for it. The message of a failure
 * is shown to the user, so it must hold no secret. */
typedef fl_status (*fl_credentials_fn)(void *user, fl_credentials *out, fl_error *err);

/* Sets what is asked when the AWS variables and files give no keys, again shortly before its keys
 * expire, and when a server says that they have. There is one a process, and NULL removes it.
 * A call that has begun may outlast its replacement. Any thread, one at a time. */
FL_API void fl_set_credentials_callback(fl_credentials_fn callback, void *user);
/* The same for the store of a scheme, such as "gs" or "az". */
FL_API fl_status fl_set_credentials_callback_for(const char *scheme, fl_credentials_fn callback,
                                                 void *user, fl_error *err);

#endif
