#include "io/tiers/remote_cache.h"

#include "base/descriptors.h"
#include "base/environment.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_FILL_THREADS = 32,
    FIRST_TABLE_SIZE = 1024
};

static fl_remote_cache *_Atomic current;

/* The lists that fl_cache_set_tiers() was given, newest first. None is ever freed, so that other
 * threads and forked children can read them without a lock. */
typedef struct choice {
    struct choice *older;
    char text[];
} choice;
static choice *_Atomic chosen;

static const char *wanted_list(void) {
    const choice *last = chosen;
    return last && last->text[0] ? last->text : fl_getenv("FEEDLINE_CACHE_TIERS");
}

static fl_tiers *make_tiers(const char *list) {
    fl_tiers *tiers;
    fl_error error;
    if (fl_tiers_create(list, &tiers, &error) == FL_ERR_ARGUMENT) {
        fl_notice("FEEDLINE_CACHE_TIERS is ignored: %s", error.message);
        fl_tiers_create(NULL, &tiers, NULL);
    }
    if (tiers)
        tiers->settings = fl_tiers_settings(list);
    return tiers;
}

fl_remote_cache *fl_remote_cache_peek(void) {
    fl_remote_cache *seen = current;
    return seen && seen->fork_generation == fl_fork_generation() ? seen : NULL;
}

fl_remote_cache *fl_remote_cache_get(void) {
    fl_remote_cache *seen = current;
    if (seen && seen->fork_generation == fl_fork_generation())
        return seen;
    fl_remote_cache *made = fl_alloc_zeroed(1, sizeof *made);
    if (!made)
        return NULL;
    made->fork_generation = fl_fork_generation();
    made->inherited = seen;
    made->group.most_running = fl_descriptor_share(MOST_FILL_THREADS);
    pthread_mutex_init(&made->lock, NULL);
    made->tiers = make_tiers(wanted_list());
    made->known = fl_alloc_zeroed(FIRST_TABLE_SIZE, sizeof *made->known);
    made->segments.slots = fl_alloc_zeroed(FIRST_TABLE_SIZE, sizeof(fl_segment *));
    made->known_capacity = made->segments.slot_count = FIRST_TABLE_SIZE;
    if (made->tiers && made->known && made->segments.slots &&
        atomic_compare_exchange_strong(&current, &seen, made))
        return made;
    fl_tiers_release(made->tiers);
    fl_free(made->known);
    fl_free(made->segments.slots);
    fl_free(made);
    return fl_remote_cache_peek();
}

void fl_remote_cache_refresh(fl_remote_cache *cache) {
    const char *list = wanted_list();
    uint64_t settings = fl_tiers_settings(list);
    fl_lock(&cache->lock);
    bool has_changed = cache->tiers->settings != settings;
    fl_remote_cache_unlock(cache);
    fl_tiers *spare = has_changed ? make_tiers(list) : NULL;
    if (!spare)
        return;
    fl_lock(&cache->lock);
    fl_tiers *old = cache->tiers;
    if (old->settings != settings) {
        cache->tiers = spare;
        spare = old;
        fl_segments_drop(&cache->segments, &cache->segments.resident);
        fl_segments_drop(&cache->segments, &cache->segments.staged);
        cache->segments.epochs = (fl_epoch_tracker){0};
        cache->segments.is_memory_full = false;
        memset(cache->known, 0, cache->known_capacity * sizeof *cache->known);
        cache->known_count = 0;
    }
    fl_remote_cache_unlock(cache);
    fl_tiers_release(spare);
}

fl_status fl_remote_cache_tiers(fl_tiers **out, fl_error *err) {
    fl_remote_cache *cache = fl_remote_cache_get();
    if (!cache)
        return fl_fail_memory(err);
    fl_remote_cache_refresh(cache);
    fl_lock(&cache->lock);
    *out = cache->tiers;
    fl_ref(&cache->tiers->refs);
    fl_remote_cache_unlock(cache);
    return FL_OK;
}

fl_status fl_cache_set_tiers(const char *list, fl_error *err) {
    list = list ? list : "";
    fl_tiers *tiers;
    FL_TRY(fl_tiers_create(list, &tiers, err));
    fl_tiers_release(tiers);
    choice *made = fl_alloc(1, sizeof *made + strlen(list) + 1);
    if (!made)
        return fl_fail_memory(err);
    memcpy(made->text, list, strlen(list) + 1);
    made->older = chosen;
    while (!atomic_compare_exchange_weak(&chosen, &made->older, made))
        continue;
    fl_remote_cache *cache = fl_remote_cache_peek();
    if (cache)
        fl_remote_cache_refresh(cache);
    return FL_OK;
}

/* Revisions */

static struct fl_known *find(struct fl_known *known, size_t capacity, fl_hash128 id) {
    size_t i = id.low & (capacity - 1);
    while (known[i].state != FL_UNUSED && memcmp(&known[i].edition.id, &id, sizeof id) != 0)
        i = (i + 1) & (capacity - 1);
    return &known[i];
}

