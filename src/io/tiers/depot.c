#include "io/tiers/depot.h"

#include "base/environment.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

static fl_depot *_Atomic current;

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

fl_depot *fl_depot_peek(void) {
    fl_depot *seen = current;
    return seen && seen->fork_generation == fl_fork_generation() ? seen : NULL;
}

fl_depot *fl_depot_get(void) {
    fl_depot *seen = current;
    if (seen && seen->fork_generation == fl_fork_generation())
        return seen;
    fl_depot *made = fl_alloc_zeroed(1, sizeof *made);
    if (!made || !(made->tiers = make_tiers(wanted_list()))) {
        fl_free(made);
        return NULL;
    }
    made->fork_generation = fl_fork_generation();
    made->inherited = seen;
    pthread_mutex_init(&made->lock, NULL);
    fl_tasks_init(&made->tasks, &made->lock);
    if (atomic_compare_exchange_strong(&current, &seen, made))
        return made;
    fl_tiers_release(made->tiers);
    fl_free(made);
    return seen;
}

void fl_depot_refresh(fl_depot *depot) {
    const char *list = wanted_list();
    uint64_t settings = fl_tiers_settings(list);
    fl_lock(&depot->lock);
    fl_tiers *old = NULL, *made = depot->tiers->settings == settings ? NULL : make_tiers(list);
    if (made) {
        old = depot->tiers;
        depot->tiers = made;
        fl_pieces_drop(&depot->pieces, &depot->pieces.resident);
        fl_pieces_drop(&depot->pieces, &depot->pieces.staged);
        depot->pieces.epochs = (fl_epoch_tracker){0};
        depot->pieces.is_memory_full = false;
        fl_free(depot->known);
        depot->known = NULL;
        depot->known_count = depot->known_capacity = 0;
    }
    fl_unlock(&depot->lock);
    fl_tiers_release(old);
}

fl_status fl_depot_tiers(fl_tiers **out, fl_error *err) {
    fl_depot *depot = fl_depot_get();
    if (!depot)
        return fl_fail_memory(err);
    fl_depot_refresh(depot);
    fl_lock(&depot->lock);
    *out = depot->tiers;
    fl_ref(&depot->tiers->refs);
    fl_unlock(&depot->lock);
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
    fl_depot *depot = fl_depot_peek();
    if (depot)
        fl_depot_refresh(depot);
    return FL_OK;
}

/* Revisions */

static struct fl_known *find(struct fl_known *known, size_t capacity, fl_hash128 id) {
    size_t i = id.low & (capacity - 1);
    while (known[i].state != FL_UNUSED && memcmp(&known[i].edition.id, &id, sizeof id) != 0)
        i = (i + 1) & (capacity - 1);
    return &known[i];
}

bool fl_depot_recall(const fl_depot *depot, fl_hash128 id, fl_revision *out) {
    const struct fl_known *found =
        depot->known ? find(depot->known, depot->known_capacity, id) : NULL;
    if (!found || found->state != FL_KNOWN)
        return false;
    *out = found->edition.revision;
    return true;
}

bool fl_depot_has_byte(const fl_depot *depot, fl_hash128 id, uint64_t offset) {
    const struct fl_known *found =
        depot->known ? find(depot->known, depot->known_capacity, id) : NULL;
    return found && found->edition.revision.tag &&
           fl_pieces_look(&depot->pieces, &found->edition, offset).at;
}

void fl_depot_remember(fl_depot *depot, const fl_edition *edition) {
    fl_depot_forget(depot, edition->id);
    if (depot->known_count >= depot->known_capacity / 4 * 3) {
        size_t capacity = FL_MAX(2 * depot->known_capacity, 256);
        struct fl_known *known = fl_alloc_zeroed(capacity, sizeof *known);
        if (!known)
            return;
        for (size_t i = 0; i < depot->known_capacity; i++)
            if (depot->known[i].state != FL_UNUSED)
                *find(known, capacity, depot->known[i].edition.id) = depot->known[i];
        fl_free(depot->known);
        depot->known = known;
        depot->known_capacity = capacity;
    }
    struct fl_known *place = find(depot->known, depot->known_capacity, edition->id);
    depot->known_count += place->state == FL_UNUSED;
    *place = (struct fl_known){*edition, FL_KNOWN};
}

static void forget(fl_depot *depot, struct fl_known *known) {
    if (known->state != FL_KNOWN)
        return;
    known->state = FL_FORGOTTEN;
    if (!known->edition.revision.tag)
        fl_pieces_forget(&depot->pieces, &known->edition);
}

void fl_depot_forget(fl_depot *depot, fl_hash128 id) {
    if (depot->known)
        forget(depot, find(depot->known, depot->known_capacity, id));
}

void fl_depot_forget_all(fl_depot *depot) {
    for (size_t i = 0; i < depot->known_capacity; i++)
        forget(depot, &depot->known[i]);
}
