/* What stands for an object in the keys of the cache. */
#ifdef FL_HAVE_REMOTE

#include "storage/net/remote.h"
#include "storage/net/settings.h"
#include "storage/net/uri.h"

#include <string.h>

/* The ways to sign a URL: the parameter that gives each away, and the others that come with it.
 * Any further parameter may choose the object, and so is a part of its identity. */
static const struct {
    const char *mark;
    const char *const *names;
} signings[] = {
    {"X-Amz-Signature",
     (const char *const[]){"X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires",
                           "X-Amz-SignedHeaders", "X-Amz-Security-Token", NULL}},
    {"X-Goog-Signature",
     (const char *const[]){"X-Goog-Algorithm", "X-Goog-Credential", "X-Goog-Date", "X-Goog-Expires",
                           "X-Goog-SignedHeaders", NULL}},
    {"Signature", (const char *const[]){"AWSAccessKeyId", "GoogleAccessId", "Key-Pair-Id", "Policy",
                                        "Expires", "x-amz-security-token", NULL}},
    {"sig", (const char *const[]){"se", "st", "skt", "ske", NULL}},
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

static uint64_t hash_query(uint64_t hash, const char *query) {
    bool is_used[FL_COUNT(signings)] = {0};
    fl_slice whole, name;
    for (const char *at = query; next_parameter(&at, &whole, &name);)
        for (size_t i = 0; i < FL_COUNT(signings); i++)
            is_used[i] |= fl_slice_matches(name, signings[i].mark);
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

fl_hash128 fl_remote_identity(const char *uri) {
    fl_uri parts = fl_uri_split(uri);
    uint64_t seed = fl_hash_bytes(0, parts.scheme.data, parts.scheme.size);
    if (parts.is_s3) {
        /* Without memory, the key is one that nothing else has. */
        fl_settings *settings = fl_settings_get(false);
        seed = settings ? fl_hash_text(seed, settings->endpoint)
                        : fl_hash_add(seed, (uint64_t)fl_now_ns());
        fl_settings_release(settings);
    } else {
        seed = hash_query(seed, parts.query.data);
    }
    return fl_hash_bytes128(seed, parts.host.data, parts.host.size + parts.path.size);
}

#endif
