#include "io/http/credentials.h"

#include "base/hash.h"
#include "base/io_pool.h"

#include <string.h>
#include <time.h>

enum {
    RENEW_AHEAD_SECONDS = 300,
    RENEW_PAUSE_SECONDS = 10, /* between calls, while the keys at hand are valid */
};

typedef struct fl_renewal {
    fl_task task; /* first, so that it leads back here */
    fl_task_group group;
    fl_settings *settings;
    const char *name;
    fl_credentials answer; /* the task's, while it runs; and so are the next two */
    fl_status status;
    fl_error error;

    pthread_mutex_t lock; /* over the rest */
    fl_credentials keys;
    uint64_t serial;
    bool is_valid, is_running;
    int64_t called_ns, ended_ns;
} fl_renewal;

uint64_t fl_account_of(const char *kind, const char *name) {
    return fl_hash_text(fl_hash_text(0, kind), name) | 1;
}

bool fl_keys_are_printable(const fl_keys *keys) {
    const char *const shown[] = {keys->access_key, keys->session_token};
    for (size_t i = 0; i < FL_COUNT(shown); i++)
        for (const unsigned char *c = (const unsigned char *)shown[i]; *c; c++)
            if (*c <= ' ' || *c > '~')
                return false;
    return true;
}

static fl_keys keys_of(const fl_credentials *c) {
    return (fl_keys){c->access_key, c->secret_key, c->session_token};
}

/* Empty for anonymous access. */
static const char *main_key(const fl_credentials *c) {
    return c->access_key[0] ? c->access_key : c->session_token;
}

/* Temporary keys that name no account are taken for a renewal of those before them. */
static uint64_t account_of(const fl_renewal *self) {
    if (self->answer.account[0])
        return fl_account_of("callback", self->answer.account);
    if (self->answer.session_token[0] && self->keys.session_token[0])
        return self->settings->account;
    return fl_account_of("key", main_key(&self->answer));
}

static void take_answer(void *user) {
    fl_renewal *self = user;
    fl_settings *settings = self->settings;
    fl_lock(&self->lock);
    self->is_running = false;
    self->ended_ns = fl_now_ns();
    /* A role's server that does not answer looks like no role at all. */
    if (self->status == FL_OK && main_key(&self->keys)[0] && !main_key(&self->answer)[0])
        self->status = fl_fail(&self->error, FL_ERR_CALLBACK, "their source has gone away");
    if (self->status == FL_OK) {
        settings->account = account_of(self);
        self->keys = self->answer;
        self->serial++;
        self->is_valid = true;
    }
    fl_unlock(&self->lock);
    fl_settings_release(settings);
}

static void call_back(fl_task *task) {
    fl_renewal *self = (fl_renewal *)task;
    fl_credentials *answer = &self->answer;
    *answer = (fl_credentials){.size = sizeof *answer};
    fl_error_set(&self->error, FL_ERR_CALLBACK, 0, "the callback failed");
    self->status = self->settings->callback(self->settings->callback_user, answer, &self->error);
    fl_keys keys = keys_of(answer);
    if (self->status == FL_OK &&
        (answer->access_key[sizeof answer->access_key - 1] ||
         answer->secret_key[sizeof answer->secret_key - 1] ||
         answer->account[sizeof answer->account - 1] ||
         answer->session_token[sizeof answer->session_token - 1] || !fl_keys_are_printable(&keys)))
        self->status = fl_fail(&self->error, FL_ERR_CALLBACK, "the callback gave malformed keys");
    fl_task_group_close(&self->group, FL_NEVER, take_answer, self);
}

static fl_status start_call(fl_renewal *self, fl_error *err) {
    self->group = (fl_task_group){.most_running = 1};
    fl_status status = fl_task_group_start(&self->group, err);
    if (status != FL_OK) {
        fl_task_group_close(&self->group, FL_NEVER, NULL, NULL);
        fl_lock(&self->lock);
        self->is_running = false;
        fl_unlock(&self->lock);
        return status;
    }
    fl_ref(&self->settings->refs);
    self->task = (fl_task){.run = call_back, .group = &self->group};
    fl_task_submit(&self->task);
    return FL_PENDING;
}

