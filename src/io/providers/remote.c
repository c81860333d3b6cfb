/* The table of providers, and requests for a URI through its provider. */
#include "io/providers/remote.h"

#include "base/interrupt.h"
#include "base/text.h"
#include "cache/epoch_tracker.h"
#include "io/http/credentials.h"

#include <assert.h>
#include <string.h>

#define ACCOUNT_POLL_NS (2 * FL_NS_PER_MS)

static const fl_provider *providers[FL_MAX_PROVIDERS + 1] = {
    &fl_s3_provider, &fl_gcs_provider, &fl_azure_provider, &fl_http_provider, &fl_hub_provider,
};

void fl_provider_register(const fl_provider *provider) {
    size_t count = 0;
    while (providers[count])
        count++;
    assert(count < FL_MAX_PROVIDERS);
    providers[count] = provider;
}

const fl_provider *const *fl_providers(void) {
    return providers;
}

const fl_provider *fl_provider_find(fl_slice scheme) {
    const fl_provider *const *each = providers;
    while (*each && !fl_slice_matches_any(scheme, (*each)->schemes))
        each++;
    return *each;
}

fl_status fl_set_credentials_callback_for(const char *scheme, fl_credentials_fn callback,
                                          void *user, fl_error *err) {
    const fl_provider *provider = scheme ? fl_provider_find(fl_slice_of(scheme)) : NULL;
    if (!provider)
        return fl_fail(err, FL_ERR_ARGUMENT, "credentials need a scheme, such as \"gs\" or \"az\"");
    fl_settings_set_callback(provider, callback, user);
    return FL_OK;
}

/* Such as "a local path or s3://". Only a URL's provider has more than its first scheme listed. */
static const char *list_schemes(bool must_write, char *buffer, size_t capacity) {
    fl_text text = fl_text_over(buffer, capacity);
    fl_text_add(&text, "a local path");
    for (const fl_provider *const *each = providers; *each; each++)
        for (const char *const *scheme = (*each)->schemes; *scheme; scheme++)
            if ((!must_write || (*each)->put) && (scheme == (*each)->schemes || (*each)->has_urls))
                fl_text_add(&text, " or %s://", *scheme);
    return buffer;
}

fl_status fl_provider_check(const char *uri, fl_error *err) {
    fl_uri parts = fl_uri_split(uri);
    char known[256];
    if (!parts.provider)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "%.*s:// is not supported; give %s",
                       FL_SHOWN(parts.scheme), list_schemes(false, known, sizeof known));
    return FL_OK;
}

fl_status fl_remote_split(const char *uri, fl_uri *out, fl_error *err) {
    *out = fl_uri_split(uri);
#ifdef FL_HAVE_REMOTE
    return out->provider ? FL_OK : fl_provider_check(uri, err);
#else
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "this build cannot read object storage; install libcurl4-openssl-dev, "
                   "libssl-dev and libexpat1-dev, and build Feedline again");
#endif
}

bool fl_remote_can_list(const char *uri) {
    const fl_provider *provider = fl_uri_split(uri).provider;
    return provider && provider->list_query;
}

fl_status fl_remote_check_writable(const char *uri, fl_error *err) {
    fl_uri parts;
    char known[256];
    fl_status status = fl_remote_split(uri, &parts, err);
    if (status == FL_OK && !parts.provider->put)
        status = fl_fail(err, FL_ERR_ARGUMENT, "%.*s:// cannot be written to; give %s",
                         FL_SHOWN(parts.scheme), list_schemes(true, known, sizeof known));
    if (status != FL_OK)
        fl_name_uri(err, uri);
    return status;
}

fl_status fl_remote_put(const char *uri, fl_bytes content, fl_error *err) {
    FL_TRY(fl_remote_check_writable(uri, err));
    return fl_uri_split(uri).provider->put(uri, content, err);
}

static fl_status submit(fl_transfer *transfer, fl_call *call, fl_error *err) {
    fl_uri uri;
    FL_TRY(fl_remote_split(transfer->extent.uri, &uri, err));
    return fl_network_submit(&uri, transfer, call, err);
}

fl_status fl_remote_submit(fl_transfer *transfer, fl_error *err) {
    return submit(transfer, NULL, err);
}

static void on_done(fl_transfer *transfer) {
    fl_awaited *self = (fl_awaited *)transfer;
    fl_lock(&self->lock);
    self->has_ended = true;
    pthread_cond_signal(&self->ended);
    fl_unlock(&self->lock);
}

static bool wait_until(fl_awaited *self, int64_t deadline_ns) {
    fl_lock(&self->lock);
    while (!self->has_ended && fl_cond_wait_until(&self->ended, &self->lock, deadline_ns))
        continue;
    bool has_ended = self->has_ended;
    fl_unlock(&self->lock);
    return has_ended;
}

