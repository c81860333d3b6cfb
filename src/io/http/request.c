/* Making a request, and setting up each attempt. */
#ifdef FL_HAVE_REMOTE

#include "io/http/request.h"

#include "io/http/credentials.h"
#include "io/http/trust.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* How often a request that waits for keys, or for another request, looks again. */
#define POLL_NS (10 * FL_NS_PER_MS)

/* ---- Making a request ------------------------------------------------------------------------ */

/* A signed URL is valid for GET alone. */
fl_request_phase fl_revision_phase(const fl_request *r) {
    return r->uri.query.size ? FL_ASK_PROBE : FL_ASK_HEAD;
}

fl_status fl_request_create(const fl_uri *uri, fl_transfer *transfer, fl_call *call,
                            fl_request **out, fl_error *err) {
    FL_TRY(uri->provider->check(uri, call && strcmp(call->method, "GET") == 0, err));
    fl_settings *settings;
    bool checks_files = call || !transfer->extent.size_bytes;
    FL_TRY(fl_settings_get_valid(uri, checks_files, &settings, err));
    if (settings->why_offline) {
        fl_error_set(err, FL_ERR_STORAGE, 0, "%s", settings->why_offline);
        fl_settings_release(settings);
        return FL_ERR_STORAGE;
    }
    /* The I/O pool's first use waits for any fork, and a fork waits for the network threads. So the
     * first call for credentials starts here. */
    fl_keys_find_account(settings, NULL);
    fl_request *r = *out = fl_alloc_zeroed(1, sizeof *r);
    if (!r) {
        fl_settings_release(settings);
        return fl_fail_memory(err);
    }
    r->transfer = transfer;
    r->call = call;
    r->settings = settings;
    r->uri = *uri;
    if (call)
        transfer->extent.size_bytes = FL_WHOLE_OBJECT;
    r->phase = transfer->extent.size_bytes ? FL_ASK_BODY : fl_revision_phase(r);
    uint64_t endpoint = fl_hash_text((uintptr_t)uri->provider, settings->endpoint);
    r->server.key =
        fl_hash_bytes(endpoint, uri->host.data, uri->provider->repository ? 0 : uri->host.size);
    if (!call)
        r->object =
            fl_hash_text(fl_hash_add(endpoint, settings->account), transfer->extent.uri) | 1;
    return FL_OK;
}

void fl_request_free(fl_request *request) {
    curl_slist_free_all(request->sent_headers);
    fl_strings_free(&request->headers);
    fl_free(request->target);
    fl_settings_release(request->settings);
    fl_free(request);
}

/* ---- An attempt ------------------------------------------------------------------------------ */

#define SET(option, value) (curl_easy_setopt(easy, CURLOPT_##option, (value)) == CURLE_OK)

bool fl_request_set_up(CURL *easy) {
    /* Stalls are timed by the network thread. HTTP/2 would put all requests on one connection. */
    return SET(NOSIGNAL, 1L) && SET(PATH_AS_IS, 1L) && SET(TCP_KEEPALIVE, 1L) &&
           SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(BUFFERSIZE, 112L << 10) &&
           SET(SUPPRESS_CONNECT_HEADERS, 1L) && SET(USERAGENT, "feedline/" FL_VERSION_TEXT) &&
           SET(HEADERFUNCTION, fl_reply_on_header) && SET(WRITEFUNCTION, fl_reply_on_body);
}

static bool add_header(fl_request *r, const char *line) {
    struct curl_slist *headers = line ? curl_slist_append(r->sent_headers, line) : NULL;
    if (headers)
        r->sent_headers = headers;
    return headers;
}

static bool is_head(const fl_request *r) {
    return r->phase == FL_ASK_HEAD || r->phase == FL_ASK_REGION;
}

/* The call that this attempt makes, or NULL. */
static const fl_call *call_of(const fl_request *r) {
    return r->phase == FL_ASK_REGION ? NULL : r->call;
}

