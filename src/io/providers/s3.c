/* The provider of s3:// URIs. */
#include "io/providers/s3.h"

#include "io/providers/remote.h"

#include <errno.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789."

void fl_set_credentials_callback(fl_credentials_fn callback, void *user) {
    fl_settings_set_callback(&fl_s3_provider, callback, user);
}

#ifdef FL_HAVE_REMOTE

static fl_status check(const fl_uri *uri, bool is_listing, fl_error *err) {
    if (uri->user.size)
        return fl_fail(
            err, FL_ERR_ARGUMENT,
            "an s3:// URI takes no keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    if (!uri->host.size || strspn(uri->host.data, LETTERS "-_") < uri->host.size)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "this is no name of a bucket; write s3://bucket/key, and name the server in "
                       "AWS_ENDPOINT_URL");
    if (uri->path.size <= 1 && !is_listing)
        return fl_fail_os(err, EISDIR, "this is a bucket, not an object");
    return FL_OK;
}

/* Certificates cover one label before the endpoint, so a name with a dot goes in the path. */
static bool suits_host(fl_slice bucket) {
    return strspn(bucket.data, "abcdefghijklmnopqrstuvwxyz0123456789-") >= bucket.size;
}

static const char *address(const fl_attempt *attempt, fl_arena *arena) {
    const fl_s3_options *options = attempt->settings->own;
    const char *endpoint = attempt->settings->endpoint, *style = options->addressing_style;
    fl_slice bucket = attempt->uri.host;
    bool is_virtual = suits_host(bucket) &&
                      (endpoint[0] ? strcmp(style, "virtual") == 0 : strcmp(style, "path") != 0);
    if (!endpoint[0])
        endpoint = fl_arena_print(arena, "https://s3%s%s.%s.%s", options->uses_fips ? "-fips" : "",
                                  options->uses_dualstack ? ".dualstack" : "", attempt->region,
                                  fl_s3_domain(attempt->region));
    const char *key = attempt->uri.path.size ? fl_uri_encode(attempt->uri.path, "/", arena) : "/";
    if (!endpoint || !key)
        return NULL;
    const char *host = strstr(endpoint, "://") + 3, *mark = attempt->query[0] ? "?" : "";
    if (is_virtual)
        return fl_arena_print(arena, "%.*s%.*s.%s%s%s%s", (int)(host - endpoint), endpoint,
                              (int)bucket.size, bucket.data, host, key, mark, attempt->query);
    return fl_arena_print(arena, "%s/%.*s%s%s%s", endpoint, (int)bucket.size, bucket.data, key,
                          mark, attempt->query);
}

static bool authorize(const fl_attempt *attempt, const fl_keys *keys,
                      const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena) {
    return !keys->access_key[0] || fl_s3_sign(attempt, keys, time(NULL), headers, arena);
}

static bool has_code(const fl_refusal *refusal, const char *const *codes) {
    return fl_slice_matches_any(fl_slice_of(refusal->code), codes);
}

/* Only the <Code> is shown, since the rest may quote keys and tokens. */
void fl_s3_classify_body(fl_refusal *refusal) {
    /* Those that botocore tries again, and MinIO's. */
    static const char *const transient[] = {"InternalError",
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
    static const char *const expired[] = {"ExpiredToken", "TokenRefreshRequired", NULL};
    char *code = refusal->code;
    if (!fl_xml_find(refusal->body, "Error", "Code", code, sizeof refusal->code) &&
        !fl_xml_find(refusal->body, "ErrorResponse", "Error/Code", code, sizeof refusal->code))
        return;
    if (code[strspn(code, LETTERS)])
        code[0] = '\0';
    if (refusal->kind == FL_REFUSAL_TRANSIENT || has_code(refusal, transient)) {
        refusal->kind = FL_REFUSAL_TRANSIENT;
    } else if (has_code(refusal, expired)) {
        refusal->kind = FL_REFUSAL_EXPIRED;
    } else if (strcmp(code, "NoSuchBucket") == 0 && refusal->kind != FL_REFUSAL_DENIED) {
        refusal->kind = FL_REFUSAL_ABSENT;
        refusal->missing = "bucket";
    } else if (refusal->kind == FL_REFUSAL_NONE) {
        refusal->kind = FL_REFUSAL_OTHER;
    }
    if (strcmp(code, "RequestTimeTooSkewed") == 0)
        refusal->advice = "this machine's clock is wrong";
}

static void find_region(fl_refusal *refusal) {
    fl_slice named = fl_header(refusal->headers, "x-amz-bucket-region");
    if (named.size && named.size < sizeof refusal->region)
        memcpy(refusal->region, named.data, named.size + 1);
    else
        fl_xml_find(refusal->body, "Error", "Region", refusal->region, sizeof refusal->region);
    if (!fl_s3_is_region(refusal->region))
        refusal->region[0] = '\0';
}

static void classify(fl_refusal *refusal) {
    /* S3 may say that the region is wrong, and name the right one only to a HEAD of the bucket. */
    static const char *const moved[] = {"PermanentRedirect", "IllegalLocationConstraintException",
                                        "AuthorizationHeaderMalformed", NULL};
    fl_s3_classify_body(refusal);
    find_region(refusal);
    int status = refusal->status;
    if (refusal->kind != FL_REFUSAL_TRANSIENT &&
        (status == 301 || status == 302 || status == 307 || has_code(refusal, moved)))
        refusal->kind = FL_REFUSAL_MOVED;
    if (strcmp(refusal->code, "SignatureDoesNotMatch") == 0)
        refusal->advice = "is the secret key right?";
    else if (!refusal->advice && !refusal->was_authorized)
        refusal->advice = "no AWS credentials were sent. Set AWS_ACCESS_KEY_ID or AWS_PROFILE, or, "
                          "for a role, single sign-on or a credential_process, install botocore";
}

static const char *list_query(const fl_page_request *request, fl_arena *arena) {
    const char *prefix = fl_uri_encode(request->prefix, "", arena);
    const char *token = fl_uri_encode(fl_slice_of(request->token), "", arena);
    if (!prefix || !token)
        return NULL;
    return fl_arena_print(arena, "%s%s%s%sencoding-type=url&list-type=2&%sprefix=%s",
                          token[0] ? "continuation-token=" : "", token, token[0] ? "&" : "",
                          request->groups_folders ? "delimiter=%2F&" : "",
                          request->wants_one ? "max-keys=1&" : "", prefix);
}

#endif

/* A redirect would carry the session token along, so only a change of region is followed. */
const fl_provider fl_s3_provider = {
    .schemes = {"s3"},
    .credentials_name = "AWS credentials",
    .revision_header = "etag",
    .tags_every_object = true,
    .option_names =
        (const char *const[]){"key", "secret", "token", "anon", "profile", "endpoint_url",
                              "region_name", "addressing_style", "verify", NULL},
    .configure = fl_s3_configure,
#ifdef FL_HAVE_REMOTE
    .check = check,
    .address = address,
    .authorize = authorize,
    .classify = classify,
    .list_query = list_query,
    .parse_page = fl_s3_parse_page,
    .put = fl_s3_put,
#endif
};
