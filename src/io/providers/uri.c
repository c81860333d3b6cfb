#include "io/providers/uri.h"

#include "io/providers/remote.h"

#include <string.h>

fl_uri fl_uri_split(const char *uri) {
    const fl_provider *provider = fl_provider_find((fl_slice){uri, strcspn(uri, ":/")});
    fl_uri parts = fl_uri_parse(uri, !provider || provider->has_urls);
    parts.provider = parts.scheme.size ? provider : NULL;
    if (parts.provider && provider->names_accounts &&
        !memchr(parts.user.data, ':', parts.user.size)) {
        parts.host = (fl_slice){parts.user.data, parts.user.size + parts.host.size};
        parts.user.size = 0;
    }
    if (parts.provider && provider->repository)
        provider->repository->split(&parts);
    return parts;
}

static char *put(char *end, fl_slice text) {
    memcpy(end, text.data, text.size);
    return end + text.size;
}

char *fl_uri_join(fl_slice root, const fl_slice *parts, size_t count, fl_arena *arena) {
    bool is_http = (root.size > 7 && memcmp(root.data, "http://", 7) == 0) ||
                   (root.size > 8 && memcmp(root.data, "https://", 8) == 0);
    size_t size_bytes = root.size + count + 1;
    for (size_t i = 0; i < count; i++)
        size_bytes += parts[i].size * (is_http ? 3 : 1);
    char *joined = fl_arena_alloc(arena, size_bytes, 1);
    if (!joined)
        return NULL;
    const char *mark = is_http ? memchr(root.data, '?', root.size) : NULL;
    const char *query = mark ? mark : root.data + root.size;
    char *end = put(joined, fl_slice_between(root.data, query));
    for (size_t i = 0; i < count; i++) {
        if (i || !is_http || end[-1] != '/')
            *end++ = '/';
        end = is_http ? fl_uri_encode_at(end, parts[i], "/") : put(end, parts[i]);
    }
    *put(end, fl_slice_between(query, root.data + root.size)) = '\0';
    return joined;
}

bool fl_uri_may_inherit(const fl_uri *uri, const fl_uri *from) {
    if (!uri->provider || uri->provider != from->provider || uri->options.size)
        return false;
    return !uri->provider->has_urls ||
           (fl_slice_equals(uri->scheme, from->scheme) && fl_slice_equals(uri->host, from->host));
}

const char *fl_uri_with_options(const fl_uri *uri, fl_slice options, fl_arena *arena) {
    return fl_arena_print(arena, "%.*s://%.*s%s", (int)uri->scheme.size, uri->scheme.data,
                          (int)options.size, options.data, uri->user.data);
}

const char *fl_shown_uri(const char *uri, fl_arena *arena) {
    fl_uri parts = fl_uri_split(uri);
    if (!parts.options.size && !parts.user.size && !parts.query.size)
        return fl_arena_copy(arena, uri, strlen(uri));
    return fl_arena_print(arena, "%.*s://%.*s%.*s%s", (int)parts.scheme.size, parts.scheme.data,
                          (int)parts.host.size, parts.host.data, (int)parts.path.size,
                          parts.path.data, parts.query.size ? "?..." : "");
}

void fl_name_uri(fl_error *err, const char *uri) {
    fl_arena arena = {0};
    const char *shown = fl_shown_uri(uri, &arena);
    if (shown)
        fl_error_prefix(err, "%s: ", shown);
    fl_arena_free(&arena);
}

static bool is_scheme_letter(char c) {
    return c && strchr("0123456789abcdefghijklmnopqrstuvwxyz", fl_lower(c));
}

void fl_hide_secrets(char *message) {
    for (char *at = message; (at = strstr(at, "://"));) {
        char *start = at;
        while (start > message && is_scheme_letter(start[-1]))
            start--;
        char *end = at + strcspn(at, " '");
        end -= *end == ' ' && strchr(":,", end[-1]); /* the message's own */
        char kept = *end;
        *end = '\0';
        fl_uri parts = fl_uri_split(start);
        *end = kept;
        if (!parts.scheme.size) {
            at++;
            continue;
        }
        size_t shown = parts.host.size + parts.path.size + (parts.query.size > 0);
        memmove(at + 3, parts.host.data, shown);
        memmove(at + 3 + shown, end, strlen(end) + 1);
        at += 3;
    }
}

/* For the scheme that ends at `end`, of which the text may hold only the last letters. */
static bool is_url_scheme(const char *text, const char *end) {
    const char *start = end;
    while (start > text && is_scheme_letter(start[-1]))
        start--;
    const fl_provider *provider = fl_provider_find(fl_slice_between(start, end));
    return !provider || provider->has_urls;
}

