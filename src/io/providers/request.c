/* Making a request, and setting up each attempt. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/request.h"

#include "io/providers/keys.h"
#include "io/providers/learnt.h"
#include "io/providers/trust.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* How often a request that waits for keys, or for another request, looks again. */
#define POLL_NS (10 * FL_NS_PER_MS)

enum {
    MAX_REDIRECTS = 10,
    MAX_DEAD_TARGETS = 2
};

/* ---- Making a request ------------------------------------------------------------------------ */

/* Bad settings are no sample's fault, so they get a status that on_error does not pass over. */
static fl_status check_uri(const fl_request *r, fl_error *err) {
    const fl_uri *uri = &r->uri;
    if (r->settings->problem)
        return fl_fail(err, FL_ERR_STORAGE, "%s", r->settings->problem);
    if (!uri->is_s3) {
        static const char *const schemes[] = {"http", "https", NULL};
        if (!fl_slice_matches_any(uri->scheme, schemes))
            return fl_fail(err, FL_ERR_UNSUPPORTED, "only s3://, http:// and https:// are known");
        return uri->host.size ? FL_OK : fl_fail(err, FL_ERR_ARGUMENT, "the URL names no host");
    }
    if (uri->user.size)
        return fl_fail(
            err, FL_ERR_ARGUMENT,
            "an s3:// URI takes no keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    const char *letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._";
    if (!uri->host.size || strspn(uri->host.data, letters) < uri->host.size)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "this is no name of a bucket; write s3://bucket/key, and name the server in "
                       "AWS_ENDPOINT_URL");
    if (uri->path.size <= 1 && !(r->call && strcmp(r->call->method, "GET") == 0))
        return fl_fail_os(err, EISDIR, "this is a bucket, not an object");
    if (r->settings->s3_problem)
        return fl_fail(err, FL_ERR_STORAGE, "%s", r->settings->s3_problem);
    return FL_OK;
}

/* A signed URL is valid for GET alone. */
fl_request_step fl_revision_step(const fl_request *r) {
    return r->uri.query.size ? FL_ASK_PROBE : FL_ASK_HEAD;
}

fl_status fl_request_create(fl_transfer *transfer, fl_call *call, fl_request **out, fl_error *err) {
    fl_request *r = *out = fl_alloc_zeroed(1, sizeof *r);
    if (!r)
        return fl_fail_memory(err);
    r->transfer = transfer;
    r->call = call;
    r->uri = fl_uri_split(transfer->extent.uri);
    r->step =
        transfer->unless_tag || !transfer->extent.size_bytes ? fl_revision_step(r) : FL_ASK_BODY;
    r->settings = fl_settings_get(call || !transfer->extent.size_bytes);
    fl_status status = r->settings ? check_uri(r, err) : fl_fail_memory(err);
    if (status != FL_OK) {
        fl_request_free(r);
        *out = NULL;
    } else if (!call) {
        uint64_t place =
            r->uri.is_s3 ? fl_hash_text(r->settings->account, r->settings->endpoint) : 0;
        r->object = fl_hash_text(place, transfer->extent.uri) | 1;
    }
    return status;
}

void fl_request_free(fl_request *request) {
    curl_slist_free_all(request->headers);
    fl_settings_release(request->settings);
    fl_free(request);
}

/* ---- An attempt ------------------------------------------------------------------------------ */

#define SET(option, value) (curl_easy_setopt(easy, CURLOPT_##option, (value)) == CURLE_OK)

bool fl_request_set_up(CURL *easy) {
    /* Stalls are timed by the network thread. HTTP/2 would put all requests on one connection. */
    return SET(NOSIGNAL, 1L) && SET(PATH_AS_IS, 1L) && SET(TCP_KEEPALIVE, 1L) &&
           SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(BUFFERSIZE, 112L << 10) &&
           SET(MAXREDIRS, (long)MAX_REDIRECTS) && SET(SUPPRESS_CONNECT_HEADERS, 1L) &&
           SET(USERAGENT, "feedline/" FL_VERSION_TEXT) && SET(HEADERFUNCTION, fl_reply_on_header) &&
           SET(WRITEFUNCTION, fl_reply_on_body);
}

static bool add_header(fl_request *r, const char *line) {
    struct curl_slist *headers = line ? curl_slist_append(r->headers, line) : NULL;
    if (headers)
        r->headers = headers;
    return headers;
}

static bool is_head(const fl_request *r) {
    return r->step == FL_ASK_HEAD || r->step == FL_ASK_REGION;
}

