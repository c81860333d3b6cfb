/* The provider of http:// and https:// URLs. As these are often presigned for S3, they get its
 * certificate authorities, and its errors are understood. */
#include "io/providers/remote.h"
#include "io/providers/s3.h"

static fl_status check(const fl_uri *uri, bool is_listing, fl_error *err) {
    (void)is_listing;
    return uri->host.size ? FL_OK : fl_fail(err, FL_ERR_ARGUMENT, "the URL names no host");
}

/* A URL goes as it is, but for what none may hold, such as spaces. */
static const char *address(const fl_attempt *attempt, fl_arena *arena) {
    const char *user = attempt->uri.user.data, *path = attempt->uri.path.data;
    const char *rest = fl_uri_encode(fl_slice_of(path), "!#$%&'()*+,/:;=?@[]", arena);
    return rest ? fl_arena_print(arena, "%.*s://%.*s%s", (int)attempt->uri.scheme.size,
                                 attempt->uri.scheme.data, (int)(path - user), user, rest)
                : NULL;
}

const fl_provider fl_http_provider = {
    .schemes = {"http", "https"},
    .has_urls = true,
    .follows_redirects = true,
    .revision_header = "etag",
    .configure = fl_s3_configure_authorities,
    .check = check,
    .address = address,
#ifdef FL_HAVE_REMOTE
    .classify = fl_s3_classify_body,
#endif
};