/* The value of a header that has been added, or NULL. */
static const char *sent_value(const fl_request *r, const char *start) {
    for (const struct curl_slist *each = r->sent_headers; each; each = each->next)
        if (strncmp(each->data, start, strlen(start)) == 0)
            return each->data + strlen(start);
    return NULL;
}

/* Gives the URL of the attempt, and adds the headers that authorize it. Those, and a password, go
 * only to the scheme, host and port of the first URL. */
static fl_status address(fl_request *r, const fl_keys *keys, fl_arena *scratch, const char **url) {
    const fl_provider *provider = r->uri.provider;
    const fl_call *call = call_of(r);
    fl_error *err = &r->transfer->error;
    snprintf(r->region, sizeof r->region, "%s",
             r->server.region[0] ? r->server.region : r->settings->region);
    fl_attempt attempt = {.settings = r->settings,
                          .uri = r->uri,
                          .method = call         ? call->method
                                    : is_head(r) ? "HEAD"
                                                 : "GET",
                          .query = call && call->query ? call->query : "",
                          .body_hash = call ? call->body_hash : NULL,
                          .region = r->region,
                          .range = sent_value(r, "Range: "),
                          .if_match = sent_value(r, "If-Match: "),
                          .body_bytes = call ? call->body.size : 0};
    if (r->phase == FL_ASK_REGION)
        attempt.uri.path.size = 0;
    if (!(attempt.url = provider->address(&attempt, scratch)))
        return fl_fail_memory(err);
    fl_uri first = fl_uri_parse(attempt.url, true);
    fl_uri next = r->target ? fl_uri_parse(r->target, true) : first;
    r->is_secure = fl_slice_matches(next.scheme, "https");
    r->is_elsewhere = r->target && !fl_uri_has_origin_of(&first, &next);
    r->is_authorized = r->has_bearer_token = false;
    if (r->target && !r->is_elsewhere)
        attempt.url = fl_arena_print(scratch, "%.*s%s", (int)(first.path.data - attempt.url),
                                     attempt.url, next.path.data);
    *url = r->is_elsewhere ? r->target : attempt.url;
    const char *lines[FL_MAX_AUTH_HEADERS] = {0};
    if (!*url || (!r->is_elsewhere && provider->authorize &&
                  !provider->authorize(&attempt, keys, lines, scratch)))
        return fl_fail_memory(err);
    for (size_t i = 0; i < FL_COUNT(lines) && lines[i]; i++) {
        if (!add_header(r, lines[i]))
            return fl_fail_memory(err);
        r->is_authorized = true;
        r->has_bearer_token |= strncmp(lines[i], FL_BEARER, strlen(FL_BEARER)) == 0;
    }
    if (r->has_bearer_token && !fl_uri_is_confidential(&first))
        return fl_fail(err, FL_ERR_STORAGE,
                       "a token is not sent over plain http to %.*s, as others could read it; use "
                       "https",
                       FL_SHOWN(first.host));
    return FL_OK;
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
    if (r->phase == FL_ASK_PROBE) {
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

static bool set_url(const fl_request *r, CURL *easy, const char *url) {
    const fl_settings *s = r->settings;
    /* A proxy could read a token that goes over plain http to this machine. */
    const char *proxy = r->is_secure ? s->https_proxy : r->has_bearer_token ? "" : s->http_proxy;
    /* A libcurl that was built without proxies refuses these. */
    CURLcode code = curl_easy_setopt(easy, CURLOPT_PROXY, proxy);
    if (code == CURLE_OK)
        code = curl_easy_setopt(easy, CURLOPT_NOPROXY, s->no_proxy);
    return code != CURLE_OUT_OF_MEMORY && SET(URL, url);
}

/* FL_OK if the server has to be asked now. A request that `goes_first` makes the object's others
 * wait, since its reply may tell them where to go, or bring all that they want. */
static fl_status use_saved_body(fl_request *r, bool goes_first) {
    if (r->call || (is_head(r) && !r->uri.provider->repository) ||
        (goes_first && (r->saved_body = fl_saved_body_claim(r->object))))
        return FL_OK;
    fl_revision saved, wanted = r->transfer->extent.revision;
    fl_status status = fl_saved_body_find(r->object, &saved);
    if (status != FL_OK)
        return status == FL_END ? FL_OK : status;
    bool is_wanted = fl_revision_is_known(wanted) ? memcmp(&saved, &wanted, sizeof wanted) == 0
                                                  : r->current_tag && r->current_tag == saved.tag;
    if (!is_wanted || is_head(r))
        return FL_OK;
    FL_TRY(fl_reply_from_saved_body(r, saved));
    FL_TRY(fl_request_end_phase(r));
    return FL_END;
}

/* FL_PENDING while the server's rate limit is spent. That does not hold up other hosts. */
static fl_status obey_rate_limit(fl_request *r) {
    if (r->is_elsewhere || r->server.resume_ns <= r->active_ns)
        return FL_OK;
    r->due_ns = r->server.resume_ns;
    r->failures = 0;
    return FL_PENDING;
}

/* For an attempt that follows no redirect. It returns as fl_request_begin() does. */
static fl_status choose_way(fl_request *r) {
    bool knows_way = fl_redirect_recall(r);
    r->avoids_head |= r->phase == FL_ASK_PROBE;
    if (!knows_way && r->uri.provider->repository && !r->avoids_head)
        r->phase = FL_ASK_HEAD;
    if (!r->is_target_kept || r->phase != FL_ASK_HEAD) {
        FL_TRY(use_saved_body(r, !knows_way || !(r->server.traits & FL_SERVER_SENDS_RANGES)));
        /* A request on another thread may have found the way just before the claim. */
        if (knows_way || !r->saved_body || !fl_redirect_recall(r) || r->phase != FL_ASK_HEAD)
            return FL_OK;
    }
    r->transfer->revision = r->linked;
    if (r->transfer->extent.revision.tag)
        r->transfer->revision.tag = r->transfer->extent.revision.tag;
    FL_TRY(fl_request_end_phase(r));
    return FL_END;
}

fl_status fl_request_begin(fl_request *r, CURL *easy, fl_arena *scratch) {
    fl_transfer *t = r->transfer;
    r->active_ns = fl_now_ns();
    r->due_ns = r->active_ns + POLL_NS;
    fl_keys keys;
    FL_TRY(fl_keys_get(r->settings, scratch, &keys, &r->keys_serial, &t->error));
    fl_server_update(&r->server, 0, NULL);
    if (!r->is_on_way)
        FL_TRY(choose_way(r));
    r->accepts_gzip |= (r->server.traits & FL_SERVER_TRANSCODES) != 0;
    r->has_waited_for_date |= (r->server.traits & FL_SERVER_DATES_EACH_REPLY) != 0;
    curl_slist_free_all(r->sent_headers);
    r->sent_headers = NULL;
    r->reply = (fl_reply){0};
    r->header_bytes = 0;
    r->curl_message[0] = '\0';
    r->sent_bytes = 0;
    r->size_before = t->size_bytes;
    const char *version = r->uri.provider->version_header, *url;
    if (!ask_range(r, scratch) || (version && !add_header(r, version)))
        return fl_fail_memory(&t->error);
    FL_TRY(address(r, &keys, scratch, &url));
    FL_TRY(obey_rate_limit(r));
    /* Without this header, a server may take any coding for welcome. */
    const char *codings = r->accepts_gzip ? "Accept-Encoding: gzip" : "Accept-Encoding: identity";
    if (!add_header(r, codings) || !set_method(r, easy) ||
        !fl_trust_apply(easy, r->settings, scratch) || !set_url(r, easy, url) ||
        !SET(HTTPHEADER, r->sent_headers) || !SET(ERRORBUFFER, r->curl_message) ||
        !SET(HEADERDATA, r) || !SET(WRITEDATA, r) || !SET(PRIVATE, r))
        return fl_fail_memory(&t->error);
    t->io.requests++;
    return FL_OK;
}

#endif
