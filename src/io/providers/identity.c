/* What the settings make of a URI: where it leads, and what stands for it in the cache. */
#ifdef FL_HAVE_REMOTE

#include "base/interrupt.h"
#include "cache/epoch_tracker.h"
#include "io/providers/keys.h"
#include "io/providers/remote.h"
#include "io/providers/sign.h"

#define ACCOUNT_POLL_NS (2 * FL_NS_PER_MS)

static fl_status check_settings(const fl_settings *settings, fl_error *err) {
    if (!settings)
        return fl_fail_memory(err);
    const char *problem = settings->problem ? settings->problem : settings->s3_problem;
    return problem ? fl_fail(err, FL_ERR_STORAGE, "%s", problem) : FL_OK;
}

static fl_status find_account(const char *uri, bool checks_files, fl_error *err) {
    fl_uri parts = fl_uri_split(uri);
    if (!parts.is_s3 || parts.user.size) /* a URI with keys in it is refused later */
        return FL_OK;
    fl_settings *settings = fl_settings_get(checks_files);
    fl_status status = check_settings(settings, err);
    if (status == FL_OK)
        status = fl_keys_find_account(settings, err);
    fl_settings_release(settings);
    return status;
}

fl_status fl_remote_find_account(const char *uri, fl_error *err) {
    return find_account(uri, false, err);
}

fl_status fl_remote_await_account(const char *uri, fl_error *err) {
    fl_status status;
    while ((status = find_account(uri, true, err)) == FL_PENDING) {
        FL_TRY(fl_check_interrupt(err));
        nanosleep(&(struct timespec){.tv_nsec = ACCOUNT_POLL_NS}, NULL);
    }
    return status;
}

fl_hash128 fl_remote_identity(const char *uri) {
    fl_uri parts = fl_uri_split(uri);
    uint64_t seed = fl_hash_bytes(0, parts.scheme.data, parts.scheme.size);
    seed = fl_uri_hash_access(seed, &parts);
    if (parts.is_s3) {
        fl_settings *settings = fl_settings_get(false);
        uint64_t account = settings ? settings->account : 0;
        if (account)
            seed = fl_hash_text(seed, settings->endpoint[0] ? settings->endpoint
                                                            : fl_s3_domain(settings->region));
        seed = fl_hash_add(seed, account ? account : (uint64_t)fl_wall_ns());
        fl_settings_release(settings);
    }
    return fl_hash_bytes128(seed, parts.host.data, parts.host.size + parts.path.size);
}

fl_status fl_remote_address(const char *uri, fl_arena *arena, const char **out, fl_error *err) {
    fl_uri parts = fl_uri_split(uri);
    fl_settings *settings = fl_settings_get(true);
    fl_status status = check_settings(settings, err);
    if (status == FL_OK) {
        fl_s3_request s3 = {.region = settings->region};
        *out = fl_s3_address(&s3, settings, &parts, arena)
                   ? fl_arena_print(arena, "%s://%s%s", s3.scheme, s3.host, s3.path)
                   : NULL;
        status = *out ? FL_OK : fl_fail_memory(err);
    }
    fl_settings_release(settings);
    return status;
}

int64_t fl_remote_listing_ns(void) {
    fl_settings *settings = fl_settings_get(false);
    int64_t listing_ns = settings ? settings->listing_ns : 0;
    fl_settings_release(settings);
    return listing_ns;
}

#endif
