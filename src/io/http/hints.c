#include "io/http/hints.h"

#include "base/lock.h"
#include "base/thread.h"

#include <string.h>

enum {
    SERVERS = 256,
    SETS = 2048,
    WAYS = 8
};

/* On one revision of an object. */
typedef struct hint {
    uint64_t object, used_at;
    fl_revision revision;
    int64_t located_until_ns;
    char *target;
    uint64_t served_tag;
} hint;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fl_server servers[SERVERS];
static hint hints[SETS][WAYS];
static uint64_t uses;

void fl_server_update(fl_server *server, unsigned traits, const char *region) {
    fl_server *known = &servers[server->key % SERVERS];
    fl_lock(&lock);
    if (known->key != server->key)
        *known = (fl_server){.key = server->key};
    known->traits |= traits;
    if (region)
        memcpy(known->region, region, FL_REGION_BYTES);
    *server = *known;
    fl_unlock(&lock);
}

bool fl_server_pause(fl_server *server, int64_t resume_ns) {
    fl_server *known = &servers[server->key % SERVERS];
    int64_t now_ns = fl_now_ns();
    fl_lock(&lock);
    if (known->key != server->key)
        *known = *server;
    bool is_new = known->resume_ns <= now_ns;
    server->resume_ns = known->resume_ns = FL_MAX(known->resume_ns, resume_ns);
    fl_unlock(&lock);
    return is_new;
}

/* The hint on whichever revision has one, or else the set's least recently used. */
static hint *place_of(uint64_t object) {
    hint *set = hints[object % SETS], *oldest = set;
    for (hint *each = set; each < set + WAYS; each++) {
        if (each->object == object) {
            each->used_at = ++uses;
            return each;
        }
        oldest = each->used_at < oldest->used_at ? each : oldest;
    }
    return oldest;
}

static bool is_on(const hint *found, uint64_t object, fl_revision revision) {
    return found->object == object && fl_revision_equals(found->revision, revision);
}

static hint *find_or_add(uint64_t object, fl_revision revision) {
    hint *found = place_of(object);
    if (!is_on(found, object, revision)) {
        fl_free(found->target);
        *found = (hint){.object = object, .used_at = ++uses, .revision = revision};
    }
    return found;
}

bool fl_redirect_find(uint64_t object, fl_revision *revision, char **target) {
    int64_t now_ns = fl_now_ns();
    fl_lock(&lock);
    const hint *found = place_of(object);
    fl_revision wanted = revision->tag || revision->size_bytes ? *revision : found->revision;
    bool is_located = is_on(found, object, wanted) && now_ns < found->located_until_ns;
    *target = is_located && found->target ? fl_strdup(found->target) : NULL;
    fl_unlock(&lock);
    *revision = wanted;
    return is_located;
}

void fl_redirect_remember(uint64_t object, fl_revision revision, const char *target,
                          int64_t expiry_ns) {
    char *copy = target ? fl_strdup(target) : NULL;
    fl_lock(&lock);
    hint *found = find_or_add(object, revision);
    fl_free(found->target);
    found->target = copy;
    found->located_until_ns = expiry_ns;
    fl_unlock(&lock);
}

void fl_redirect_forget(uint64_t object, const char *target) {
    fl_lock(&lock);
    hint *found = place_of(object);
    if (found->object == object &&
        (!target || (found->target && strcmp(found->target, target) == 0))) {
        fl_free(found->target);
        found->target = NULL;
        found->located_until_ns = 0;
    }
    fl_unlock(&lock);
}

uint64_t fl_served_tag(uint64_t object, fl_revision listed, uint64_t tag) {
    fl_lock(&lock);
    hint *found = find_or_add(object, listed);
    tag = found->served_tag = found->served_tag ? found->served_tag : tag;
    fl_unlock(&lock);
    return tag;
}
