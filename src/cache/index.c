/* A builder locks one byte, chosen by the key, of the account's file. The lock only saves work:
 * without one, every process builds for itself. The kernel frees it if the builder dies. */
#include "cache/index.h"

#include "base/interrupt.h"
#include "cache/account.h"

#include <unistd.h>

#define LONGEST_WAIT_NS (600 * FL_NS_PER_SECOND)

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

/* Takes the lock, or waits for its holder. Those that waited go on without it: all read at once,
 * and if the builder stored nothing, all build at once. */
static fl_status lock_or_wait(int fd, fl_hash128 key, fl_error *err) {
    uint64_t byte = 1 + (key.low >> 34);
    if (fl_cache_lock(fd, byte, 0))
        return FL_OK;
    int64_t deadline_ns = fl_now_ns() + LONGEST_WAIT_NS;
    while (!fl_cache_lock(fd, byte, FL_INTERRUPT_POLL_NS) && fl_now_ns() < deadline_ns)
        FL_TRY(fl_check_interrupt(err));
    fl_cache_unlock(fd);
    return FL_OK;
}

fl_status fl_cached_index(const fl_index_request *request, fl_cache_entry *entry, fl_error *err) {
    *entry = (fl_cache_entry){0};
    if (!fl_is_index_key(request->key))
        return request->build(request->user, request, err);
    fl_status status = load(request, entry) ? request->read(request->user, entry, err) : FL_END;
    int fd = is_incomplete(status) ? open_locks() : -1;
    if (fd >= 0) {
        fl_status waited = lock_or_wait(fd, request->key, err);
        status = waited == FL_OK ? look_again(request, status, entry, err) : waited;
    }
    if (status == FL_END)
        fl_cache_release(entry);
    if (is_incomplete(status))
        status = request->build(request->user, request, err);
    if (fd >= 0) {
        fl_cache_unlock(fd);
        close(fd);
    }
    return status;
}
