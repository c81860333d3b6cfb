/* What a build without libcurl has in place of object storage. */
#include "io/providers/remote.h"

#ifndef FL_HAVE_REMOTE

static fl_status fail_absent(fl_error *err) {
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "this build cannot read object storage; install libcurl4-openssl-dev, "
                   "libssl-dev and libexpat1-dev, and build Feedline again");
}

fl_status fl_remote_submit(fl_transfer *transfer, fl_error *err) {
    (void)transfer;
    return fail_absent(err);
}

void fl_remote_cancel(fl_transfer *transfer) {
    (void)transfer;
}

fl_status fl_remote_stat(const char *uri, fl_revision *out, fl_error *err) {
    (void)uri, (void)out;
    return fail_absent(err);
}

fl_status fl_remote_find_account(const char *uri, fl_error *err) {
    (void)uri;
    return fail_absent(err);
}

fl_status fl_remote_await_account(const char *uri, fl_error *err) {
    return fl_remote_find_account(uri, err);
}

fl_status fl_remote_address(const char *uri, fl_arena *arena, const char **out, fl_error *err) {
    (void)uri, (void)arena, (void)out;
    return fail_absent(err);
}

int64_t fl_remote_listing_ns(void) {
    return 0;
}

fl_hash128 fl_remote_identity(const char *uri) {
    return fl_hash_bytes128(0, uri, fl_slice_of(uri).size);
}

fl_status fl_remote_list(const char *prefix, fl_progress_fn progress, void *user, fl_objects *out,
                         fl_error *err) {
    (void)prefix, (void)progress, (void)user;
    *out = (fl_objects){0};
    return fail_absent(err);
}

fl_status fl_remote_put(const char *uri, fl_bytes content, fl_error *err) {
    (void)uri, (void)content;
    return fail_absent(err);
}

void fl_set_credentials_callback(fl_credentials_fn callback, void *user) {
    (void)callback, (void)user;
}

#endif
