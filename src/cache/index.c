/* A builder locks one byte, chosen by the key, of the account's file. The lock only saves work:
 * without one, every process builds for itself. The kernel frees it if the builder dies. As a
 * heartbeat, the builder extends the lock a byte at a time, so others can tell if it is stopped. */
#include "cache/index.h"

#include "base/interrupt.h"
#include "cache/account.h"

#include <fcntl.h>
#include <unistd.h>

#define BEAT_NS (FL_NS_PER_SECOND / 2)
enum {
    MOST_BEATS = 1200, /* ten minutes, for a builder that runs but is stuck */
    /* Polls are counted, and not time, since the waiter may have been stopped too. */
    MOST_SILENT_POLLS = 5 * FL_NS_PER_SECOND / FL_INTERRUPT_POLL_NS
};

typedef struct build_lock {
    int fd;
    uint64_t byte;
    bool is_held, is_built;
    pthread_mutex_t mutex;
    pthread_cond_t has_ended;
} build_lock;

fl_hash128 fl_index_key_add(fl_hash128 key, fl_hash128 identity, fl_revision revision) {
    const fl_hash128 parts[] = {key, identity, {revision.size_bytes, revision.tag}};
    return fl_is_index_key(key) && revision.tag ? fl_hash_bytes128(0, parts, sizeof parts)
                                                : FL_NO_INDEX_KEY;
}

bool fl_index_store(const fl_index_request *request, const fl_bytes *parts, size_t count) {
    return fl_is_index_key(request->key) &&
           fl_cache_write(request->kind, request->key, parts, count);
}

static bool is_incomplete(fl_status status) {
    return status == FL_END || status == FL_PENDING;
}

static bool load(const fl_index_request *request, fl_cache_entry *out) {
    return (request->may_map ? fl_cache_map : fl_cache_read)(request->kind, request->key, out);
}

/* Reads what another process has stored since the first look, whose result was `status`. */
static fl_status look_again(const fl_index_request *request, fl_status status,
                            fl_cache_entry *entry, fl_error *err) {
    fl_cache_entry found;
    if (!load(request, &found) || (entry->memory && found.checksum == entry->checksum)) {
        fl_cache_release(&found);
        return status;
    }
    fl_cache_release(entry);
    *entry = found;
    entry->is_new = true;
    return request->read(request->user, entry, err);
}

/* -1 if the index will not be stored, so that there is nothing to wait for. */
static int open_locks(void) {
    fl_cache_folder folder;
    if (!fl_cache_locate(FL_BLOCKS_KIND, &folder) || (folder.has_limit && !folder.limit_bytes))
        return -1;
    char path[FL_CACHE_PATH_BYTES];
    fl_cache_path(&folder, FL_ACCOUNT_FILE, path);
    return fl_cache_create(&folder, path, 0);
}

/* The length of another process's lock. */
static off_t count_beats(const build_lock *lock) {
    struct flock held = {.l_type = F_WRLCK, .l_start = (off_t)lock->byte, .l_len = 1};
    return fcntl(lock->fd, F_OFD_GETLK, &held) == 0 ? held.l_len : 0;
}

/* Takes the lock, or waits for its holder. Those that waited go on without it: all read at once,
 * and if the builder stored nothing, all build at once. */
static fl_status lock_or_wait(build_lock *lock, fl_error *err) {
    if ((lock->is_held = fl_cache_lock(lock->fd, lock->byte, 0)))
        return FL_OK;
    off_t seen = 0;
    for (int silent = 0; silent < MOST_SILENT_POLLS &&
                         !fl_cache_lock(lock->fd, lock->byte, FL_INTERRUPT_POLL_NS);) {
        FL_TRY(fl_check_interrupt(err));
        off_t beats = count_beats(lock);
        silent = beats == seen ? silent + 1 : 0;
        seen = beats;
    }
    fl_cache_unlock(lock->fd);
    return FL_OK;
}

static void *beat(void *user) {
    build_lock *lock = user;
    bool is_built = false;
    for (uint64_t beats = 1; !is_built && beats < MOST_BEATS; beats++) {
        fl_lock(&lock->mutex);
        if (!lock->is_built)
            fl_cond_wait_until(&lock->has_ended, &lock->mutex, fl_now_ns() + BEAT_NS);
        is_built = lock->is_built;
        fl_unlock(&lock->mutex);
        fl_cache_lock(lock->fd, lock->byte + beats, 0);
    }
    return NULL;
}

static fl_status build(const fl_index_request *request, build_lock *lock, fl_error *err) {
    pthread_t thread;
    pthread_mutex_init(&lock->mutex, NULL);
    fl_cond_init(&lock->has_ended);
    bool beats =
        lock->is_held && fl_thread_start(&thread, "fl-heartbeat", beat, lock, NULL) == FL_OK;
    fl_status status = request->build(request->user, request, err);
    fl_lock(&lock->mutex);
    lock->is_built = true;
    fl_unlock(&lock->mutex);
    pthread_cond_signal(&lock->has_ended);
    if (beats)
        pthread_join(thread, NULL);
    pthread_cond_destroy(&lock->has_ended);
    pthread_mutex_destroy(&lock->mutex);
    return status;
}

fl_status fl_cached_index(const fl_index_request *request, fl_cache_entry *entry, fl_error *err) {
    *entry = (fl_cache_entry){0};
    if (!fl_is_index_key(request->key))
        return request->build(request->user, request, err);
    fl_status status = load(request, entry) ? request->read(request->user, entry, err) : FL_END;
    build_lock lock = {.fd = is_incomplete(status) ? open_locks() : -1,
                       .byte = (1 + (request->key.low >> 34)) * (MOST_BEATS + 1)};
    if (lock.fd >= 0) {
        fl_status waited = lock_or_wait(&lock, err);
        status = waited == FL_OK ? look_again(request, status, entry, err) : waited;
    }
    if (status == FL_END)
        fl_cache_release(entry);
    if (is_incomplete(status))
        status = build(request, &lock, err);
    if (lock.fd >= 0) {
        fl_cache_unlock(lock.fd);
        close(lock.fd);
    }
    return status;
}