bool fl_remote_cache_recall(const fl_remote_cache *cache, fl_hash128 id, fl_revision *out) {
    const struct fl_known *found = find(cache->known, cache->known_capacity, id);
    if (found->state != FL_KNOWN)
        return false;
    *out = found->edition.revision;
    return true;
}

bool fl_remote_cache_has_byte(const fl_remote_cache *cache, fl_hash128 id, uint64_t offset) {
    const struct fl_known *found = find(cache->known, cache->known_capacity, id);
    return found->edition.revision.tag &&
           fl_segments_find(&cache->segments, &found->edition, offset).at;
}

void fl_remote_cache_remember(fl_remote_cache *cache, const fl_edition *edition) {
    fl_remote_cache_forget(cache, edition->id);
    if (cache->known_count >= cache->known_capacity / 16 * 15)
        return;
    struct fl_known *place = find(cache->known, cache->known_capacity, edition->id);
    cache->known_count += place->state == FL_UNUSED;
    *place = (struct fl_known){*edition, FL_KNOWN};
}

static void forget(fl_remote_cache *cache, struct fl_known *known) {
    if (known->state != FL_KNOWN)
        return;
    known->state = FL_FORGOTTEN;
    if (!known->edition.revision.tag)
        fl_segments_forget(&cache->segments, &known->edition);
}

void fl_remote_cache_forget(fl_remote_cache *cache, fl_hash128 id) {
    forget(cache, find(cache->known, cache->known_capacity, id));
}

bool fl_remote_cache_forget_all(fl_remote_cache *cache, size_t most) {
    fl_lock(&cache->lock);
    bool are_few = cache->known_count <= most;
    for (size_t i = 0; are_few && i < cache->known_capacity; i++)
        forget(cache, &cache->known[i]);
    fl_remote_cache_unlock(cache);
    return are_few;
}

/* Waiters */

static fl_waiter **parked_for(fl_remote_cache *cache, const fl_segment *segment) {
    return &cache->parked[fl_mix((uintptr_t)segment) % FL_COUNT(cache->parked)];
}

void fl_remote_cache_park(fl_remote_cache *cache, fl_waiter *waiter, const fl_segment *segment) {
    waiter->segment = segment;
    waiter->next = *parked_for(cache, segment);
    *parked_for(cache, segment) = waiter;
}

void fl_remote_cache_wake(fl_remote_cache *cache, const fl_segment *segment) {
    for (size_t i = 0; i < (segment ? 1 : FL_COUNT(cache->parked)); i++) {
        fl_waiter **link = segment ? parked_for(cache, segment) : &cache->parked[i];
        for (fl_waiter *waiter; (waiter = *link);) {
            if (waiter->segment == segment || *waiter->task->stop) {
                *link = waiter->next;
                fl_task_queue_push(&cache->deferred, waiter->task);
            } else {
                link = &waiter->next;
            }
        }
    }
}

/* Work that must not be done under the lock */

static void enlarge_known(fl_remote_cache *cache, size_t capacity) {
    struct fl_known *spare = fl_alloc_zeroed(capacity, sizeof *spare);
    fl_lock(&cache->lock);
    struct fl_known *old = cache->known;
    if (spare && cache->known_capacity < capacity) {
        for (size_t i = 0; i < cache->known_capacity; i++)
            if (old[i].state != FL_UNUSED)
                *find(spare, capacity, old[i].edition.id) = old[i];
        cache->known = spare;
        cache->known_capacity = capacity;
        spare = old;
    }
    fl_unlock(&cache->lock);
    fl_free(spare);
}

static void enlarge_slots(fl_remote_cache *cache, size_t count) {
    fl_segment **spare = fl_alloc_zeroed(count, sizeof(fl_segment *));
    fl_lock(&cache->lock);
    if (spare && cache->segments.slot_count < count)
        spare = fl_segments_rehash(&cache->segments, spare, count);
    fl_unlock(&cache->lock);
    fl_free(spare);
}

void fl_remote_cache_unlock(fl_remote_cache *cache) {
    fl_task *task = cache->deferred.first;
    fl_segment *unused = cache->segments.unused;
    size_t known_capacity = cache->known_capacity, slot_count = cache->segments.slot_count;
    bool is_known_full = cache->known_count >= known_capacity / 4 * 3;
    bool are_slots_full = cache->segments.count > slot_count;
    cache->deferred.first = NULL;
    cache->segments.unused = NULL;
    fl_unlock(&cache->lock);

    for (fl_task *next; task; task = next) {
        next = task->next;
        (task->group ? fl_task_submit : task->run)(task);
    }
    fl_segments_free(unused);
    if (is_known_full)
        enlarge_known(cache, 2 * known_capacity);
    if (are_slots_full)
        enlarge_slots(cache, 4 * slot_count);
}