bool fl_may_hold_secret(fl_slice text) {
    static const char *const marks[] = {"Signature=", "sig=", "Security-Token="};
    bool is_in_url = false;
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        if (is_in_url && (c == '?' || c == '@'))
            return true;
        if (c == '\n')
            is_in_url = false;
        else if (c == '/' && i >= 3 && memcmp(text.data + i - 2, "://", 3) == 0)
            is_in_url |= is_url_scheme(text.data, text.data + i - 2);
        /* The text may start within a URL. */
        for (size_t m = 0; c == '=' && m < FL_COUNT(marks); m++) {
            size_t length = strlen(marks[m]);
            if (i + 1 >= length && memcmp(text.data + i + 1 - length, marks[m], length) == 0)
                return true;
        }
    }
    return false;
}

/* The ways to sign a URL: the parameter that gives each away, and the others that come with it.
 * Any further parameter may choose the object, and so is a part of its identity. */
static const struct {
    const char *mark;
    const char *const *names;
    const char *const *proofs; /* one of these must come with a mark that is an everyday word */
} signings[] = {
    {"X-Amz-Signature",
     (const char *const[]){"X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires",
                           "X-Amz-SignedHeaders", "X-Amz-Security-Token", NULL},
     NULL},
    {"X-Goog-Signature",
     (const char *const[]){"X-Goog-Algorithm", "X-Goog-Credential", "X-Goog-Date", "X-Goog-Expires",
                           "X-Goog-SignedHeaders", NULL},
     NULL},
    {"Signature",
     (const char *const[]){"AWSAccessKeyId", "GoogleAccessId", "Key-Pair-Id", "Policy", "Expires",
                           "x-amz-security-token", NULL},
     (const char *const[]){"AWSAccessKeyId", "GoogleAccessId", "Key-Pair-Id", "KeyName",
                           "OSSAccessKeyId", NULL}},
    {"sig", (const char *const[]){"se", "st", "skt", "ske", NULL},
     (const char *const[]){"sv", NULL}},
};

/* Steps from the '?' or '&' at *at to the end of the parameter after it. False if there is none. */
static bool next_parameter(const char **at, fl_slice *whole, fl_slice *name) {
    if (**at != '?' && **at != '&')
        return false;
    const char *start = *at + 1;
    *whole = (fl_slice){start, strcspn(start, "&#")};
    *name = (fl_slice){start, strcspn(start, "=&#")};
    *at = start + whole->size;
    return true;
}

/* The first parameter that has one of the names, with its value; or an empty slice. */
static fl_slice find_parameter(const char *query, const char *const *names) {
    fl_slice whole, name;
    for (const char *at = query; next_parameter(&at, &whole, &name);)
        if (fl_slice_matches_any(name, names))
            return whole;
    return (fl_slice){"", 0};
}

static uint64_t hash_unsigned(uint64_t hash, const char *query, bool needs_proof) {
    bool is_used[FL_COUNT(signings)];
    for (size_t i = 0; i < FL_COUNT(signings); i++)
        is_used[i] =
            find_parameter(query, (const char *const[]){signings[i].mark, NULL}).size &&
            (!needs_proof || !signings[i].proofs || find_parameter(query, signings[i].proofs).size);
    fl_slice whole, name;
    for (const char *at = query; next_parameter(&at, &whole, &name);) {
        bool signs = false;
        for (size_t i = 0; i < FL_COUNT(signings); i++)
            signs |= is_used[i] && (fl_slice_matches(name, signings[i].mark) ||
                                    fl_slice_matches_any(name, signings[i].names));
        if (!signs)
            hash = fl_hash_bytes(hash, whole.data, whole.size);
    }
    return hash;
}

uint64_t fl_uri_hash_query(uint64_t hash, const fl_uri *uri) {
    return uri->query.size ? hash_unsigned(hash, uri->query.data, false) : hash;
}

uint64_t fl_uri_hash_access(uint64_t hash, const fl_uri *uri) {
    hash = fl_hash_bytes(hash, uri->user.data, uri->user.size);
    if (!uri->query.size)
        return hash;
    const char *query = uri->query.data;
    fl_slice key =
        find_parameter(query, (const char *const[]){"X-Amz-Credential", "AWSAccessKeyId", NULL});
    /* A slash, which may be encoded, parts the key from the day of signing. */
    if (key.size &&
        !find_parameter(query, (const char *const[]){"X-Amz-Security-Token", NULL}).size)
        hash = fl_hash_bytes(hash, key.data, strcspn(key.data, "/%&#"));
    return hash_unsigned(hash, query, true);
}
