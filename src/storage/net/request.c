#ifdef FL_HAVE_REMOTE

#include "storage/net/request.h"

#include "storage/net/keys.h"
#include "storage/net/xml.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define FIRST_PAUSE_NS (25 * FL_NS_PER_MS)
#define LONGEST_PAUSE_NS (5 * FL_NS_PER_SECOND)
#define KEYS_POLL_NS (10 * FL_NS_PER_MS)
/* A server that has never answered is more likely mistyped than restarting. */
#define FIRST_CONTACT_NS (20 * FL_NS_PER_SECOND)
#define NOTICE_AFTER_NS (10 * FL_NS_PER_SECOND)

enum {
    MAX_EXPIRIES = 6,
    MAX_REDIRECTS = 10
};

/* What is known of a bucket or a host. To forget it costs one request. */
typedef struct place {
    uint64_t key;
    bool has_answered;
    char region[FL_REGION_BYTES];
} place;

static place *place_of(const fl_request *r) {
    static place places[256];
    uint64_t key = fl_hash_text(r->uri.is_s3, r->uri.is_s3 ? r->settings->endpoint : "");
    key = fl_hash_bytes(key, r->uri.host.data, r->uri.host.size);
    place *found = &places[key % FL_COUNT(places)];
    if (found->key != key)
        *found = (place){.key = key};
    return found;
}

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
static fl_request_step revision_step(const fl_request *r) {
    return r->uri.query.size ? FL_ASK_PROBE : FL_ASK_HEAD;
}

