/* What one kind of remote storage adds to HTTP. A provider is one fl_provider and one line in the
 * table of providers/remote.c. Its functions run on any thread, keep no state and do not wait,
 * except `configure` and `put`. */
#ifndef FL_IO_HTTP_PROVIDER_H
#define FL_IO_HTTP_PROVIDER_H

#include "data/extent.h"
#include "io/http/settings.h"
#include "io/http/url.h"

#include <feedline/cache.h>

#define FL_BEARER "Authorization: Bearer "

enum {
    FL_MAX_PROVIDERS = 8,
    FL_MAX_AUTH_HEADERS = 5,
    FL_REGION_BYTES = 64,
    FL_PAGE_TOKEN_BYTES = 8192,
};

/* One attempt at a request. */
typedef struct fl_attempt {
    const fl_settings *settings;
    fl_uri uri; /* with an empty path for the container itself */
    const char *method;
    const char *query;     /* the provider's own, from `list_query` or `put`; or "" */
    const char *body_hash; /* from `put`, or NULL */
    const char *region;    /* the last that `classify` named for the container, or the settings' */
    const char *url;       /* once `address` has made it */
    const char *range, *if_match; /* the values of those headers, or NULL */
    size_t body_bytes;
} fl_attempt;

typedef enum fl_refusal_kind {
    FL_REFUSAL_NONE,
    FL_REFUSAL_TRANSIENT, /* it is tried again after a pause */
    FL_REFUSAL_EXPIRED,   /* the credentials are renewed, and it is tried again */
    FL_REFUSAL_MOVED,     /* a HEAD of the container may name another region */
    FL_REFUSAL_ABSENT,
    FL_REFUSAL_DENIED,
    FL_REFUSAL_OTHER,
} fl_refusal_kind;

/* A reply that may be a failure. Texts are shown to the user, so they hold no secret. */
typedef struct fl_refusal {
    int status;
    const fl_strings *headers; /* for fl_header() */
    fl_bytes body;             /* or its start */
    bool was_authorized;

    fl_refusal_kind kind;         /* at first, what the status alone says */
    uint64_t pause_seconds;       /* before the next attempt; at first, that of Retry-After */
    char code[64];                /* the server's name for the error, or "" */
    char region[FL_REGION_BYTES]; /* where the container is, or "" */
    const char *advice;           /* for a denial, or NULL */
    const char *missing;          /* what is absent, such as "bucket"; NULL for the object */
    const char *remedy;           /* for what is `missing`, or NULL */

    const fl_settings *settings;
    bool is_elsewhere; /* it comes from another host, to which a redirect led */
} fl_refusal;

typedef struct fl_page_request {
    fl_slice prefix;
    const char *token;   /* "" for the first page */
    bool groups_folders; /* keys with a further slash may come as their prefix up to it */
    bool wants_one;      /* the first key is enough */
} fl_page_request;

/* One page of a listing. A zeroed struct is empty. */
typedef struct fl_page {
    fl_strings keys, prefixes; /* whole and decoded */
    fl_revision *revisions;    /* one a key */
    size_t revision_capacity;
    char token[FL_PAGE_TOKEN_BYTES]; /* for the next page; "" on the last */
} fl_page;

/* What a store of versioned repositories adds. Its listings are of whole folders. Its first URL of
 * a file says which revision that is, and redirects to the bytes. */
typedef struct fl_repository_ops {
    const char *tag_header, *size_header; /* of such a redirect */
    /* Moves the end of `host`, so that it is a repository with its branch or commit. */
    void (*split)(fl_uri *uri);
    /* Whether it names a commit, under which nothing ever changes. */
    bool (*is_pinned)(const fl_uri *uri);
    /* The path of the file in another program's cache. *revision is the one that is wanted, or zero
     * for the present one, which it then gets. */
    bool (*find_copy)(const fl_uri *uri, const fl_settings *settings, fl_revision *revision,
                      char path[FL_LOCAL_PATH_BYTES]);
    /* All the repository's files, from such a cache, in a zeroed page. FL_END if it has no list. */
    fl_status (*list_copy)(const fl_uri *uri, const fl_settings *settings, fl_page *out,
                           fl_error *err);
} fl_repository_ops;

typedef struct fl_provider {
    const char *schemes[4]; /* up to a NULL */
    bool has_urls;          /* else a path is a plain key, in which '?' and '%' mean nothing */
    bool names_accounts;    /* so `a@b` is all host, unless it has a password's colon */
    /* For messages. NULL if it takes none; else objects are cached for each endpoint and account.
     * A URL has them only from its source's options. */
    const char *credentials_name;
    /* The headers of `authorize` go only to the scheme, host and port of the first URL. */
    bool follows_redirects;
    const char *revision_header; /* its value names a revision, as in listings */
    bool tags_every_object;      /* so a reply without that header is no object */
    const char *version_header;  /* a line for every request, or NULL */

    const char *const
        *option_names; /* that `configure` gives to fl_option(), up to a NULL; or NULL */

    /* Fills in the provider's part of new settings. */
    void (*configure)(fl_settings *settings);
    /* Refuses a URI that is malformed. */
    fl_status (*check)(const fl_uri *uri, bool is_listing, fl_error *err);
    /* Why these settings cannot serve the URI, or NULL. It may be NULL itself. */
    const char *(*find_problem)(const fl_uri *uri, const fl_settings *settings);
    /* The URL of the attempt, or NULL if memory ran out. */
    const char *(*address)(const fl_attempt *attempt, fl_arena *arena);
    /* Sets the lines of the headers that authorize it, or none for anonymous access. False if
     * memory ran out. NULL if it takes no credentials. */
    bool (*authorize)(const fl_attempt *attempt, const fl_keys *keys,
                      const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena);
    /* Refines the kind. It also sees some replies with the status 200, and most are no failure. */
    void (*classify)(fl_refusal *refusal);
    /* Whether a reply is of a directory, and so for `classify`. NULL if none is served. */
    bool (*is_directory)(const fl_strings *headers);

    /* These two are NULL if it cannot list. The query is for a GET of the container, and NULL if
     * memory ran out. The page is zeroed. */
    const char *(*list_query)(const fl_page_request *request, fl_arena *arena);
    fl_status (*parse_page)(fl_bytes body, const fl_strings *headers, fl_page *out, fl_error *err);
    /* As fl_remote_put(), or NULL if it cannot write. */
    fl_status (*put)(const char *uri, fl_bytes content, fl_error *err);
    const fl_repository_ops *repository; /* or NULL */
} fl_provider;

static inline bool fl_uri_is_pinned(const fl_uri *uri) {
    return uri->provider && uri->provider->repository && uri->provider->repository->is_pinned(uri);
}

/* For `configure`. The token may also be "" or "false" for none, or the option's text for an
 * object, which leaves it to the callback. */
void fl_take_bearer_token(fl_settings *settings, fl_slice token);
/* An `authorize` that sends the session token as a bearer token, if there is one. */
bool fl_authorize_bearer(const fl_attempt *attempt, const fl_keys *keys,
                         const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena);

/* The value of a reply's header, with a zero after it; or "". */
fl_slice fl_header(const fl_strings *headers, const char *name);
/* The tag of a revision with this ETag or other name, however that is quoted; 0 for an empty one.
 */
uint64_t fl_etag_hash(fl_slice etag);
/* False unless the text is a listing's size: 1 to 18 digits. */
bool fl_parse_size(fl_slice text, uint64_t *size_bytes);
void fl_page_free(fl_page *page);

#endif
