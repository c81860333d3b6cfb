#include "io/store.h"

#include "io/providers/remote.h"
#include "io/tiers/range_read.h"
#include "local/file.h"

#include <string.h>

bool fl_is_remote(const char *uri) {
    size_t length = strspn(uri, "abcdefghijklmnopqrstuvwxyz0123456789");
    return length && strncmp(uri + length, "://", 3) == 0;
}

static fl_status find_store(const char *uri, const fl_store_ops **out, fl_error *err) {
    bool is_remote = fl_is_remote(uri);
    *out = is_remote ? &fl_remote_store : &fl_file_store;
    return is_remote ? fl_provider_check(uri, err) : FL_OK;
}

fl_status fl_store_check(const char *uri, fl_error *err) {
    const fl_store_ops *store;
    return find_store(uri, &store, err);
}

fl_hash128 fl_store_identity(const char *uri) {
    return fl_is_remote(uri) ? fl_remote_identity(uri) : fl_hash_bytes128(0, uri, strlen(uri));
}

fl_status fl_store_stat(const char *uri, fl_revision *out, fl_error *err) {
    const fl_store_ops *store;
    FL_TRY(find_store(uri, &store, err));
    return store->stat(uri, out, err);
}

fl_status fl_store_read_async(const fl_extent *extent, bool may_wait, fl_async *async,
                              fl_arena *arena, fl_bytes *out, fl_io *io, fl_error *err) {
    const fl_store_ops *store;
    FL_TRY(find_store(extent->uri, &store, err));
    FL_TRY(async && store->read_async
               ? store->read_async(extent, may_wait, async, arena, out, io, err)
               : store->read(extent, may_wait, arena, out, io, err));
    if (io)
        io->bytes += (int64_t)out->size;
    return FL_OK;
}

fl_status fl_store_read(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                        fl_io *io, fl_error *err) {
    return fl_store_read_async(extent, may_wait, NULL, arena, out, io, err);
}

void fl_stores_notify(fl_store_event event) {
    fl_file_store.notify(event);
    fl_remote_store.notify(event);
}

void fl_store_prefetch(const fl_extent *extent) {
    const fl_store_ops *store;
    if (find_store(extent->uri, &store, NULL) == FL_OK && store->prefetch)
        store->prefetch(extent);
}

bool fl_store_refresh(void) {
    fl_remote_cache *cache = fl_remote_cache_peek();
    if (cache)
        fl_remote_cache_refresh(cache);
    return cache;
}

bool fl_store_forget_all(size_t most) {
    fl_remote_cache *cache = fl_remote_cache_peek();
    return !cache || fl_remote_cache_forget_all(cache, most);
}

bool fl_store_forget(const char *uri) {
    fl_remote_cache *cache = fl_remote_cache_peek();
    if (!cache || !fl_is_remote(uri))
        return true;
    if (fl_remote_find_account(uri, NULL) != FL_OK)
        return false;
    fl_hash128 id = fl_remote_identity(uri);
    fl_lock(&cache->lock);
    fl_remote_cache_forget(cache, id);
    fl_remote_cache_unlock(cache);
    return true;
}