/* The call that this attempt makes, or NULL. */
static const fl_call *call_of(const fl_request *r) {
    return r->step == FL_ASK_REGION ? NULL : r->call;
}

static const char *method_of(const fl_request *r) {
    return is_head(r) ? "HEAD" : r->call ? r->call->method : "GET";
}

/* Adds the headers that S3 needs, and returns the URL; or NULL if memory ran out. */
static const char *address_s3(fl_request *r, const fl_keys *keys, fl_arena *scratch) {
    const char *learnt = fl_server_of(r->settings, &r->uri)->region;
    const fl_call *call = call_of(r);
    fl_uri uri = r->uri;
    if (r->step == FL_ASK_REGION)
        uri.path.size = 0;
    snprintf(r->region, sizeof r->region, "%s", learnt[0] ? learnt : r->settings->region);
    fl_s3_request s3 = {.method = method_of(r),
                        .query = call && call->query ? call->query : "",
                        .region = r->region,
                        .body_hash = call && call->body.size ? call->body_hash : NULL};
    if (!fl_s3_address(&s3, r->settings, &uri, scratch) ||
        !add_header(r, fl_arena_print(scratch, "Host: %s", s3.host)))
        return NULL;
    r->is_signed = keys->access_key[0];
    if (r->is_signed) {
        const char *lines[4];
        size_t count = fl_s3_sign(&s3, keys, time(NULL), lines, scratch);
        for (size_t i = 0; i < count; i++)
            if (!add_header(r, lines[i]))
                return NULL;
        if (!count)
            return NULL;
    }
    return fl_arena_print(scratch, "%s://%s%s%s%s", s3.scheme, s3.host, s3.path,
                          s3.query[0] ? "?" : "", s3.query);
}

/* A URL goes as it is, but for what none may hold, such as spaces. */
static const char *address_http(const fl_request *r, fl_arena *scratch) {
    const char *uri = r->transfer->extent.uri, *path = r->uri.path.data;
    const char *rest = fl_uri_encode(fl_slice_of(path), "!#$%&'()*+,/:;=?@[]", scratch);
    return rest ? fl_arena_print(scratch, "%.*s%s", (int)(path - uri), uri, rest) : NULL;
}

static bool ask_range(fl_request *r, fl_arena *scratch) {
    const fl_transfer *t = r->transfer;
    r->asked_bytes = 0;
    if (is_head(r))
        return true;
    if (t->size_bytes && r->etag[0] == '"' &&
        !add_header(r, fl_arena_print(scratch, "If-Match: %s", r->etag)))
        return false;
    if (r->avoids_range)
        return true;
    uint64_t first = t->extent.offset + t->size_bytes, end;
    if (r->step == FL_ASK_PROBE) {
        first = 0;
        end = 1;
    } else if (__builtin_add_overflow(t->extent.offset, t->extent.size_bytes, &end) ||
               end > INT64_MAX) {
        r->asked_bytes = first ? FL_UNKNOWN : 0;
        return !first || add_header(r, fl_arena_print(scratch, "Range: bytes=%" PRIu64 "-", first));
    }
    r->asked_bytes = end - first;
    return add_header(r,
                      fl_arena_print(scratch, "Range: bytes=%" PRIu64 "-%" PRIu64, first, end - 1));
}

static bool set_method(fl_request *r, CURL *easy) {
    const fl_call *call = call_of(r);
    if (!SET(HTTPGET, 1L) || !SET(NOBODY, (long)is_head(r)) ||
        !SET(CUSTOMREQUEST, call ? call->method : NULL))
        return false;
    if (!call || call->method[0] != 'P')
        return true;
    return SET(POSTFIELDSIZE_LARGE, (curl_off_t)call->body.size) &&
           SET(POSTFIELDS, call->body.size ? (const char *)call->body.data : "") &&
           add_header(r, "Content-Type:") && add_header(r, "Expect:");
}

static bool set_security(const fl_request *r, CURL *easy, fl_arena *scratch) {
    bool is_secure = fl_slice_matches(r->uri.scheme, "https");
    /* A redirect would carry the session token along, so S3's are followed by signing again. */
    return fl_trust_apply(easy, r->settings, scratch) &&
           SET(FOLLOWLOCATION, (long)(!r->uri.is_s3 && !r->call)) &&
#if CURL_AT_LEAST_VERSION(7, 85, 0)
           SET(REDIR_PROTOCOLS_STR, is_secure ? "https" : "http,https");
#else
           SET(REDIR_PROTOCOLS, (long)(CURLPROTO_HTTPS | (is_secure ? 0 : CURLPROTO_HTTP)));
#endif
}

