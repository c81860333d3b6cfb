/* Following redirects, and going straight to their ends next time. Each hop is an attempt of its
 * own, so that it is decided here, not in libcurl, where credentials go. */
#ifdef FL_HAVE_REMOTE

#include "io/http/request.h"

#include <string.h>

/* A signed URL is given up a tenth of its life early, but no more than this. */
#define EXPIRY_MARGIN_NS (30 * FL_NS_PER_SECOND)

enum {
    MAX_HOPS = 10,
    MAX_DEAD_TARGETS = 2,
    MAX_FAILURES_OF_A_TARGET = 3,
    LONGEST_LIFE_SECONDS = 30 * 86400,
};

bool fl_redirect_recall(fl_request *r) {
    fl_free(r->target);
    r->target = NULL;
    r->is_target_kept = false;
    r->hops = 0;
    r->linked = (fl_revision){0};
    bool is_repository = r->uri.provider->repository;
    if (r->call || (!is_repository && (!(r->server.traits & FL_SERVER_REDIRECTS) ||
                                       r->dead_targets >= MAX_DEAD_TARGETS)))
        return true;
    fl_revision wanted = r->transfer->extent.revision;
    if (fl_uri_is_pinned(&r->uri))
        wanted = (fl_revision){0};
    else if (!fl_revision_is_known(wanted) || (r->phase != FL_ASK_BODY && !is_repository))
        return false;
    if (!fl_redirect_find(r->object, &wanted, &r->target))
        return false;
    r->is_target_kept = true;
    if (is_repository)
        r->linked = wanted;
    return true;
}

bool fl_reply_redirects(const fl_request *r) {
    int status = r->reply.status;
    return r->uri.provider->follows_redirects && r->reply.has_head &&
           ((status >= 301 && status <= 303) || status == 307 || status == 308) &&
           (!r->call || strcmp(r->call->method, "GET") == 0) &&
           fl_header(&r->headers, "location").size;
}

/* Without the user and password of `base`. NULL if memory ran out. */
static const char *join(const char *base, const char *location, fl_arena *arena) {
    fl_uri from = fl_uri_parse(base, true);
    if (location[0] == '/' && location[1] == '/')
        return fl_arena_print(arena, "%.*s:%s", FL_SHOWN(from.scheme), location);
    const char *path = from.path.data, *slash = NULL;
    size_t kept = location[0] == '/' ? 0 : from.path.size;
    bool is_in_folder = !strchr("/?#", location[0]);
    for (bool goes_up = is_in_folder; goes_up;) {
        slash = memrchr(path, '/', kept);
        kept = slash ? (size_t)(slash - path) : 0;
        while (strncmp(location, "./", 2) == 0)
            location += 2;
        goes_up = strncmp(location, "../", 3) == 0;
        location += goes_up ? 3 : 0;
    }
    return fl_arena_print(arena, "%.*s://%.*s%.*s%s%s", FL_SHOWN(from.scheme), (int)from.host.size,
                          from.host.data, (int)kept, path, is_in_folder ? "/" : "", location);
}

static uint64_t parameter_number(fl_slice query, const char *name) {
    size_t length = strlen(name);
    for (const char *at = query.data; (at = strpbrk(at, "?&")); at++)
        if (strncmp(at + 1, name, length) == 0 && at[length + 1] == '=')
            return fl_leading_number(fl_slice_of(at + length + 2));
    return FL_UNKNOWN;
}

/* A time is measured against the server's own clock, since this machine's may be wrong. */
static int64_t expiry_of(const fl_request *r) {
    fl_slice query = fl_uri_parse(r->target, true).query;
    uint64_t seconds =
        FL_MIN(parameter_number(query, "X-Amz-Expires"), parameter_number(query, "X-Goog-Expires"));
    uint64_t end = parameter_number(query, "Expires");
    time_t now = curl_getdate(fl_header(&r->headers, "date").data, NULL);
    if (now > 0 && end > (uint64_t)now)
        seconds = FL_MIN(seconds, end - (uint64_t)now);
    if (seconds > LONGEST_LIFE_SECONDS)
        return FL_NEVER;
    int64_t life_ns = (int64_t)seconds * FL_NS_PER_SECOND;
    return fl_now_ns() + life_ns - FL_MIN(life_ns / 10, EXPIRY_MARGIN_NS);
}

static CURLcode take_location(fl_request *r, const char *base, fl_arena *arena) {
    const char *url = fl_uri_encode(fl_header(&r->headers, "location"), FL_URL_MARKS, arena);
    if (url && !fl_uri_parse(url, true).scheme.size)
        url = join(base, url, arena);
    if (!url)
        return CURLE_OUT_OF_MEMORY;
    fl_slice scheme = fl_uri_parse(url, true).scheme;
    if (!fl_slice_matches(scheme, "https") && (r->is_secure || !fl_slice_matches(scheme, "http")))
        return CURLE_UNSUPPORTED_PROTOCOL;
    fl_free(r->target);
    r->target = fl_strdup(url);
    return r->target ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

CURLcode fl_redirect_follow(fl_request *r, const char *base) {
    if (++r->hops > MAX_HOPS)
        return CURLE_TOO_MANY_REDIRECTS;
    fl_arena arena = {0};
    CURLcode code = take_location(r, base, &arena);
    fl_arena_free(&arena);
    if (code != CURLE_OK)
        return code;
    r->target_expiry_ns = expiry_of(r);
    r->is_on_way = true;
    fl_server_update(&r->server, FL_SERVER_REDIRECTS, NULL);
    return CURLE_OK;
}

/* A repository signs the URL of a HEAD for any GET, and that of a GET perhaps only for its range.
 * Elsewhere a signed URL is good for one method, so only that of a GET is kept. */
void fl_redirect_keep(fl_request *r) {
    const fl_transfer *t = r->transfer;
    int64_t expiry_ns = r->target ? r->target_expiry_ns : FL_NEVER;
    if (r->call)
        return;
    if (r->uri.provider->repository) {
        if (r->phase != FL_ASK_HEAD)
            return;
        fl_redirect_remember(r->object, t->revision, r->target, expiry_ns);
        r->is_on_way = false;
        fl_reply_free(r); /* so that the object's other requests go ahead */
        r->linked = t->revision;
        r->is_on_way = r->is_target_kept = true;
        return;
    }
    if (!(r->server.traits & FL_SERVER_REDIRECTS))
        return;
    /* Without a tag, nothing says that the target still has what the first URL stands for. */
    if (!fl_revision_is_known(t->extent.revision) && !t->revision.tag)
        fl_redirect_forget(r->object, NULL);
    /* A server that took credentials is asked each time where the object is. */
    bool took_credentials = r->is_authorized || (r->uri.user.size && !r->is_elsewhere);
    if (r->phase != FL_ASK_HEAD && !r->is_target_kept && t->size_bytes != t->revision.size_bytes)
        fl_redirect_remember(r->object, t->revision, took_credentials ? NULL : r->target,
                             expiry_ns);
}

/* A repository counts each request for a new target, so one that may yet work is kept. */
bool fl_redirect_leave(fl_request *r, bool may_pass) {
    if (!r->target || r->call)
        return false;
    if (!r->uri.provider->repository) {
        if (!r->is_target_kept)
            return false;
    } else if (!r->is_elsewhere || (may_pass && r->failures < MAX_FAILURES_OF_A_TARGET)) {
        return false;
    }
    fl_redirect_forget(r->object, r->target);
    if (r->uri.provider->repository && (may_pass || r->dead_targets >= MAX_DEAD_TARGETS))
        return false;
    r->dead_targets++;
    return true;
}

#endif
