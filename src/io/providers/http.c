/* The provider of http:// and https:// URLs. As these are often presigned for S3, they get its
 * certificate authorities, and its errors are understood. */
#include "io/providers/remote.h"
#include "io/providers/s3.h"

static void configure(fl_settings *settings) {
    fl_s3_configure_authorities(settings);
    fl_take_bearer_token(settings, fl_slice_of(fl_option(settings, "token", "")));
}

static fl_status check(const fl_uri *uri, bool is_listing, fl_error *err) {
    (void)is_listing;
    return uri->host.size ? FL_OK : fl_fail(err, FL_ERR_ARGUMENT, "the URL names no host");
}

/* A URL goes as it is, but for what none may hold, such as spaces. */
static const char *address(const fl_attempt *attempt, fl_arena *arena) {
    const char *user = attempt->uri.user.data, *path = attempt->uri.path.data;
    const char *rest = fl_uri_encode(fl_slice_of(path), FL_URL_MARKS, arena);
    return rest ? fl_arena_print(arena, "%.*s://%.*s%s", (int)attempt->uri.scheme.size,
                                 attempt->uri.scheme.data, (int)(path - user), user, rest)
                : NULL;
}

static void classify(fl_refusal *refusal) {
#ifdef FL_HAVE_REMOTE
    fl_s3_classify_body(refusal);
#endif
    bool can_renew = refusal->was_authorized && refusal->settings->callback;
    if (refusal->kind == FL_REFUSAL_EXPIRED || refusal->status == 401)
        refusal->kind = can_renew ? FL_REFUSAL_EXPIRED : FL_REFUSAL_DENIED;
    if (refusal->was_authorized)
        refusal->advice = "is the token right, and has it expired?";
    else if (refusal->status == 401 && refusal->is_elsewhere)
        refusal->advice = "a redirect led to another host, which gets no token or password";
    else if (refusal->status == 401)
        refusal->advice =
            "if the server takes a bearer token, give storage_options={\"token\": ...}";
}

const fl_provider fl_http_provider = {
    .schemes = {"http", "https"},
    .has_urls = true,
    .credentials_name = "credentials",
    .follows_redirects = true,
    .revision_header = "etag",
    .option_names = (const char *const[]){"token", NULL},
    .configure = configure,
    .check = check,
    .address = address,
    .authorize = fl_authorize_bearer,
    .classify = classify,
};
