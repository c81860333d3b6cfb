/* In memory, a hash table that only grows, so it needs no lock and a get copies nothing.
 *
 * On disk, a keyed store of its own, which gives the checksums and the sharing. */
#include "ops/core/sample_store.h"

#include "base/error.h"
#include "cache/keyed.h"

#include <inttypes.h>
#include <string.h>

#define KIND_PREFIX "steps-"

enum {
    FORMAT_VERSION = 2,
    IDENTITY_LETTERS = 14,
    SMALL_RECORD_BYTES = 256 /* the buckets take no more than 8 bytes for each of these */
};

typedef struct entry {
    struct entry *next;
    fl_hash128 key;
    size_t size_bytes;
    _Alignas(16) uint8_t content[];
} entry;

struct fl_sample_store {
    fl_refs refs;
    uint64_t limit_bytes;
    _Atomic uint64_t claimed_bytes; /* in memory, all that is held; on disk, what is on its way */
    atomic_bool has_reported;

    entry *_Atomic *buckets; /* NULL on disk */
    size_t bucket_count;

    fl_keyed *files;
    char kind_name[sizeof KIND_PREFIX + IDENTITY_LETTERS];
};

static fl_sample_store *create(uint64_t limit_bytes) {
    fl_sample_store *store = fl_alloc_zeroed(1, sizeof *store);
    if (store) {
        store->refs = 1;
        store->limit_bytes = limit_bytes;
    }
    return store;
}

fl_sample_store *fl_sample_store_in_memory(uint64_t limit_bytes, uint64_t expected_records) {
    fl_sample_store *store = create(limit_bytes);
    if (!store)
        return NULL;
    store->bucket_count = FL_MIN(expected_records, limit_bytes / SMALL_RECORD_BYTES) + 1;
    store->claimed_bytes = store->bucket_count * sizeof(entry *);
    store->buckets = fl_alloc_zeroed(store->bucket_count, sizeof(entry *));
    if (store->buckets)
        return store;
    fl_free(store);
    return NULL;
}

fl_sample_store *fl_sample_store_on_disk(uint64_t limit_bytes, uint64_t identity) {
    fl_sample_store *store = create(limit_bytes);
    if (!store)
        return NULL;
    char *letters = stpcpy(store->kind_name, KIND_PREFIX);
    for (int i = 0; i < IDENTITY_LETTERS; i++, identity /= 26)
        letters[i] = (char)('a' + identity % 26);
    store->files = fl_keyed_open((fl_cache_kind){store->kind_name, FORMAT_VERSION});
    return store;
}

fl_sample_store *fl_sample_store_retain(fl_sample_store *store) {
    fl_ref(&store->refs);
    return store;
}

void fl_sample_store_release(fl_sample_store *store) {
    if (!store || !fl_unref(&store->refs))
        return;
    for (size_t i = 0; i < store->bucket_count; i++) {
        for (entry *next = store->buckets[i]; next;) {
            entry *freed = next;
            next = freed->next;
            fl_free(freed);
        }
    }
    fl_free((void *)store->buckets);
    fl_keyed_close(store->files);
    fl_free(store);
}

static void report_full(fl_sample_store *store) {
    if (!atomic_exchange(&store->has_reported, true))
        fl_notice("cache() has reached its limit of %" PRIu64 " bytes, so the samples that do not "
                  "fit are computed again each time; raise limit= to keep more",
                  store->limit_bytes);
}

/* ---- In memory ------------------------------------------------------------------------------- */

static const entry *find_entry(const entry *first, fl_hash128 key) {
    while (first && (first->key.low != key.low || first->key.high != key.high))
        first = first->next;
    return first;
}

static void put_in_memory(fl_sample_store *store, fl_hash128 key, const fl_sample *sample,
                          fl_record_writer *write) {
    size_t size_bytes = write(sample, NULL);
    size_t entry_bytes = sizeof(entry) + size_bytes;
    entry *added = NULL;
    if (atomic_fetch_add(&store->claimed_bytes, entry_bytes) + entry_bytes <= store->limit_bytes)
        added = fl_alloc(entry_bytes, 1);
    else
        report_full(store);
    if (added) {
        entry *_Atomic *bucket = &store->buckets[key.low % store->bucket_count];
        *added = (entry){*bucket, key, size_bytes};
        write(sample, added->content);
        while (!find_entry(added->next, key))
            if (atomic_compare_exchange_weak(bucket, &added->next, added))
                return;
        fl_free(added);
    }
    store->claimed_bytes -= entry_bytes;
}

/* ---- On disk --------------------------------------------------------------------------------- */

static void put_on_disk(fl_sample_store *store, fl_hash128 key, const fl_sample *sample,
                        fl_record_writer *write) {
    size_t size_bytes = write(sample, NULL);
    uint64_t cost_bytes = size_bytes + FL_KEYED_OVERHEAD_BYTES;
    uint64_t pending_bytes = atomic_fetch_add(&store->claimed_bytes, cost_bytes) + cost_bytes;
    uint64_t files_bytes = store->limit_bytes == UINT64_MAX ? 0 : fl_keyed_size(store->files);
    uint8_t *record = NULL;
    if (FL_MAX(files_bytes, FL_KEYED_FIXED_BYTES) + pending_bytes <= store->limit_bytes)
        record = fl_arena_alloc(sample->arena, size_bytes, 1);
    else
        report_full(store);
    if (record)
        fl_keyed_put(store->files, key, (fl_bytes){record, write(sample, record)});
    store->claimed_bytes -= cost_bytes;
}

/* ---- Either ---------------------------------------------------------------------------------- */

bool fl_sample_store_get(fl_sample_store *store, fl_hash128 key, fl_arena *arena, fl_bytes *out) {
    if (!store->buckets)
        return fl_keyed_get(store->files, key, arena, out);
    const entry *found = find_entry(store->buckets[key.low % store->bucket_count], key);
    if (found)
        *out = (fl_bytes){found->content, found->size_bytes};
    return found != NULL;
}

void fl_sample_store_put(fl_sample_store *store, fl_hash128 key, const fl_sample *sample,
                         fl_record_writer *write) {
    (store->buckets ? put_in_memory : put_on_disk)(store, key, sample, write);
}
