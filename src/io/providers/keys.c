#include "io/providers/keys.h"

#ifdef FL_HAVE_REMOTE

#include "base/thread.h"

#include <openssl/crypto.h>
#include <time.h>

enum {
    RENEW_AHEAD_SECONDS = 300,
    RENEW_PAUSE_SECONDS = 10, /* between calls, while the keys at hand are valid */
};

typedef enum call_state {
    CALL_NONE,
    CALL_RUNNING,
    CALL_ENDED
} call_state;

struct fl_grant {
    /* Other threads take it only until the first keys come, so the network thread may read `keys`
     * after it has let go. */
    pthread_mutex_t lock;
    fl_credentials keys;
    uint64_t serial;
    bool is_valid;
    int64_t called_ns, ended_ns;

    /* The rest is the calling thread's while it runs. */
    _Atomic call_state state;
    fl_credentials answer;
    fl_status status;
    fl_error error;
};

static fl_keys keys_of(const fl_credentials *c) {
    return (fl_keys){c->access_key, c->secret_key, c->session_token};
}

static void *call(void *argument) {
    fl_settings *settings = argument;
    fl_grant *grant = settings->grant;
    fl_credentials *answer = &grant->answer;
    *answer = (fl_credentials){.size = sizeof *answer};
    fl_error_set(&grant->error, FL_ERR_CALLBACK, 0, "the callback failed");
    grant->status = settings->callback(settings->callback_user, answer, &grant->error);
    fl_keys keys = keys_of(answer);
    if (grant->status == FL_OK &&
        (answer->access_key[sizeof answer->access_key - 1] ||
         answer->secret_key[sizeof answer->secret_key - 1] ||
         answer->account[sizeof answer->account - 1] ||
         answer->session_token[sizeof answer->session_token - 1] || !fl_keys_are_printable(&keys)))
        grant->status = fl_fail(&grant->error, FL_ERR_CALLBACK, "the callback gave malformed keys");
    grant->state = CALL_ENDED;
    fl_settings_release(settings);
    return NULL;
}

static fl_status start_call(fl_settings *settings, fl_grant *grant, fl_error *err) {
    grant->state = CALL_RUNNING;
    grant->called_ns = fl_now_ns();
    fl_ref(&settings->refs);
    pthread_t thread;
    fl_status status = fl_thread_start(&thread, "fl-credentials", call, settings, err);
    if (status == FL_OK) {
        pthread_detach(thread);
    } else {
        grant->state = CALL_NONE;
        fl_unref(&settings->refs);
    }
    return status;
}

/* Temporary keys that name no account are taken for a renewal of those before them. */
static uint64_t account_of(const fl_settings *settings, const fl_grant *grant) {
    const fl_credentials *answer = &grant->answer;
    if (answer->account[0])
        return fl_account_of("callback", answer->account);
    if (answer->session_token[0] && grant->keys.session_token[0])
        return settings->account;
    return fl_account_of("key", answer->access_key);
}

static void take_answer(fl_settings *settings, fl_grant *grant) {
    grant->state = CALL_NONE;
    grant->ended_ns = fl_now_ns();
    /* A role's server that does not answer looks like no role at all. */
    if (grant->status == FL_OK && grant->keys.access_key[0] && !grant->answer.access_key[0])
        grant->status = fl_fail(&grant->error, FL_ERR_CALLBACK, "their source has gone away");
    if (grant->status != FL_OK)
        return;
    settings->account = account_of(settings, grant);
    grant->keys = grant->answer;
    grant->serial++;
    grant->is_valid = true;
}

/* Whether to go on with the keys at hand, to wait, or to fail. */
static fl_status renew(fl_settings *settings, fl_grant *grant, fl_error *err) {
    if (grant->state == CALL_ENDED)
        take_answer(settings, grant);
    int64_t now_ns = fl_now_ns(), age_ns = now_ns - grant->ended_ns;
    bool is_idle = grant->state == CALL_NONE;
    bool is_fresh = grant->ended_ns && age_ns < FL_NS_PER_SECOND;
    int64_t seconds_left = grant->keys.expires_at ? grant->keys.expires_at - time(NULL) : INT64_MAX;
    /* Keys that come expired are tried all the same, as it may be our clock that is wrong. */
    if (grant->is_valid && (seconds_left > 0 || is_fresh)) {
        if (is_idle && seconds_left < RENEW_AHEAD_SECONDS &&
            age_ns > RENEW_PAUSE_SECONDS * FL_NS_PER_SECOND)
            start_call(settings, grant, NULL);
        return FL_OK;
    }
    if (!is_idle)
        return now_ns - grant->called_ns < settings->retry_ns
                   ? FL_PENDING
                   : fl_fail(err, FL_ERR_STORAGE, "the wait for AWS credentials timed out");
    /* One failure answers all the requests that were waiting for that call. */
    if (grant->status != FL_OK && is_fresh)
        return fl_fail(err, FL_ERR_STORAGE, "cannot get AWS credentials: %.1000s",
                       grant->error.message);
    FL_TRY(start_call(settings, grant, err));
    return FL_PENDING;
}

fl_status fl_keys_get(fl_settings *settings, fl_keys *out, uint64_t *serial, fl_error *err) {
    *out = settings->keys;
    *serial = 0;
    if (!settings->callback)
        return FL_OK;
    fl_grant *grant = settings->grant;
    fl_lock(&grant->lock);
    fl_status status = renew(settings, grant, err);
    *out = keys_of(&grant->keys);
    *serial = grant->serial;
    fl_unlock(&grant->lock);
    return status;
}

void fl_keys_reject(fl_settings *settings, uint64_t serial) {
    fl_grant *grant = settings->grant;
    if (grant && grant->serial == serial)
        grant->is_valid = false;
}

fl_status fl_keys_find_account(fl_settings *settings, fl_error *err) {
    if (settings->account)
        return FL_OK;
    fl_grant *grant = settings->grant;
    fl_lock(&grant->lock);
    fl_status status = settings->account ? FL_OK : renew(settings, grant, err);
    fl_unlock(&grant->lock);
    return status;
}

fl_grant *fl_grant_create(void) {
    fl_grant *grant = fl_alloc_zeroed(1, sizeof *grant);
    if (grant)
        pthread_mutex_init(&grant->lock, NULL);
    return grant;
}

void fl_grant_free(fl_grant *grant) {
    if (!grant)
        return;
    pthread_mutex_destroy(&grant->lock);
    OPENSSL_cleanse(grant, sizeof *grant);
    fl_free(grant);
}

#endif
