#include "io/providers/spool.h"

#include "base/environment.h"
#include "base/error.h"
#include "cache/folder.h"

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

static fl_spool *spools; /* the one that was used last comes first */

static void unlink_spool(const fl_spool *spool) {
    fl_spool **link = &spools;
    while (*link != spool)
        link = &(*link)->next;
    *link = spool->next;
}

static void put_first(fl_spool *spool) {
    spool->next = spools;
    spools = spool;
}

fl_spool *fl_spool_find(uint64_t object) {
    fl_spool *each = spools;
    while (each && each->object != object)
        each = each->next;
    return each;
}

fl_spool *fl_spool_create(uint64_t object) {
    fl_spool *spool = fl_alloc(1, sizeof *spool);
    if (spool) {
        *spool = (fl_spool){.object = object, .fd = -1};
        put_first(spool);
    }
    return spool;
}

void fl_spool_drop(fl_spool *spool) {
    if (!spool)
        return;
    unlink_spool(spool);
    if (spool->fd >= 0)
        close(spool->fd);
    fl_free(spool->memory);
    fl_free(spool);
}

void fl_spools_drop_all(void) {
    while (spools)
        fl_spool_drop(spools);
}

static const char *temporary_folder(void) {
    const char *folder = fl_getenv("TMPDIR");
    return folder && folder[0] == '/' ? folder : "/tmp";
}

static bool report_no_room(void) {
    static bool has_reported;
    if (!has_reported)
        fl_notice("a server sends only whole objects, and %s has no room for one, so it is "
                  "downloaded several times; set TMPDIR to a folder on a larger disk",
                  temporary_folder());
    has_reported = true;
    return false;
}

/* Together they leave as much free as they take. */
bool fl_spools_make_room(uint64_t size_bytes) {
    if (size_bytes <= MOST_MEMORY_BYTES)
        return true;
    struct statvfs disk;
    if (statvfs(temporary_folder(), &disk) != 0)
        return report_no_room();
    uint64_t fixed_bytes = 0, movable_bytes = 0;
    for (const fl_spool *each = spools; each; each = each->next)
        if (each->fd >= 0)
            *(each->is_complete ? &movable_bytes : &fixed_bytes) += each->revision.size_bytes;
    uint64_t limit = ((uint64_t)disk.f_bavail * disk.f_frsize + fixed_bytes + movable_bytes) / 2;
    if (size_bytes > limit || fixed_bytes > limit - size_bytes)
        return report_no_room();
    uint64_t room_bytes = limit - size_bytes - fixed_bytes;
    for (fl_spool *each = spools, *next; each; each = next) {
        next = each->next;
        if (!each->is_complete || each->fd < 0)
            continue;
        if (each->revision.size_bytes <= room_bytes)
            room_bytes -= each->revision.size_bytes;
        else
            fl_spool_drop(each);
    }
    return true;
}

static bool move_to_file(fl_spool *spool) {
    char path[FL_CACHE_PATH_BYTES];
    snprintf(path, sizeof path, "%.4000s/feedline-XXXXXX", temporary_folder());
    spool->fd = mkostemp(path, O_CLOEXEC);
    if (spool->fd < 0 || unlink(path) != 0 ||
        !fl_cache_write_at(spool->fd, spool->memory, spool->revision.size_bytes, 0))
        return false;
    fl_free(spool->memory);
    spool->memory = NULL;
    return true;
}

bool fl_spool_append(fl_spool *spool, fl_bytes data) {
    uint64_t begin = spool->revision.size_bytes, end = begin + data.size;
    if (!data.size)
        return true;
    if (end <= MOST_MEMORY_BYTES) {
        if (!fl_reserve(&spool->memory, &spool->capacity, end, 1))
            return false;
        memcpy(spool->memory + begin, data.data, data.size);
    } else {
        if (begin / GROWTH_BYTES != end / GROWTH_BYTES && !fl_spools_make_room(GROWTH_BYTES))
            return false;
        if ((spool->fd < 0 && !move_to_file(spool)) ||
            !fl_cache_write_at(spool->fd, data.data, data.size, begin))
            return report_no_room();
    }
    spool->revision.size_bytes = end;
    return true;
}

/* What has been read through is most likely in the cache, and gives way. */
void fl_spool_complete(fl_spool *spool, uint64_t tag, uint64_t served_bytes) {
    size_t count = 1;
    for (fl_spool *each = spools, *next; each; each = next) {
        next = each->next;
        if (each->is_complete &&
            (each->served_bytes >= each->revision.size_bytes || ++count > MOST_COMPLETE))
            fl_spool_drop(each);
    }
    unlink_spool(spool);
    put_first(spool);
    spool->is_complete = true;
    spool->revision.tag = tag;
    spool->served_bytes = served_bytes;
}

bool fl_spool_read(fl_spool *spool, uint64_t offset, uint8_t *into, size_t size_bytes) {
    unlink_spool(spool);
    put_first(spool);
    spool->served_bytes += size_bytes;
    if (spool->fd >= 0)
        return fl_cache_read_at(spool->fd, into, size_bytes, offset) == size_bytes;
    if (size_bytes)
        memcpy(into, spool->memory + offset, size_bytes);
    return true;
}
