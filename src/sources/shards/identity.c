#include "sources/shards/catalog.h"

#include "base/hash.h"
#include "base/parallel.h"
#include "io/store.h"
#include "sources/errors.h"

enum {
    END_BYTES = 4096,
    THREADS = 32 /* they wait for storage */
};

typedef struct job {
    const fl_shard_list *list;
    fl_shards_identity *shards;
} job;

static fl_status hash_ends(const char *uri, uint64_t size_bytes, uint64_t *hash, fl_error *err) {
    uint64_t end_bytes = FL_MIN(size_bytes, END_BYTES);
    const uint64_t offsets[] = {0, size_bytes - end_bytes};
    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && end_bytes && i < FL_COUNT(offsets); i++) {
        fl_extent extent = {.uri = uri, .offset = offsets[i], .size_bytes = end_bytes};
        fl_bytes bytes;
        status = fl_store_read(&extent, true, &arena, &bytes, NULL, err);
        if (status == FL_OK)
            *hash = fl_hash_bytes(*hash, bytes.data, bytes.size);
    }
    fl_arena_free(&arena);
    return status;
}

static fl_status identify_shard(void *user, size_t index, fl_error *err) {
    const job *work = user;
    const fl_shard *shard = &work->list->shards[index];
    fl_revision revision = shard->revision;
    fl_status status =
        work->list->has_remote && revision.tag ? FL_OK : fl_store_stat(shard->uri, &revision, err);
    work->shards[index].sizes = revision.size_bytes;
    if (status == FL_OK && !work->list->has_remote)
        status = hash_ends(shard->uri, revision.size_bytes, &work->shards[index].contents, err);
    return fl_error_in(shard->name, status, err);
}

fl_status fl_identify_shards(const fl_shard_list *list, fl_identity_cache *cache, fl_error *err) {
    if (cache->sizes)
        return FL_OK;
    job work = {list, fl_alloc_zeroed(list->count, sizeof *work.shards)};
    if (!work.shards)
        return fl_fail_memory(err);
    fl_status status =
        fl_parallel_for(&(fl_loop){list->count, THREADS, identify_shard, NULL, &work}, err);
    fl_shards_identity all = {0};
    for (size_t i = 0; i < list->count; i++) {
        all.sizes = fl_hash_add(all.sizes, work.shards[i].sizes);
        all.contents = fl_hash_add(all.contents, work.shards[i].contents);
    }
    fl_free(work.shards);
    if (status == FL_OK) {
        cache->contents = list->has_remote ? 0 : all.contents;
        cache->sizes = all.sizes;
    }
    return status;
}