/* The check for an interrupt may wait for the GIL, so a quick transfer goes without one. */
static fl_status await_end(fl_awaited *self, fl_error *err) {
    int64_t wait_ns = self->timeout_ns ? self->timeout_ns : FL_INTERRUPT_POLL_NS;
    while (!wait_until(self, fl_now_ns() + wait_ns)) {
        fl_status status = self->timeout_ns ? fl_fail(err, FL_ERR_STORAGE, "the request timed out")
                                            : fl_check_interrupt(err);
        if (status != FL_OK) {
            fl_remote_cancel(&self->transfer);
            wait_until(self, FL_NEVER);
            fl_awaited_free(self);
            return status;
        }
    }
    if (self->transfer.status != FL_OK && err)
        *err = self->transfer.error;
    return self->transfer.status;
}

fl_status fl_awaited_run(fl_awaited *awaited, fl_error *err) {
    pthread_mutex_init(&awaited->lock, NULL);
    fl_cond_init(&awaited->ended);
    awaited->transfer.done = on_done;
    fl_status status =
        submit(&awaited->transfer, awaited->call.method ? &awaited->call : NULL, err);
    if (status == FL_OK)
        status = await_end(awaited, err);
    pthread_cond_destroy(&awaited->ended);
    pthread_mutex_destroy(&awaited->lock);
    return status;
}

void fl_awaited_free(fl_awaited *awaited) {
    fl_free(awaited->transfer.data);
    awaited->transfer.data = NULL;
    fl_strings_free(&awaited->call.reply_headers);
}

fl_status fl_remote_stat(const char *uri, fl_revision *out, fl_error *err) {
    fl_awaited awaited = {.transfer.extent.uri = uri};
    FL_TRY(fl_awaited_run(&awaited, err));
    fl_awaited_free(&awaited);
    *out = awaited.transfer.revision;
    return FL_OK;
}

static bool has_account(const fl_uri *uri) {
    return uri->provider &&
           (uri->options.size || (uri->provider->credentials_name && !uri->provider->has_urls));
}

static fl_status find_account(const char *uri, bool checks_files, fl_error *err) {
    fl_uri parts;
    FL_TRY(fl_remote_split(uri, &parts, err));
    /* Keys in a URI are refused later. */
    if (!has_account(&parts) || (parts.user.size && !parts.provider->has_urls))
        return FL_OK;
    fl_settings *settings;
    FL_TRY(fl_settings_get_valid(&parts, checks_files, &settings, err));
    fl_status status = fl_keys_find_account(settings, err);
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

fl_hash128 fl_remote_identity_of(const char *uri, fl_revision revision) {
    fl_uri parts = fl_uri_split(uri);
    uint64_t seed = fl_hash_bytes(0, parts.scheme.data, parts.scheme.size);
    seed = fl_uri_hash_access(seed, &parts);
    if (has_account(&parts)) {
        fl_settings *settings = fl_settings_get(&parts, false);
        uint64_t account = settings ? settings->account : 0;
        if (account)
            seed = fl_hash_text(seed, settings->realm);
        seed = fl_hash_add(seed, account ? account : (uint64_t)fl_wall_ns());
        fl_settings_release(settings);
    }
    if (!parts.provider || !parts.provider->repository)
        return fl_hash_bytes128(seed, parts.host.data, parts.host.size + parts.path.size);
    size_t name_bytes = FL_MIN(strcspn(parts.host.data, "@"), parts.host.size);
    fl_hash128 id = fl_hash_bytes128(fl_hash_bytes(seed, parts.host.data, name_bytes),
                                     parts.path.data, parts.path.size);
    id.low = revision.tag ? fl_hash_add(id.low, revision.tag)
                          : fl_hash_bytes(id.low, parts.host.data, parts.host.size);
    return id;
}

fl_hash128 fl_remote_identity(const char *uri) {
    return fl_remote_identity_of(uri, (fl_revision){0});
}

fl_status fl_remote_address(const char *uri, fl_arena *arena, const char **out, fl_error *err) {
    fl_uri parts;
    fl_settings *settings;
    FL_TRY(fl_remote_split(uri, &parts, err));
    FL_TRY(fl_settings_get_valid(&parts, true, &settings, err));
    fl_attempt attempt = {settings, parts, "GET", .query = "", .region = settings->region};
    *out = parts.provider->address(&attempt, arena);
    fl_settings_release(settings);
    return *out ? FL_OK : fl_fail_memory(err);
}

int64_t fl_remote_listing_ns(const char *prefix) {
    fl_uri parts = fl_uri_split(prefix);
    if (fl_uri_is_pinned(&parts))
        return INT64_MAX;
    fl_settings *settings = fl_settings_get(&parts, false);
    int64_t listing_ns = settings ? settings->listing_ns : 0;
    fl_settings_release(settings);
    return listing_ns;
}