fl_status fl_request_create(fl_transfer *transfer, fl_call *call, fl_request **out, fl_error *err) {
    fl_request *r = *out = fl_alloc_zeroed(1, sizeof *r);
    if (!r)
        return fl_fail_memory(err);
    r->transfer = transfer;
    r->call = call;
    r->uri = fl_uri_split(transfer->extent.uri);
    r->step = transfer->unless_tag || !transfer->extent.size_bytes ? revision_step(r) : FL_ASK_BODY;
    r->settings = fl_settings_get(call || !transfer->extent.size_bytes);
    fl_status status = r->settings ? check_uri(r, err) : fl_fail_memory(err);
    if (status != FL_OK) {
        fl_request_free(r);
        *out = NULL;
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

static const char *method_of(const fl_request *r) {
    return r->call ? r->call->method : r->step == FL_ASK_HEAD ? "HEAD" : "GET";
}

/* Adds the headers that S3 needs, and returns the URL; or NULL if memory ran out. */
static const char *address_s3(fl_request *r, const fl_keys *keys, fl_arena *scratch) {
    const char *learnt = place_of(r)->region;
    snprintf(r->region, sizeof r->region, "%s", learnt[0] ? learnt : r->settings->region);
    fl_s3_request s3 = {.method = method_of(r),
                        .query = r->call && r->call->query ? r->call->query : "",
                        .region = r->region,
                        .body_hash = r->call && r->call->body.size ? r->call->body_hash : NULL};
    if (!fl_s3_address(&s3, r->settings, &r->uri, scratch) ||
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
    if (t->size_bytes && r->etag[0] == '"' &&
        !add_header(r, fl_arena_print(scratch, "If-Match: %s", r->etag)))
        return false;
    if (r->avoids_range || r->step == FL_ASK_HEAD)
        return true;
    if (r->step == FL_ASK_PROBE)
        return add_header(r, "Range: bytes=0-0");
    uint64_t first = t->extent.offset + t->size_bytes, end;
    if (!__builtin_add_overflow(t->extent.offset, t->extent.size_bytes, &end) && end <= INT64_MAX)
        return add_header(
            r, fl_arena_print(scratch, "Range: bytes=%" PRIu64 "-%" PRIu64, first, end - 1));
    return !first || add_header(r, fl_arena_print(scratch, "Range: bytes=%" PRIu64 "-", first));
}

static bool set_method(fl_request *r, CURL *easy) {
    const fl_call *call = r->call;
    if (!SET(HTTPGET, 1L) || !SET(NOBODY, (long)(r->step == FL_ASK_HEAD)) ||
        !SET(CUSTOMREQUEST, call ? call->method : NULL))
        return false;
    if (!call || call->method[0] != 'P')
        return true;
    return SET(POSTFIELDSIZE_LARGE, (curl_off_t)call->body.size) &&
           SET(POSTFIELDS, call->body.size ? (const char *)call->body.data : "") &&
           add_header(r, "Content-Type:") && add_header(r, "Expect:");
}

static bool set_security(const fl_request *r, CURL *easy) {
    const fl_settings *s = r->settings;
    bool is_secure = fl_slice_matches(r->uri.scheme, "https");
    /* NULL drops the place that libcurl was built with, so only the settings' are trusted. It
     * shares parsed certificates between connections only if it has no folder of them. A TLS
     * library that takes no folder refuses the option. */
    (void)SET(CAPATH, s->ca_folder[0] ? s->ca_folder : NULL);
    /* A redirect would carry the session token along, so S3's are followed by signing again. */
    return SET(CAINFO, s->ca_file[0] ? s->ca_file : NULL) &&
           SET(FOLLOWLOCATION, (long)(!r->uri.is_s3 && !r->call)) &&
#if CURL_AT_LEAST_VERSION(7, 85, 0)
           SET(REDIR_PROTOCOLS_STR, is_secure ? "https" : "http,https");
#else
           SET(REDIR_PROTOCOLS, (long)(CURLPROTO_HTTPS | (is_secure ? 0 : CURLPROTO_HTTP)));
#endif
}

static bool set_url(const fl_request *r, CURL *easy, const char *url) {
    const fl_settings *s = r->settings;
    bool is_secure = fl_slice_matches(fl_uri_split(url).scheme, "https");
    /* A libcurl that was built without proxies refuses these. */
    CURLcode code =
        curl_easy_setopt(easy, CURLOPT_PROXY, is_secure ? s->https_proxy : s->http_proxy);
    if (code == CURLE_OK)
        code = curl_easy_setopt(easy, CURLOPT_NOPROXY, s->no_proxy);
    return code != CURLE_OUT_OF_MEMORY && SET(URL, url);
}

fl_status fl_request_begin(fl_request *r, CURL *easy, fl_arena *scratch) {
    fl_transfer *t = r->transfer;
    r->active_ns = fl_now_ns();
    r->due_ns = r->active_ns + KEYS_POLL_NS;
    fl_keys keys;
    if (r->uri.is_s3)
        FL_TRY(fl_keys_get(r->settings, &keys, &r->keys_serial, &t->error));
    curl_slist_free_all(r->headers);
    r->headers = NULL;
    r->reply = (fl_reply){0};
    r->header_bytes = 0;
    r->curl_message[0] = '\0';
    r->sent_bytes = 0;
    r->size_before = t->size_bytes;
    const char *url = r->uri.is_s3 ? address_s3(r, &keys, scratch) : address_http(r, scratch);
    if (!url || !ask_range(r, scratch) || !set_method(r, easy) || !set_security(r, easy) ||
        !set_url(r, easy, url) || !SET(HTTPHEADER, r->headers) ||
        !SET(ERRORBUFFER, r->curl_message) || !SET(HEADERDATA, r) || !SET(WRITEDATA, r) ||
        !SET(PRIVATE, r))
        return fl_fail_memory(&t->error);
    t->io.requests++;
    return FL_OK;
}

/* ---- Its outcome ----------------------------------------------------------------------------- */

/* Unlike fl_fail_os(), this leaves the system's words out. */
#define REFUSE(r, status, number, ...)                                                             \
    (fl_error_set(&(r)->transfer->error, (status), 0, __VA_ARGS__),                                \
     (r)->transfer->error.os_error = (number), (status))

static fl_slice server_of(const fl_request *r) {
    if (!r->uri.is_s3)
        return r->uri.host;
    return r->settings->endpoint[0] ? fl_uri_split(r->settings->endpoint).host
                                    : fl_slice_of("Amazon S3");
}

static fl_status again_at_once(fl_request *r) {
    r->due_ns = 0;
    return FL_PENDING;
}

static fl_status again_later(fl_request *r, int os_error, const char *cause) {
    static int64_t notice_due_ns;
    int64_t now_ns = fl_now_ns(), budget_ns = r->settings->retry_ns;
    if (!place_of(r)->has_answered)
        budget_ns = FL_MIN(budget_ns, FIRST_CONTACT_NS);
    if (!r->failures++)
        r->failing_since_ns = now_ns;
    int64_t spent_ns = now_ns - r->failing_since_ns;
    if (spent_ns >= budget_ns)
        return REFUSE(r, FL_ERR_STORAGE, os_error,
                      "%.*s failed %d times in %.1f s, at last with: %s", FL_SHOWN(server_of(r)),
                      r->failures, (double)spent_ns / 1e9, cause);
    if (spent_ns > NOTICE_AFTER_NS && now_ns >= notice_due_ns) {
        notice_due_ns = now_ns + 6 * NOTICE_AFTER_NS;
        fl_notice("%.*s keeps failing (%s); trying for up to %.0f s", FL_SHOWN(server_of(r)), cause,
                  (double)budget_ns / 1e9);
    }
    int64_t pause_ns = FL_MIN(FIRST_PAUSE_NS << FL_MIN(r->failures - 1, 16), LONGEST_PAUSE_NS);
    pause_ns -= (int64_t)(fl_hash_add((uint64_t)now_ns, (uintptr_t)r) % (uint64_t)(pause_ns / 2));
    if (r->reply.retry_after_seconds != FL_UNKNOWN)
        pause_ns =
            FL_MAX(pause_ns, (int64_t)FL_MIN(r->reply.retry_after_seconds, 60) * FL_NS_PER_SECOND);
    r->due_ns = now_ns + FL_MIN(pause_ns, budget_ns - spent_ns);
    r->transfer->io.retries++;
    return FL_PENDING;
}

/* libcurl's own messages may quote a URL or a proxy's password, so most are left out. */
static fl_status judge_broken(fl_request *r, CURL *easy, CURLcode code) {
    long os_error = 0;
    switch (code) {
    case CURLE_OUT_OF_MEMORY:
        return fl_fail_memory(&r->transfer->error);
    case CURLE_PEER_FAILED_VERIFICATION:
        return REFUSE(r, FL_ERR_STORAGE, 0,
                      "the certificate of %.*s is not trusted (%s) by the authorities in %s%s%s; "
                      "if it has one of its own, name that in AWS_CA_BUNDLE or SSL_CERT_FILE",
                      FL_SHOWN(server_of(r)), r->curl_message, r->settings->ca_file,
                      r->settings->ca_file[0] && r->settings->ca_folder[0] ? " and " : "",
                      r->settings->ca_folder);
    case CURLE_SSL_CACERT_BADFILE:
        return REFUSE(r, FL_ERR_STORAGE, 0, "cannot read the certificates of authorities in %s",
                      r->settings->ca_file);
    case CURLE_URL_MALFORMAT:
        return REFUSE(r, FL_ERR_ARGUMENT, 0, "the URL is malformed");
    case CURLE_UNSUPPORTED_PROTOCOL:
        return REFUSE(r, FL_ERR_STORAGE, 0,
                      "%.*s does not speak HTTP, or redirects to a protocol that is less secure",
                      FL_SHOWN(server_of(r)));
    case CURLE_TOO_MANY_REDIRECTS:
        return REFUSE(r, FL_ERR_STORAGE, 0, "the redirects of %.*s have no end",
                      FL_SHOWN(server_of(r)));
    case CURLE_OPERATION_TIMEDOUT:
        return again_later(r, ETIMEDOUT, "the connection stalled");
    case CURLE_OK:
    case CURLE_PARTIAL_FILE:
        return again_later(r, ECONNRESET, "the reply was cut short");
    case CURLE_COULDNT_CONNECT:
        curl_easy_getinfo(easy, CURLINFO_OS_ERRNO, &os_error);
        if (os_error)
            return again_later(r, (int)os_error, strerror((int)os_error));
        break;
    default:
        break;
    }
    return again_later(r, 0, curl_easy_strerror(code));
}

static bool is_among(const char *code, const char *const *codes) {
    return fl_slice_matches_any(fl_slice_of(code), codes);
}

/* The <Code> of an error's body. The rest may quote keys and tokens, and is never shown. */
static void find_code(fl_bytes body, char *code, size_t capacity) {
    fl_xml_find(body, "Error", "Code", code, capacity);
    if (code[strspn(code, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.")])
        code[0] = '\0';
}

static fl_status renew_keys(fl_request *r, const char *cause) {
    if (++r->expiries > MAX_EXPIRIES)
        return REFUSE(r, FL_ERR_STORAGE, EACCES,
                      "the AWS credentials have expired, and no new ones were found (%s)", cause);
    fl_keys_reject(r->settings, r->keys_serial);
    fl_settings *now = fl_settings_get(true);
    if (now && !now->s3_problem && !now->problem &&
        strcmp(now->endpoint, r->settings->endpoint) == 0) {
        fl_settings *before = r->settings;
        r->settings = now;
        now = before;
    }
    fl_settings_release(now);
    return again_later(r, EACCES, cause);
}

static fl_status fail_denied(fl_request *r, const char *code, const char *cause) {
    if (r->uri.is_s3 && !r->is_signed) /* the user may yet log in */
        fl_keys_reject(r->settings, r->keys_serial);
    const char *hint = "";
    if (strcmp(code, "RequestTimeTooSkewed") == 0)
        hint = "; this machine's clock is wrong";
    else if (strcmp(code, "SignatureDoesNotMatch") == 0 && r->uri.is_s3)
        hint = "; is the secret key right?";
    else if (r->uri.is_s3 && !r->is_signed)
        hint = "; no AWS credentials were sent. Set AWS_ACCESS_KEY_ID or AWS_PROFILE, or, for a "
               "role, single sign-on or a credential_process, install botocore";
    else if (r->uri.query.size)
        hint = "; if the URL is signed, has it expired?";
    return REFUSE(r, FL_ERR_STORAGE, EACCES, "access is denied (%s)%s", cause, hint);
}

static bool moves_region(fl_request *r, fl_bytes body) {
    char *region = r->reply.region;
    if (!region[0])
        fl_xml_find(body, "Error", "Region", region, sizeof r->reply.region);
    if (!fl_is_region(region) || strcmp(region, r->region) == 0 || ++r->redirects > MAX_REDIRECTS)
        return false;
    memcpy(place_of(r)->region, region, FL_REGION_BYTES);
    return true;
}

static fl_status judge_refusal(fl_request *r, fl_bytes body) {
    static const char *const passing[] = {"RequestTimeout", "SlowDown", "InternalError", NULL};
    static const char *const expired[] = {"ExpiredToken", "TokenRefreshRequired", NULL};
    int status = r->reply.status;
    char code[64], cause[96];
    find_code(body, code, sizeof code);
    snprintf(cause, sizeof cause, "HTTP %d%s%s", status, code[0] ? " " : "", code);
    if (status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504) ||
        is_among(code, passing))
        return again_later(r, 0, cause);
    if (r->uri.is_s3 && moves_region(r, body))
        return again_at_once(r);
    if (r->step == FL_ASK_HEAD) {
        r->step = FL_ASK_PROBE;
        return again_at_once(r);
    }
    if (r->uri.is_s3 && is_among(code, expired))
        return renew_keys(r, cause);
    if (status == 412 || (status == 416 && r->transfer->size_bytes))
        return fl_fail_changed(&r->transfer->error);
    /* The range lies past the end, or the server makes a mess of ranges. */
    if ((status == 416 || status == 206) && !r->avoids_range && !r->call) {
        r->avoids_range = true;
        if (status == 416 && r->step == FL_ASK_BODY)
            r->step = revision_step(r);
        return again_at_once(r);
    }
    if (status == 401 || status == 403 || is_among(code, expired))
        return fail_denied(r, code, cause);
    if (strcmp(code, "NoSuchBucket") == 0)
        return REFUSE(r, FL_ERR_STORAGE, ENOENT, "the bucket does not exist at %.*s",
                      FL_SHOWN(server_of(r)));
    if ((status == 404 || status == 410) && !r->call)
        return REFUSE(r, FL_ERR_IO, ENOENT, "the object does not exist%s",
                      r->transfer->extent.revision.tag ? " any more; make the dataset again" : "");
    return REFUSE(r, FL_ERR_STORAGE, 0, "%.*s answers %s%s", FL_SHOWN(server_of(r)), cause,
                  status / 100 == 3 ? ", a redirect; is the endpoint or the region right?" : "");
}

static fl_status end_step(fl_request *r) {
    fl_transfer *t = r->transfer;
    if (r->call) {
        /* The end of an upload in parts fails after its status has gone out. */
        char code[64];
        fl_bytes body = {t->data, t->size_bytes};
        if (strcmp(r->call->method, "POST") == 0 &&
            fl_xml_find(body, "Error", "Code", code, sizeof code)) {
            t->size_bytes = 0;
            return judge_refusal(r, body);
        }
        memcpy(r->call->etag, r->etag, sizeof r->etag);
    }
    if (r->step == FL_ASK_BODY)
        return FL_OK;
    t->is_unchanged = t->unless_tag && t->unless_tag == t->revision.tag;
    if (t->is_unchanged || !t->extent.size_bytes || t->extent.offset >= t->revision.size_bytes)
        return FL_OK;
    r->step = FL_ASK_BODY;
    return again_at_once(r);
}

fl_status fl_request_judge(fl_request *r, CURL *easy, CURLcode code) {
    fl_transfer *t = r->transfer;
    const fl_reply *reply = &r->reply;
    FL_TRY(t->status);
    place_of(r)->has_answered |= reply->has_head;
    if (!reply->is_accepted) {
        bool is_whole = code == CURLE_OK || code == CURLE_WRITE_ERROR;
        if (!reply->has_head || !is_whole)
            return judge_broken(r, easy, code);
        return judge_refusal(r,
                             (fl_bytes){reply->text, FL_MIN(reply->text_size, sizeof reply->text)});
    }
    fl_status status = fl_reply_end(r, code == CURLE_OK);
    if (status != FL_PENDING)
        return status == FL_OK ? end_step(r) : status;
    if (r->step == FL_ASK_HEAD) { /* it gave no length */
        r->step = FL_ASK_PROBE;
        return again_at_once(r);
    }
    /* Without a tag, nothing says that the rest would belong to the same object. */
    bool is_partial = code == CURLE_OK && reply->status == 206;
    if (r->call || !t->revision.tag) {
        t->size_bytes = 0;
        r->avoids_range |= is_partial;
    }
    if (t->size_bytes > r->size_before) {
        r->failures = r->expiries = 0;
        if (is_partial)
            return again_at_once(r);
    }
    return judge_broken(r, easy, code);
}

#endif