/* Whether to go on with the keys at hand, to wait, or to fail. Under the lock. */
static fl_status decide(const fl_renewal *self, bool *needs_call, fl_error *err) {
    int64_t now_ns = fl_now_ns(), age_ns = now_ns - self->ended_ns;
    bool is_fresh = self->ended_ns && age_ns < FL_NS_PER_SECOND;
    int64_t seconds_left = self->keys.expires_at ? self->keys.expires_at - time(NULL) : INT64_MAX;
    /* Keys that come expired are tried all the same, as it may be our clock that is wrong. */
    if (self->is_valid && (seconds_left > 0 || is_fresh)) {
        *needs_call = !self->is_running && seconds_left < RENEW_AHEAD_SECONDS &&
                      age_ns > RENEW_PAUSE_SECONDS * FL_NS_PER_SECOND;
        return FL_OK;
    }
    if (self->is_running)
        return now_ns - self->called_ns < self->settings->retry_ns
                   ? FL_PENDING
                   : fl_fail(err, FL_ERR_STORAGE, "the wait for %s timed out", self->name);
    /* One failure answers all the requests that were waiting for that call. */
    if (self->status != FL_OK && is_fresh)
        return fl_fail(err, FL_ERR_STORAGE, "cannot get %s: %.1000s", self->name,
                       self->error.message);
    *needs_call = true;
    return FL_PENDING;
}

/* `copy` and `serial` get the keys at hand, unless they are NULL. */
static fl_status renew(fl_renewal *self, fl_credentials *copy, uint64_t *serial, fl_error *err) {
    bool needs_call = false;
    fl_lock(&self->lock);
    fl_status status = decide(self, &needs_call, err);
    if (needs_call) {
        self->is_running = true;
        self->called_ns = fl_now_ns();
    }
    if (copy) {
        memcpy(copy, &self->keys,
               offsetof(fl_credentials, session_token) + strlen(self->keys.session_token) + 1);
        *serial = self->serial;
    }
    fl_unlock(&self->lock);
    fl_status started = needs_call ? start_call(self, err) : FL_PENDING;
    return status == FL_PENDING ? started : status;
}

fl_status fl_keys_get(fl_settings *settings, fl_arena *arena, fl_keys *out, uint64_t *serial,
                      fl_error *err) {
    *out = settings->keys;
    if (!settings->renewal)
        return FL_OK;
    fl_credentials *copy = fl_arena_alloc(arena, 1, sizeof *copy);
    if (!copy)
        return fl_fail_memory(err);
    *out = keys_of(copy);
    return renew(settings->renewal, copy, serial, err);
}

void fl_keys_reject(fl_settings *settings, uint64_t serial) {
    fl_renewal *self = settings->renewal;
    if (!self)
        return;
    fl_lock(&self->lock);
    self->is_valid &= self->serial != serial;
    fl_unlock(&self->lock);
}

fl_status fl_keys_find_account(fl_settings *settings, fl_error *err) {
    return settings->account ? FL_OK : renew(settings->renewal, NULL, NULL, err);
}

fl_renewal *fl_renewal_create(fl_settings *settings, const fl_provider *provider) {
    fl_renewal *self = fl_alloc_zeroed(1, sizeof *self);
    if (self) {
        pthread_mutex_init(&self->lock, NULL);
        self->settings = settings;
        self->name = provider->credentials_name;
    }
    return self;
}

void fl_renewal_free(fl_renewal *renewal) {
    if (!renewal)
        return;
    pthread_mutex_destroy(&renewal->lock);
    explicit_bzero(renewal, sizeof *renewal);
    fl_free(renewal);
}
