/* A snapshot of how one provider is reached: its endpoint, credentials, proxies and timeouts. Each
 * request holds one, and providers read nothing else. Any thread. */
#ifndef FL_IO_HTTP_SETTINGS_H
#define FL_IO_HTTP_SETTINGS_H

#include "base/arena.h"
#include "base/error.h"
#include "data/strings.h"
#include "io/http/url.h"

typedef struct fl_keys {
    const char *access_key, *secret_key;
    const char *session_token; /* or, by itself, a bearer token */
} fl_keys;

/* Only `account` changes once they are made. Strings are "" where nothing is set. */
typedef struct fl_settings {
    /* The provider's `configure` may set these. */
    const char *problem;     /* why no request can be made, or NULL */
    const char *why_offline; /* the same, where the caches may still be read */
    const char *endpoint;    /* a URL, with no slash at its end */
    const char *realm;       /* stands for the endpoint in cache keys */
    fl_slice server_name;    /* for messages; empty if that is the URI's host */
    const char *region;      /* that is tried first */
    const char *ca_file;     /* the only authorities to trust */
    const char *ca_variable; /* that would set `ca_file` */
    fl_keys keys;
    fl_credentials_fn
        callback; /* at first the provider's; set it to NULL if `keys` are to be used */
    /* Stands for whose the keys are. With a callback, it is 0 until that has answered. */
    _Atomic uint64_t account;
    void *own; /* anything else, in the arena */

    const char *const *options; /* the source's own: names and values in turn, up to a NULL */
    const char *ca_folder;
    const char *http_proxy, *https_proxy, *no_proxy;
    int64_t retry_ns, stall_ns;
    int64_t listing_ns; /* the age up to which a stored listing is used again */
    void *callback_user;
    struct fl_renewal *renewal; /* what the callback gave, if there is one */

    fl_refs refs;
    fl_arena arena;
    bool lacks_memory;
    const char *files[2]; /* that they were read from */
    size_t file_count;
    uint64_t inputs_hash, files_hash;
} fl_settings;

/* The present settings of a URI's provider and options, for fl_settings_release(), or NULL if
 * memory ran out. Variables are checked in every call. Files are once a second, or in every call
 * that `checks_files`. */
fl_settings *fl_settings_get(const fl_uri *uri, bool checks_files);
/* The same, but their problem is an error. That is no fault of a sample, so on_error does not
 * apply. */
fl_status fl_settings_get_valid(const fl_uri *uri, bool checks_files, fl_settings **out,
                                fl_error *err);
/* Takes NULL. */
void fl_settings_release(fl_settings *settings);
/* As fl_set_credentials_callback(), for any provider. */
void fl_settings_set_callback(const struct fl_provider *provider, fl_credentials_fn callback,
                              void *user);
/* Makes a handle stand for options, for good; one that is known keeps those that it has. `options`
 * are `count` texts, names and values in turn. A `callback` takes the place of the provider's. */
fl_status fl_settings_add_options(const struct fl_provider *provider, const char *handle,
                                  const char *const *options, size_t count,
                                  fl_credentials_fn callback, void *user, bool *is_new,
                                  fl_error *err);

/* The rest is for `configure`. Texts last as long as the settings. Where memory runs out they are
 * empty, and the settings are thrown away. */

/* One of the source's own options. A flag is "true" or "false". */
const char *fl_option(const fl_settings *settings, const char *name, const char *otherwise);
bool fl_is_on(fl_slice value);
bool fl_option_is_on(const fl_settings *settings, const char *name);
/* Sets `endpoint` and `server_name` from a URL, or else a problem that names its `origin`. */
void fl_settings_set_endpoint(fl_settings *settings, const char *url, const char *origin);
/* An empty variable counts as none. base/environment.c lists those that can be read. */
const char *fl_variable(const char *name, const char *otherwise);
/* Returns text that was allocated from the settings' arena, or "" for NULL. */
const char *fl_settings_check(fl_settings *settings, const char *text);
#define FL_SETTINGS_PRINT(settings, ...)                                                           \
    fl_settings_check((settings), fl_arena_print(&(settings)->arena, __VA_ARGS__))
const char *fl_settings_expand_home(fl_settings *settings, const char *path);
/* The text of a file, which is empty if there is none. A change to it makes new settings. */
fl_slice fl_settings_read_file(fl_settings *settings, const char *path);

#endif
