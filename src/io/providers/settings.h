/* What the environment and the AWS files say at one moment. Any thread. */
#ifndef FL_IO_PROVIDERS_SETTINGS_H
#define FL_IO_PROVIDERS_SETTINGS_H

#include "base/arena.h"
#include "base/error.h"

#define FL_REGION_BYTES 64

typedef struct fl_keys {
    const char *access_key, *secret_key, *session_token; /* "" where there is none */
} fl_keys;

/* What the credentials callback gave. It belongs to keys.c. */
typedef struct fl_grant fl_grant;

/* It never changes, but for `grant` and `account`. Strings are "" where nothing is set. */
typedef struct fl_settings {
    fl_refs refs;
    fl_arena arena;
    uint64_t variables_hash, files_hash;
    const char *files[2];

    const char *problem, *s3_problem; /* why no request, or none to S3, can be made; or NULL */
    const char *endpoint;             /* with no slash at its end */
    const char *region;
    const char *addressing_style;
    bool uses_fips, uses_dualstack;
    const char *ca_file, *ca_folder;
    const char *http_proxy, *https_proxy, *no_proxy;
    int64_t retry_ns, stall_ns;
    int64_t listing_ns; /* the age up to which a stored listing is used again */
    fl_keys keys;
    fl_credentials_fn callback; /* NULL unless it is where the keys come from */
    void *callback_user;
    fl_grant *grant; /* if there is a callback */
    /* Stands for whose the keys are. It is 0 until the callback has answered. */
    _Atomic uint64_t account;
} fl_settings;

/* The settings of now, for fl_settings_release(), or NULL if memory ran out. Variables are looked
 * at in every call. Files are once a second, or in every call that `checks_files`. */
fl_settings *fl_settings_get(bool checks_files);
void fl_settings_release(fl_settings *settings);

/* A value for `account`. Names of different kinds never give the same one. */
uint64_t fl_account_of(const char *kind, const char *name);
/* Whether it can be a part of a host name and of a signature. */
bool fl_is_region(const char *text);
/* Whether they can go into a header. */
bool fl_keys_are_printable(const fl_keys *keys);

#endif
