/* What follows from an attempt that has ended: the next one, the result, or a failure. */
#ifdef FL_HAVE_REMOTE

#include "io/http/credentials.h"
#include "io/http/request.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define FIRST_PAUSE_NS (25 * FL_NS_PER_MS)
#define LONGEST_PAUSE_NS (5 * FL_NS_PER_SECOND)
/* A server that has never answered is more likely mistyped than restarting. */
#define FIRST_CONTACT_NS (20 * FL_NS_PER_SECOND)
#define NOTICE_AFTER_NS (10 * FL_NS_PER_SECOND)

enum {
    MAX_EXPIRIES = 6,
    MAX_UNCONFIRMED = 8,
    MAX_MOVES = 10,      /* to another region */
    MAX_LIMITS_MET = 24, /* in a row by one request, after which they count as failures */
    LONGEST_LIMIT_SECONDS = 600,
    NOTICED_LIMIT_SECONDS = 5,
};

/* Unlike fl_fail_os(), this leaves the system's words out. */
#define REFUSE(r, status, number, ...)                                                             \
    (fl_error_set(&(r)->transfer->error, (status), 0, __VA_ARGS__),                                \
     (r)->transfer->error.os_error = (number), (status))

static fl_slice server_of(const fl_request *r) {
    if (r->target && r->is_elsewhere)
        return fl_uri_parse(r->target, true).host;
    return r->settings->server_name.size ? r->settings->server_name : r->uri.host;
}

static fl_status again_at_once(fl_request *r) {
    r->due_ns = 0;
    return FL_PENDING;
}