static bool set_url(const fl_request *r, CURL *easy, const char *url) {
    const fl_settings *s = r->settings;
    /* A redirect keeps the proxy of the first URL. */
    fl_slice scheme = r->uri.is_s3 ? fl_uri_split(url).scheme : r->uri.scheme;
    bool is_secure = fl_slice_matches(scheme, "https");
    /* A libcurl that was built without proxies refuses these. */
    CURLcode code =
        curl_easy_setopt(easy, CURLOPT_PROXY, is_secure ? s->https_proxy : s->http_proxy);
    if (code == CURLE_OK)
        code = curl_easy_setopt(easy, CURLOPT_NOPROXY, s->no_proxy);
    return code != CURLE_OUT_OF_MEMORY && SET(URL, url);
}

/* The note on the revision that the transfer wants, if that says where its URL leads. A transfer
 * that is to learn the revision always starts from the first URL. */
static const fl_object_note *find_location(const fl_request *r) {
    fl_revision wanted = r->transfer->extent.revision;
    if (r->uri.is_s3 || r->step != FL_ASK_BODY || !fl_revision_is_known(wanted) ||
        r->dead_targets >= MAX_DEAD_TARGETS)
        return NULL;
    const fl_object_note *note = fl_object_note_find(r->object);
    return note && note->is_located && memcmp(&note->revision, &wanted, sizeof wanted) == 0 ? note
                                                                                            : NULL;
}

/* One reply may tell the object's other requests where to go, or bring all that they want. */
static bool should_go_first(const fl_request *r) {
    const fl_server *server = fl_server_of(r->settings, &r->uri);
    return !server->has_sent_range ||
           (server->has_redirected && r->dead_targets < MAX_DEAD_TARGETS && !find_location(r));
}

/* FL_OK if the server has to be asked now. */
static fl_status consult_spool(fl_request *r) {
    if (r->call || is_head(r))
        return FL_OK;
    fl_spool *spool = fl_spool_find(r->object);
    if (!spool) {
        r->spool = should_go_first(r) ? fl_spool_create(r->object) : NULL;
        return FL_OK;
    }
    if (!spool->is_complete)
        return FL_PENDING;
    fl_revision wanted = r->transfer->extent.revision;
    bool is_wanted = fl_revision_is_known(wanted)
                         ? memcmp(&spool->revision, &wanted, sizeof wanted) == 0
                         : r->current_tag && r->current_tag == spool->revision.tag;
    if (!is_wanted)
        return FL_OK;
    FL_TRY(fl_reply_from_spool(r, spool));
    FL_TRY(fl_request_end_step(r));
    return FL_END;
}

static const char *address(fl_request *r, const fl_keys *keys, fl_arena *scratch) {
    const fl_object_note *note = find_location(r);
    r->target_hash = note && note->target ? fl_hash_text(0, note->target) | 1 : 0;
    if (r->target_hash)
        return note->target;
    return r->uri.is_s3 ? address_s3(r, keys, scratch) : address_http(r, scratch);
}

fl_status fl_request_begin(fl_request *r, CURL *easy, fl_arena *scratch) {
    fl_transfer *t = r->transfer;
    r->active_ns = fl_now_ns();
    r->due_ns = r->active_ns + POLL_NS;
    fl_keys keys = r->settings->keys;
    if (r->uri.is_s3)
        FL_TRY(fl_keys_get(r->settings, &keys, &r->keys_serial, &t->error));
    FL_TRY(consult_spool(r));
    const fl_server *server = fl_server_of(r->settings, &r->uri);
    r->accepts_gzip |= server->transcodes;
    r->has_waited_for_date |= server->dates_each_reply;
    curl_slist_free_all(r->headers);
    r->headers = NULL;
    r->reply = (fl_reply){0};
    r->header_bytes = 0;
    r->curl_message[0] = '\0';
    r->sent_bytes = 0;
    r->size_before = t->size_bytes;
    const char *url = address(r, &keys, scratch);
    /* Without this header, a server may take any coding for welcome. */
    const char *codings = r->accepts_gzip ? "Accept-Encoding: gzip" : "Accept-Encoding: identity";
    if (!url || !add_header(r, codings) || !ask_range(r, scratch) || !set_method(r, easy) ||
        !set_security(r, easy, scratch) || !set_url(r, easy, url) || !SET(HTTPHEADER, r->headers) ||
        !SET(ERRORBUFFER, r->curl_message) || !SET(HEADERDATA, r) || !SET(WRITEDATA, r) ||
        !SET(PRIVATE, r))
        return fl_fail_memory(&t->error);
    t->io.requests++;
    return FL_OK;
}

#endif
