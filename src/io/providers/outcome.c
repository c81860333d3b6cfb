/* What follows from an attempt that has ended: the next one, the result, or a failure. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/keys.h"
#include "io/providers/learnt.h"
#include "io/providers/request.h"
#include "io/providers/xml.h"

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
    MAX_MOVES = 10 /* to another region */
};

static fl_server *learnt(const fl_request *r) {
    return fl_server_of(r->settings, &r->uri);
}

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
    if (!learnt(r)->has_answered)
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
    if (!fl_xml_find(body, "Error", "Code", code, capacity))
        fl_xml_find(body, "ErrorResponse", "Error/Code", code, capacity);
    if (code[strspn(code, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.")])
        code[0] = '\0';
}

/* The codes are those that botocore tries again, and MinIO's. 520 to 530 are Cloudflare's. */
static bool may_pass(int status, const char *code) {
    static const char *const codes[] = {"InternalError",
                                        "ServiceUnavailable",
                                        "RequestTimeout",
                                        "RequestTimeoutException",
                                        "PriorRequestNotComplete",
                                        "SlowDown",
                                        "SlowDownRead",
                                        "SlowDownWrite",
                                        "Throttling",
                                        "ThrottlingException",
                                        "ThrottledException",
                                        "RequestThrottled",
                                        "RequestThrottledException",
                                        "TooManyRequestsException",
                                        "RequestLimitExceeded",
                                        "BandwidthLimitExceeded",
                                        "LimitExceededException",
                                        "ProvisionedThroughputExceededException",
                                        NULL};
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504) ||
           status == 509 || (status >= 520 && status <= 530) || is_among(code, codes);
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
    if (!fl_is_region(region) || strcmp(region, r->region) == 0 || ++r->redirects > MAX_MOVES)
        return false;
    memcpy(learnt(r)->region, region, FL_REGION_BYTES);
    return true;
}

/* S3 may say that the region is wrong, and name the right one only to a HEAD of the bucket. */
static bool should_ask_region(const fl_request *r, const char *code) {
    static const char *const codes[] = {"PermanentRedirect", "IllegalLocationConstraintException",
                                        "AuthorizationHeaderMalformed", NULL};
    int status = r->reply.status;
    return r->uri.is_s3 && !r->has_asked_region &&
           (status == 301 || status == 302 || status == 307 || is_among(code, codes));
}

static fl_status judge_refusal(fl_request *r, fl_bytes body) {
    static const char *const expired[] = {"ExpiredToken", "TokenRefreshRequired", NULL};
    int status = r->reply.status;
    char code[64], cause[96];
    find_code(body, code, sizeof code);
    snprintf(cause, sizeof cause, "HTTP %d%s%s", status, code[0] ? " " : "", code);
    if (may_pass(status, code))
        return again_later(r, 0, cause);
    bool has_moved = r->uri.is_s3 && moves_region(r, body),
         was_for_region = r->step == FL_ASK_REGION;
    if (was_for_region)
        r->step = r->step_after_region;
    if (has_moved || was_for_region)
        return again_at_once(r);
    if (should_ask_region(r, code)) {
        r->has_asked_region = true;
        r->step_after_region = r->step;
        r->step = FL_ASK_REGION;
        return again_at_once(r);
    }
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
            r->step = fl_revision_step(r);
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

fl_status fl_request_end_step(fl_request *r) {
    fl_transfer *t = r->transfer;
    if (r->call) {
        /* A listing, or the end of an upload in parts, can fail after its status has gone out. */
        char code[64];
        fl_bytes body = {t->data, t->size_bytes};
        if (fl_xml_find(body, "Error", "Code", code, sizeof code)) {
            t->size_bytes = 0;
            return judge_refusal(r, body);
        }
        memcpy(r->call->etag, r->etag, sizeof r->etag);
    }
    uint64_t wanted_tag = t->extent.revision.tag;
    if (r->step == FL_ASK_BODY)
        return wanted_tag && t->revision.tag && wanted_tag != t->revision.tag ? fl_recheck_begin(r)
                                                                              : FL_OK;
    t->is_unchanged = t->unless_tag && t->unless_tag == t->revision.tag;
    if (t->is_unchanged || !t->extent.size_bytes || t->extent.offset >= t->revision.size_bytes)
        return FL_OK;
    r->step = FL_ASK_BODY;
    return again_at_once(r);
}

static fl_bytes text_of(const fl_reply *reply) {
    return (fl_bytes){reply->text, FL_MIN(reply->text_size, sizeof reply->text)};
}

/* S3 gives every object an ETag. Elsewhere, only an error that may pass is taken for one. */
static bool is_held_error(const fl_request *r) {
    char code[64];
    find_code(text_of(&r->reply), code, sizeof code);
    return r->uri.is_s3 ? code[0] : may_pass(r->reply.status, code);
}

/* Only a GET's target is kept, as one that is signed is good for one method. A password goes along
 * to the same host only if libcurl follows the redirect itself. */
static void remember_redirect(const fl_request *r, CURL *easy) {
    const fl_transfer *t = r->transfer;
    long count = 0;
    const char *url = NULL;
    curl_easy_getinfo(easy, CURLINFO_REDIRECT_COUNT, &count);
    curl_easy_getinfo(easy, CURLINFO_EFFECTIVE_URL, &url);
    learnt(r)->has_redirected |= count > 0;
    if (!learnt(r)->has_redirected || r->step == FL_ASK_HEAD || r->target_hash || r->call ||
        t->size_bytes == t->revision.size_bytes)
        return;
    fl_object_note *note = fl_object_note_add(r->object, t->revision);
    fl_object_note_unlocate(note);
    note->is_located = true;
    if (count && url && !(r->uri.user.size && fl_slice_equals(fl_uri_split(url).host, r->uri.host)))
        note->target = fl_strdup(url);
}

/* However a target expires, the first URL knows the next one. */
static fl_status leave_target(fl_request *r) {
    fl_object_note *note = fl_object_note_find(r->object);
    if (note && note->target && (fl_hash_text(0, note->target) | 1) == r->target_hash)
        fl_object_note_unlocate(note);
    r->dead_targets++;
    r->transfer->status = FL_OK;
    return again_at_once(r);
}

/* Without a tag, nothing says that the target still has what the first URL stands for. */
static void forget_untagged_target(const fl_request *r) {
    const fl_transfer *t = r->transfer;
    bool is_untagged = !fl_revision_is_known(t->extent.revision) && !t->revision.tag;
    fl_object_note *note = is_untagged ? fl_object_note_find(r->object) : NULL;
    if (note)
        fl_object_note_unlocate(note);
}

static void learn_from_reply(const fl_request *r) {
    const fl_reply *reply = &r->reply;
    fl_server *server = learnt(r);
    server->has_answered |= reply->has_head;
    server->has_sent_range |= reply->is_accepted && reply->status == 206;
    server->transcodes |= reply->is_stored_as_gzip;
    server->dates_each_reply |= reply->is_accepted && r->has_waited_for_date &&
                                reply->modified_tag && reply->modified_tag == reply->date_tag;
}

fl_status fl_request_judge(fl_request *r, CURL *easy, CURLcode code) {
    fl_transfer *t = r->transfer;
    const fl_reply *reply = &r->reply;
    if (reply->is_held && !is_held_error(r))
        fl_reply_release(r);
    learn_from_reply(r);
    if (r->target_hash && !reply->is_accepted && !reply->is_declined)
        return leave_target(r);
    FL_TRY(t->status);
    if (reply->is_declined)
        return FL_PENDING;
    if (!reply->is_accepted) {
        bool is_whole = code == CURLE_OK || code == CURLE_WRITE_ERROR;
        if (!reply->has_head || !is_whole)
            return judge_broken(r, easy, code);
        return judge_refusal(r, text_of(reply));
    }
    fl_status status = fl_reply_end(r, code == CURLE_OK);
    if (status == FL_OK) {
        forget_untagged_target(r);
        remember_redirect(r, easy);
        return fl_request_end_step(r);
    }
    if (status != FL_PENDING)
        return status;
    if (r->step == FL_ASK_HEAD) { /* it gave no length that can be believed */
        r->step = FL_ASK_PROBE;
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
        r->failures = r->expiries = 0;
        if (is_partial)
            return again_at_once(r);
    }
    return judge_broken(r, easy, code);
}

#endif