static fl_status again_later(fl_request *r, int os_error, const char *cause) {
    static _Atomic int64_t notice_due_ns;
    int64_t now_ns = fl_now_ns(), budget_ns = r->settings->retry_ns;
    if (!(r->server.traits & FL_SERVER_ANSWERS))
        budget_ns = FL_MIN(budget_ns, FIRST_CONTACT_NS);
    if (!r->failures++)
        r->failing_since_ns = now_ns;
    int64_t spent_ns = now_ns - r->failing_since_ns;
    if (spent_ns >= budget_ns)
        return REFUSE(r, FL_ERR_STORAGE, os_error,
                      "%.*s failed %d times in %.1f s, at last with: %s", FL_SHOWN(server_of(r)),
                      r->failures, (double)spent_ns / 1e9, cause);
    if (spent_ns > NOTICE_AFTER_NS && now_ns >= notice_due_ns &&
        now_ns >= atomic_exchange(&notice_due_ns, now_ns + 6 * NOTICE_AFTER_NS)) {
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
static fl_status after_broken_connection(fl_request *r, CURL *easy, CURLcode code) {
    long os_error = 0;
    switch (code) {
    case CURLE_OUT_OF_MEMORY:
        return fl_fail_memory(&r->transfer->error);
    case CURLE_PEER_FAILED_VERIFICATION:
        return REFUSE(r, FL_ERR_STORAGE, 0,
                      "the certificate of %.*s is not trusted (%s) by the authorities in %s%s%s; "
                      "if it has one of its own, name that in %s%sSSL_CERT_FILE",
                      FL_SHOWN(server_of(r)), r->curl_message, r->settings->ca_file,
                      r->settings->ca_file[0] && r->settings->ca_folder[0] ? " and " : "",
                      r->settings->ca_folder, r->settings->ca_variable,
                      r->settings->ca_variable[0] ? " or " : "");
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

/* 520 to 530 are Cloudflare's. */
static fl_refusal_kind kind_of(int status) {
    if (status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504) ||
        status == 509 || (status >= 520 && status <= 530))
        return FL_REFUSAL_TRANSIENT;
    if (status == 401 || status == 403)
        return FL_REFUSAL_DENIED;
    if (status == 404 || status == 410)
        return FL_REFUSAL_ABSENT;
    return status / 100 == 2 ? FL_REFUSAL_NONE : FL_REFUSAL_OTHER;
}

static fl_refusal classify(const fl_request *r, fl_bytes body) {
    int status = r->reply.status;
    fl_refusal refusal = {status,
                          &r->headers,
                          body,
                          r->is_authorized,
                          .kind = kind_of(status),
                          .pause_seconds = r->reply.retry_after_seconds,
                          .settings = r->settings,
                          .is_elsewhere = r->is_elsewhere};
    r->uri.provider->classify(&refusal);
    return refusal;
}

static fl_status renew_keys(fl_request *r, const char *cause) {
    if (++r->expiries > MAX_EXPIRIES)
        return REFUSE(r, FL_ERR_STORAGE, EACCES,
                      "the %s have expired, and no new ones were found (%s)",
                      r->uri.provider->credentials_name, cause);
    fl_keys_reject(r->settings, r->keys_serial);
    fl_settings *now = fl_settings_get(&r->uri, true);
    if (now && !now->problem && strcmp(now->endpoint, r->settings->endpoint) == 0) {
        fl_settings *before = r->settings;
        r->settings = now;
        now = before;
    }
    fl_settings_release(now);
    return again_later(r, EACCES, cause);
}

/* For a failure that no other attempt would mend. */
static fl_status give_up(fl_request *r, const fl_refusal *refusal, const char *cause) {
    if (refusal->kind == FL_REFUSAL_DENIED || refusal->kind == FL_REFUSAL_EXPIRED) {
        if (!r->is_authorized) /* the user may yet log in */
            fl_keys_reject(r->settings, r->keys_serial);
        const char *advice = refusal->advice;
        if (!advice && r->uri.query.size)
            advice = "if the URL is signed, has it expired?";
        return REFUSE(r, FL_ERR_STORAGE, EACCES, "access is denied (%s)%s%s", cause,
                      advice ? "; " : "", advice ? advice : "");
    }
    if (refusal->kind == FL_REFUSAL_ABSENT && refusal->missing)
        return REFUSE(r, FL_ERR_STORAGE, ENOENT, "the %s does not exist at %.*s%s%s",
                      refusal->missing, FL_SHOWN(server_of(r)), refusal->remedy ? "; " : "",
                      refusal->remedy ? refusal->remedy : "");
    if (refusal->kind == FL_REFUSAL_ABSENT && (!r->call || r->uri.provider->repository))
        return REFUSE(r, FL_ERR_IO, ENOENT, "the object does not exist%s",
                      r->transfer->extent.revision.tag ? " any more; make the dataset again" : "");
    return REFUSE(r, FL_ERR_STORAGE, 0, "%.*s answers %s%s", FL_SHOWN(server_of(r)), cause,
                  refusal->status / 100 == 3 ? ", a redirect; is the endpoint or the region right?"
                                             : "");
}

/* True if the next attempt goes to another region, or asks for it, or follows the asking. */
static bool follow_region(fl_request *r, const fl_refusal *refusal) {
    bool has_moved = refusal->region[0] && strcmp(refusal->region, r->region) != 0 &&
                     ++r->redirects <= MAX_MOVES;
    if (has_moved)
        fl_server_update(&r->server, 0, refusal->region);
    if (r->phase == FL_ASK_REGION) {
        r->phase = r->phase_after_region;
        return true;
    }
    if (has_moved || refusal->kind != FL_REFUSAL_MOVED || r->has_asked_region)
        return has_moved;
    r->has_asked_region = true;
    r->phase_after_region = r->phase;
    r->phase = FL_ASK_REGION;
    return true;
}

static fl_status after_refusal(fl_request *r, const fl_refusal *refusal) {
    int status = refusal->status;
    char cause[96];
    snprintf(cause, sizeof cause, "HTTP %d%s%s", status, refusal->code[0] ? " " : "",
             refusal->code);
    r->reply.retry_after_seconds = refusal->pause_seconds;
    if (refusal->kind == FL_REFUSAL_TRANSIENT)
        return again_later(r, 0, cause);
    if (follow_region(r, refusal))
        return again_at_once(r);
    if (r->phase == FL_ASK_HEAD && !refusal->code[0]) { /* a body may give the reason */
        r->phase = FL_ASK_PROBE;
        return again_at_once(r);
    }
    if (refusal->kind == FL_REFUSAL_EXPIRED && !r->is_elsewhere &&
        r->uri.provider->credentials_name)
        return renew_keys(r, cause);
    if (status == 412 || (status == 416 && r->transfer->size_bytes))
        return fl_fail_changed(&r->transfer->error);
    /* The range lies past the end, or the server makes a mess of ranges. */
    if ((status == 416 || status == 206) && !r->avoids_range && !r->call) {
        r->avoids_range = true;
        if (status == 416 && r->phase == FL_ASK_BODY)
            r->phase = fl_revision_phase(r);
        return again_at_once(r);
    }
    return give_up(r, refusal, cause);
}

fl_status fl_request_end_phase(fl_request *r) {
    fl_transfer *t = r->transfer;
    if (r->call) {
        /* A listing, or the end of an upload in parts, can fail after its status has gone out. */
        fl_refusal refusal = classify(r, (fl_bytes){t->data, t->size_bytes});
        if (refusal.kind != FL_REFUSAL_NONE) {
            t->size_bytes = 0;
            return after_refusal(r, &refusal);
        }
        r->call->reply_headers = r->headers;
        r->headers = (fl_strings){0};
    }
    uint64_t wanted_tag = t->extent.revision.tag;
    if (r->phase == FL_ASK_BODY)
        return wanted_tag && t->revision.tag && wanted_tag != t->revision.tag ? fl_recheck_begin(r)
                                                                              : FL_OK;
    if (!t->extent.size_bytes || t->extent.offset >= t->revision.size_bytes)
        return FL_OK;
    r->phase = FL_ASK_BODY;
    return again_at_once(r);
}

static fl_refusal classify_text(const fl_request *r) {
    return classify(r, (fl_bytes){r->reply.text, FL_MIN(r->reply.text_size, sizeof r->reply.text)});
}

/* Where objects may lack a tag, the body may be an object that looks like an error. So only a
 * transient one is believed. */
static bool is_held_error(const fl_request *r) {
    fl_refusal_kind kind = classify_text(r).kind;
    return r->uri.provider->tags_every_object ? kind != FL_REFUSAL_NONE
                                              : kind == FL_REFUSAL_TRANSIENT;
}

/* Makes all requests to the server wait, if the reply says that its rate limit is spent. True if it
 * refused this one for that, which is then no failure. */
static bool meets_rate_limit(fl_request *r) {
    const fl_reply *reply = &r->reply;
    uint64_t seconds = reply->limited_seconds;
    if (!seconds && reply->status == 429 && r->uri.provider->repository &&
        reply->retry_after_seconds != FL_UNKNOWN)
        seconds = reply->retry_after_seconds;
    if (!seconds || r->is_elsewhere)
        return false;
    seconds = FL_MIN(seconds, LONGEST_LIMIT_SECONDS);
    if (fl_server_pause(&r->server, fl_now_ns() + (int64_t)seconds * FL_NS_PER_SECOND) &&
        seconds >= NOTICED_LIMIT_SECONDS)
        fl_notice("the rate limit of %.*s is reached, so its requests wait for %d s%s",
                  FL_SHOWN(server_of(r)), (int)seconds,
                  r->is_authorized ? "" : "; with a token, the limit may be higher");
    return reply->status == 429 && ++r->limits_met <= MAX_LIMITS_MET;
}

static fl_status follow_redirect(fl_request *r, CURL *easy) {
    const char *base = NULL;
    curl_easy_getinfo(easy, CURLINFO_EFFECTIVE_URL, &base);
    CURLcode code = fl_redirect_follow(r, base ? base : "");
    return code == CURLE_OK ? FL_OK : after_broken_connection(r, easy, code);
}

static unsigned traits_shown(const fl_request *r) {
    const fl_reply *reply = &r->reply;
    bool is_dated_now = reply->is_accepted && r->has_waited_for_date && reply->modified_tag &&
                        reply->modified_tag == reply->date_tag;
    return (reply->has_head ? FL_SERVER_ANSWERS : 0) |
           (reply->is_accepted && reply->status == 206 ? FL_SERVER_SENDS_RANGES : 0) |
           (reply->is_stored_as_gzip ? FL_SERVER_TRANSCODES : 0) |
           (is_dated_now ? FL_SERVER_DATES_EACH_REPLY : 0);
}

fl_status fl_request_after_attempt(fl_request *r, CURL *easy, CURLcode code) {
    fl_transfer *t = r->transfer;
    const fl_reply *reply = &r->reply;
    if (reply->may_be_error && !is_held_error(r))
        fl_reply_accept_held(r);
    fl_server_update(&r->server, traits_shown(r), NULL);
    r->is_on_way = false;
    if (meets_rate_limit(r)) {
        t->io.retries++;
        return again_at_once(r);
    }
    if (t->status == FL_OK && fl_reply_redirects(r)) {
        FL_TRY(follow_redirect(r, easy));
        if (!reply->is_accepted)
            return again_at_once(r);
    }
    bool may_pass = !reply->has_head || kind_of(reply->status) == FL_REFUSAL_TRANSIENT;
    if (!reply->is_accepted && !reply->asks_again && fl_redirect_leave(r, may_pass)) {
        t->status = FL_OK;
        return again_at_once(r);
    }
    FL_TRY(t->status);
    if (reply->asks_again)
        return FL_PENDING;
    if (!reply->is_accepted) {
        bool is_whole = code == CURLE_OK || code == CURLE_WRITE_ERROR;
        if (!reply->has_head || !is_whole)
            return after_broken_connection(r, easy, code);
        fl_refusal refusal = classify_text(r);
        return after_refusal(r, &refusal);
    }
    fl_status status = fl_reply_end(r, code == CURLE_OK);
    if (status == FL_OK) {
        fl_redirect_keep(r);
        return fl_request_end_phase(r);
    }
    if (status != FL_PENDING)
        return status;
    if (r->phase == FL_ASK_HEAD) { /* it gave no length that can be believed */
        r->phase = FL_ASK_PROBE;
        return again_at_once(r);
    }
    if (reply->is_unconfirmed) {
        t->size_bytes = 0;
        return ++r->unconfirmed_count < MAX_UNCONFIRMED
                   ? again_at_once(r)
                   : REFUSE(r, FL_ERR_STORAGE, 0,
                            "%.*s gives no Content-Length, and its replies differ in length, so "
                            "they may be cut short",
                            FL_SHOWN(server_of(r)));
    }
    /* Without a tag, nothing says that the rest would belong to the same object. */
    bool is_partial = code == CURLE_OK && reply->status == 206;
    if (r->call || !t->revision.tag) {
        t->size_bytes = 0;
        r->avoids_range |= is_partial;
    }
    if (t->size_bytes > r->size_before) {
        r->failures = r->expiries = r->limits_met = 0;
        if (is_partial)
            return again_at_once(r);
    }
    return after_broken_connection(r, easy, code);
}

#endif
