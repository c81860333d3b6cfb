#include "io/http/saved_body.h"

#include "base/environment.h"
#include "base/lock.h"
#include "local/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define MOST_MEMORY_BYTES (UINT64_C(2) << 20)
/* A file of unknown size asks for room in steps of this. */
#define GROWTH_BYTES (UINT64_C(16) << 20)

enum {
    MOST_COMPLETE = 64
};

struct fl_saved_body {
    fl_refs refs; /* the list, and reads in progress */
    _Atomic uint64_t size_bytes;
    uint8_t *memory;
    size_t capacity;
    int fd;

    /* Under the lock. */
    fl_saved_body *next;
    uint64_t object, tag, served_bytes;
    bool is_complete, is_dropped;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fl_saved_body *bodies; /* the one that was used last comes first */

/* Under the lock. What it points to is NULL if the object has none. */
static fl_saved_body **link_to(uint64_t object) {
    fl_saved_body **link = &bodies;
    while (*link && (*link)->object != object)
        link = &(*link)->next;
    return link;
}

static void move_to_front(fl_saved_body *body) {
    *link_to(body->object) = body->next;
    body->next = bodies;
    bodies = body;
}

static void release(fl_saved_body *body) {
    if (!fl_unref(&body->refs))
        return;
    if (body->fd >= 0)
        close(body->fd);
    fl_free(body->memory);
    fl_free(body);
}

/* Takes those that are marked as dropped off the list, and closes them after unlocking. */
static void unlock_and_sweep(void) {
    fl_saved_body *dropped = NULL;
    for (fl_saved_body **link = &bodies, *each; (each = *link);) {
        if (each->is_dropped) {
            *link = each->next;
            each->next = dropped;
            dropped = each;
        } else {
            link = &each->next;
        }
    }
    fl_unlock(&lock);
    for (fl_saved_body *next; dropped; dropped = next) {
        next = dropped->next;
        release(dropped);
    }
}

fl_status fl_saved_body_find(uint64_t object, fl_revision *out) {
    fl_lock(&lock);
    const fl_saved_body *body = *link_to(object);
    fl_status status = !body ? FL_END : body->is_complete ? FL_OK : FL_PENDING;
    *out = body ? (fl_revision){body->size_bytes, body->tag} : (fl_revision){0};
    fl_unlock(&lock);
    return status;
}

bool fl_saved_body_read(uint64_t object, fl_revision revision, uint64_t offset, uint8_t *into,
                        size_t size_bytes) {
    fl_lock(&lock);
    fl_saved_body *body = *link_to(object);
    if (!body || !body->is_complete || body->tag != revision.tag ||
        body->size_bytes != revision.size_bytes) {
        fl_unlock(&lock);
        return false;
    }
    move_to_front(body);
    body->served_bytes += size_bytes;
    fl_ref(&body->refs);
    fl_unlock(&lock);
    bool is_read = true;
    if (body->fd >= 0)
        is_read = fl_file_read_at(body->fd, into, size_bytes, offset) == size_bytes;
    else if (size_bytes)
        memcpy(into, body->memory + offset, size_bytes);
    release(body);
    if (!is_read)
        fl_saved_body_forget(object);
    return is_read;
}

void fl_saved_body_forget(uint64_t object) {
    fl_lock(&lock);
    fl_saved_body *body = *link_to(object);
    if (body)
        body->is_dropped = body->is_complete;
    unlock_and_sweep();
}

fl_saved_body *fl_saved_body_claim(uint64_t object) {
    fl_lock(&lock);
    fl_saved_body *body = *link_to(object) ? NULL : fl_alloc(1, sizeof *body);
    if (body) {
        *body = (fl_saved_body){.refs = 1, .fd = -1, .next = bodies, .object = object};
        bodies = body;
    }
    fl_unlock(&lock);
    return body;
}

void fl_saved_body_abandon(fl_saved_body *body) {
    if (!body)
        return;
    fl_lock(&lock);
    body->is_dropped = true;
    unlock_and_sweep();
}

void fl_saved_bodies_drop_all(void) {
    while (bodies)
        fl_saved_body_abandon(bodies);
}

/* One that has been read through is most likely in the cache by now, so it is dropped. */
void fl_saved_body_complete(fl_saved_body *body, uint64_t tag, uint64_t served_bytes) {
    fl_lock(&lock);
    size_t count = 1;
    for (fl_saved_body *each = bodies; each; each = each->next)
        each->is_dropped = each->is_complete &&
                           (each->served_bytes >= each->size_bytes || ++count > MOST_COMPLETE);
    move_to_front(body);
    body->is_complete = true;
    body->tag = tag;
    body->served_bytes = served_bytes;
    unlock_and_sweep();
}

static const char *temporary_folder(void) {
    const char *folder = fl_getenv("TMPDIR");
    return folder && folder[0] == '/' ? folder : "/tmp";
}

static bool report_no_room(void) {
    static atomic_bool has_reported;
    if (!atomic_exchange(&has_reported, true))
        fl_notice("a server sends only whole objects, and %s has no room for one, so it is "
                  "downloaded several times; set TMPDIR to a folder on a larger disk",
                  temporary_folder());
    return false;
}

static uint64_t disk_bytes(const fl_saved_body *body) {
    return body->size_bytes > MOST_MEMORY_BYTES ? body->size_bytes : 0;
}

/* Together they take at most half of the space that would be free without them. */
bool fl_saved_bodies_make_room(uint64_t size_bytes) {
    if (size_bytes <= MOST_MEMORY_BYTES)
        return true;
    struct statvfs disk;
    if (statvfs(temporary_folder(), &disk) != 0)
        return report_no_room();
    fl_lock(&lock);
    uint64_t claimed_bytes = 0, complete_bytes = 0;
    for (const fl_saved_body *each = bodies; each; each = each->next)
        *(each->is_complete ? &complete_bytes : &claimed_bytes) += disk_bytes(each);
    uint64_t limit = ((uint64_t)disk.f_bavail * disk.f_frsize + claimed_bytes + complete_bytes) / 2;
    bool fits = size_bytes <= limit && claimed_bytes <= limit - size_bytes;
    uint64_t room_bytes = limit - size_bytes - claimed_bytes;
    for (fl_saved_body *each = bodies; fits && each; each = each->next) {
        if (each->is_complete && disk_bytes(each) <= room_bytes)
            room_bytes -= disk_bytes(each);
        else
            each->is_dropped = each->is_complete;
    }
    unlock_and_sweep();
    return fits || report_no_room();
}

static bool move_to_file(fl_saved_body *body) {
    char path[FL_LOCAL_PATH_BYTES];
    snprintf(path, sizeof path, "%.4000s/feedline-XXXXXX", temporary_folder());
    body->fd = mkostemp(path, O_CLOEXEC);
    if (body->fd < 0 || unlink(path) != 0 ||
        !fl_file_write_at(body->fd, body->memory, body->size_bytes, 0))
        return false;
    fl_free(body->memory);
    body->memory = NULL;
    return true;
}

bool fl_saved_body_append(fl_saved_body *body, fl_bytes data) {
    uint64_t begin = body->size_bytes, end = begin + data.size;
    if (!data.size)
        return true;
    if (end <= MOST_MEMORY_BYTES) {
        if (!fl_reserve(&body->memory, &body->capacity, end, 1))
            return false;
        memcpy(body->memory + begin, data.data, data.size);
    } else {
        if (begin / GROWTH_BYTES != end / GROWTH_BYTES && !fl_saved_bodies_make_room(GROWTH_BYTES))
            return false;
        if ((body->fd < 0 && !move_to_file(body)) ||
            !fl_file_write_at(body->fd, data.data, data.size, begin))
            return report_no_room();
    }
    body->size_bytes = end;
    return true;
}
