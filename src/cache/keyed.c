/* A store is a few hash tables on disk, the files level-0.fl-table, level-1.fl-table and so on.
 * Each has four times the buckets of the one before. A record goes to the first level where its
 * bucket has a free slot, so nothing is ever counted, moved or rehashed. A file is, little endian:
 *
 *   header    512 bytes: table_header, then zeros
 *   buckets   4 << 2*level of them, each 64 slots of 8 bytes, filled from the front
 *   records   each a record_header and then the content, appended end to end
 *
 * A slot is zero when free. Otherwise it holds, from the top: 40 bits of the record's offset, 8 of
 * its size class and 16 of its key's tag. A record is written before its slot, so a killed writer
 * leaves only bytes that nothing points to.
 *
 * The slots are hints. Only a record's checksum, which covers the whole key, is believed. The files
 * are read with pread() and never mapped, so no change to them can raise a signal. */
#include "cache/keyed.h"

#include "base/thread.h"
#include "cache/room.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum {
    FORMAT_VERSION = 1,
    LEVELS = 12, /* enough for a billion records */
    SLOTS = 64,
    BUCKET_BYTES = SLOTS * 8,
    HEADER_BYTES = BUCKET_BYTES, /* so that no bucket straddles two pages */
    OFFSET_BITS = 40,
    /* Between two looks at the cache's size, a process adds a small share of the room that it saw.
     * Processes that do so at once overshoot into the tenth that tables leave free. */
    CREDIT_SHARE = 128,
    MAX_CREDIT_BYTES = 16 << 20,
    RETRY_SECONDS = 10,
    LOCK_TRIES = 100,
    LOCK_PAUSE_NS = 200000
};

typedef struct table_header {
    char magic[8]; /* "FLTABLE" */
    uint32_t format_version;
    uint32_t level;
    int64_t made_at; /* seconds since 1970 */
} table_header;

typedef struct record_header {
    uint64_t checksum_low;
    uint32_t checksum_high;
    uint32_t content_bytes;
} record_header;

typedef struct table {
    int fd;        /* -1 if the level is not open */
    int append_fd; /* -1 if it cannot be written, for the reason in write_error */
    int write_error;
    int64_t made_at;
} table;

/* What one process knows of the store. A forked child makes its own: it must share neither locks
 * nor file positions with its parent. */
typedef struct view {
    const fl_cache_folder *folder;
    uint64_t fork_generation;
    struct view *inherited;
    atomic_bool has_looked;

    pthread_mutex_t writer;
    uint64_t credit_bytes;
    int64_t retry_at_ns;

    /* Either lock is enough to use `tables`. Changing them takes both, `writer` first. */
    pthread_rwlock_t readers;
    table tables[LEVELS];
} view;

struct fl_keyed {
    fl_cache_folder folder;
    view *_Atomic view;
};

/* The format */

static uint64_t bucket_count(int level) {
    return UINT64_C(4) << (2 * level);
}

static uint64_t records_offset(int level) {
    return HEADER_BYTES + bucket_count(level) * BUCKET_BYTES;
}

static uint64_t scramble(fl_hash128 key) {
    return fl_hash_add(key.low, key.high);
}

static uint64_t bucket_offset(fl_hash128 key, int level) {
    return HEADER_BYTES + (scramble(key) >> 16 & (bucket_count(level) - 1)) * BUCKET_BYTES;
}

static uint16_t tag_of(fl_hash128 key) {
    return (uint16_t)scramble(key);
}

/* A size rounded up by at most a sixteenth, which lets one read fetch a record. */
static size_t class_bytes(uint8_t size_class) {
    return (size_t)(16 + size_class % 16) << (1 + size_class / 16);
}

static uint64_t make_slot(uint64_t offset, size_t size_bytes, fl_hash128 key) {
    uint8_t size_class = 0;
    while (class_bytes(size_class) < size_bytes)
        size_class++;
    return offset << (64 - OFFSET_BITS) | (uint64_t)size_class << 16 | tag_of(key);
}

static record_header seal(fl_hash128 key, fl_bytes content) {
    fl_hash128 hash = fl_hash_bytes128(FORMAT_VERSION, content.data, content.size);
    const fl_hash128 both[2] = {key, hash};
    hash = fl_hash_bytes128(FORMAT_VERSION, both, sizeof both);
    return (record_header){hash.low, (uint32_t)hash.high, (uint32_t)content.size};
}

static bool read_record(int fd, uint64_t slot, fl_hash128 key, fl_arena *arena, fl_bytes *out) {
    size_t capacity = class_bytes((uint8_t)(slot >> 16));
    uint8_t *bytes = fl_arena_alloc(arena, capacity, 1);
    size_t got = bytes ? fl_cache_read_at(fd, bytes, capacity, slot >> (64 - OFFSET_BITS)) : 0;
    record_header header;
    if (got < sizeof header)
        return false;
    memcpy(&header, bytes, sizeof header);
    if (header.content_bytes > got - sizeof header)
        return false;
    fl_bytes content = {bytes + sizeof header, header.content_bytes};
    record_header expected = seal(key, content);
    if (memcmp(&header, &expected, sizeof header) != 0)
        return false;
    *out = content;
    return true;
}

/* On a miss, *free_slot is the bucket's first free slot, or SLOTS. */
static bool search_bucket(int fd, int level, fl_hash128 key, fl_arena *arena, fl_bytes *out,
                          int *free_slot) {
    uint64_t slots[SLOTS];
    size_t count = fl_cache_read_at(fd, slots, sizeof slots, bucket_offset(key, level)) / 8;
    uint16_t tag = tag_of(key);
    size_t i = 0;
    for (; i < count && slots[i]; i++)
        if ((uint16_t)slots[i] == tag && read_record(fd, slots[i], key, arena, out))
            return true;
    *free_slot = (int)i;
    return false;
}

/* The files. These need the writer's lock, except table_path(). */

static void table_path(const view *self, int level, char *path) {
    char name[32];
    snprintf(name, sizeof name, "level-%d" FL_CACHE_TABLE, level);
    fl_cache_path(self->folder, name, path);
}

static void close_table(table old) {
    if (old.fd >= 0)
        close(old.fd);
    if (old.append_fd >= 0)
        close(old.append_fd);
}

static const table no_table = {.fd = -1, .append_fd = -1};

static void set_table(view *self, int level, table opened) {
    pthread_rwlock_wrlock(&self->readers);
    table old = self->tables[level];
    self->tables[level] = opened;
    pthread_rwlock_unlock(&self->readers);
    close_table(old);
}

static void delete_table(view *self, int level) {
    char path[FL_CACHE_PATH_BYTES];
    table_path(self, level, path);
    unlink(path);
    set_table(self, level, no_table);
}

static bool is_same_file(int fd, int other_fd) {
    struct stat a, b;
    return fstat(fd, &a) == 0 && fstat(other_fd, &b) == 0 && a.st_ino == b.st_ino;
}

/* A file that is not a table of this version is deleted. False leaves errno set. */
static bool open_table(view *self, int level) {
    char path[FL_CACHE_PATH_BYTES];
    table_path(self, level, path);
    table opened = no_table;
    opened.fd = fl_cache_open(path, O_RDWR);
    if (opened.fd >= 0)
        opened.append_fd = fl_cache_open(path, O_WRONLY | O_APPEND);
    opened.write_error = opened.append_fd < 0 ? errno : 0;
    if (opened.fd < 0 && errno != ENOENT)
        opened.fd = fl_cache_open(path, O_RDONLY);
    if (opened.fd < 0)
        return false;
#ifdef O_NOATIME
    fcntl(opened.fd, F_SETFL, O_NOATIME); /* a seventh of each read; only the owner may skip it */
#endif

    table_header header, expected = {"FLTABLE", FORMAT_VERSION, (uint32_t)level, 0};
    int failure = 0;
    if (opened.write_error == ENOENT ||
        (opened.append_fd >= 0 && !is_same_file(opened.fd, opened.append_fd)))
        failure = ENOENT;
    else if (fl_cache_read_at(opened.fd, &header, sizeof header, 0) != sizeof header ||
             memcmp(&header, &expected, offsetof(table_header, made_at)) != 0)
        failure = unlink(path) == 0 ? ENOENT : errno;
    else
        opened.made_at = header.made_at;
    if (failure) {
        close_table(opened);
        errno = failure;
        return false;
    }
    set_table(self, level, opened);
    return true;
}

/* False, with the level closed, if somebody has deleted the file or cut into its buckets. */
static bool check_table(view *self, int level) {
    struct stat info;
    if (fstat(self->tables[level].fd, &info) != 0 || info.st_nlink == 0)
        set_table(self, level, no_table);
    else if ((uint64_t)info.st_size < records_offset(level))
        delete_table(self, level);
    return self->tables[level].fd >= 0;
}

/* Catches up with the files that are there now. */
static void refresh(view *self) {
    for (int level = 0; level < LEVELS; level++)
        if (self->tables[level].fd < 0 || !check_table(self, level))
            open_table(self, level);
    self->has_looked = true;
}

/* Room */

/* Under shuffled epochs, no record is more likely to be wanted than another, so a full store keeps
 * what it has. It cannot tell which records are dead, so a full store lets go of each table when
 * that is a week old. A live dataset then pays for one first epoch a week. */
static bool delete_old_tables(view *self) {
    bool has_deleted = false;
    double now = (double)time(NULL);
    for (int level = 0; level < LEVELS; level++) {
        double age_seconds = now - (double)self->tables[level].made_at;
        if (self->tables[level].fd >= 0 &&
            (age_seconds > FL_CACHE_STALE_SECONDS || age_seconds < -FL_CACHE_STALE_SECONDS)) {
            delete_table(self, level);
            has_deleted = true;
        }
    }
    return has_deleted;
}

static void pause_writing(view *self) {
    self->retry_at_ns = fl_now_ns() + RETRY_SECONDS * FL_NS_PER_SECOND;
}

/* May close and open tables. */
static bool spend(view *self, uint64_t size_bytes) {
    if (self->credit_bytes < size_bytes) {
        uint64_t room_bytes;
        fl_cache_room room =
            fl_cache_make_room(self->folder, FL_CLAIM_TABLE, size_bytes, &room_bytes);
        refresh(self);
        if (room == FL_CACHE_FULL && delete_old_tables(self))
            room = fl_cache_make_room(self->folder, FL_CLAIM_TABLE, size_bytes, &room_bytes);
        if (room != FL_CACHE_HAS_ROOM) {
            if (room == FL_CACHE_FULL)
                fl_cache_report_full(self->folder);
            pause_writing(self);
            return false;
        }
        self->credit_bytes =
            FL_MAX(size_bytes, FL_MIN(room_bytes / CREDIT_SHARE, MAX_CREDIT_BYTES));
    }
    self->credit_bytes -= size_bytes;
    return true;
}

/* Writing */

typedef enum outcome {
    STORED,
    BUCKET_IS_FULL,
    FILE_WENT_AWAY,
    REFUSED
} outcome;

static outcome fail_write(view *self, int os_error) {
    if (os_error == ENOENT || os_error == ESTALE)
        return FILE_WENT_AWAY;
    fl_cache_report_unwritable(self->folder, os_error);
    pause_writing(self);
    return REFUSED;
}

/* Another process may get there first. Either way, false leaves errno set. */
static bool make_table(view *self, int level) {
    fl_cache_draft draft;
    if (!fl_cache_begin(self->folder, records_offset(level), &draft))
        return false;
    table_header header = {"FLTABLE", FORMAT_VERSION, (uint32_t)level, time(NULL)};
    if (!fl_cache_write_at(draft.fd, &header, sizeof header, 0)) {
        fl_cache_abandon(&draft);
        return false;
    }
    char path[FL_CACHE_PATH_BYTES];
    table_path(self, level, path);
    return fl_cache_publish(&draft, path, false) && open_table(self, level);
}

/* Keeps two processes from taking the same slot. That would only lose a record, so a holder that
 * has been stopped is not waited for, and neither is a file system without locks. */
static void lock_bucket(int fd, uint64_t offset, short type) {
#ifdef F_OFD_SETLK
    const int command = F_OFD_SETLK;
#else
    const int command = F_SETLK;
#endif
    struct flock range = {
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)offset, .l_len = BUCKET_BYTES};
    for (int i = 0; i < LOCK_TRIES; i++) {
        if (fcntl(fd, command, &range) == 0 || (errno != EAGAIN && errno != EACCES))
            return;
        nanosleep(&(struct timespec){0, LOCK_PAUSE_NS}, NULL);
    }
}

typedef struct request {
    fl_hash128 key;
    record_header header;
    fl_bytes content;
    fl_arena scratch;
} request;

static outcome write_record(view *self, int level, request *put) {
    const table *file = &self->tables[level];
    int free_slot;
    fl_bytes found;
    if (search_bucket(file->fd, level, put->key, &put->scratch, &found, &free_slot))
        return STORED;
    if (free_slot == SLOTS)
        return BUCKET_IS_FULL;

    /* The kernel picks the offset, and the descriptor's position is this thread's until it gives
     * up the writer's lock. */
    size_t size_bytes = sizeof put->header + put->content.size;
    struct iovec parts[2] = {{&put->header, sizeof put->header},
                             {(void *)put->content.data, put->content.size}};
    ssize_t written = writev(file->append_fd, parts, 2);
    if (written != (ssize_t)size_bytes)
        return fail_write(self, written < 0 ? errno : ENOSPC);
    off_t offset = lseek(file->append_fd, 0, SEEK_CUR) - written;
    if (offset < (off_t)records_offset(level))
        return FILE_WENT_AWAY;
    if ((uint64_t)offset >> OFFSET_BITS)
        return BUCKET_IS_FULL;
    uint64_t slot = make_slot((uint64_t)offset, size_bytes, put->key);
    uint64_t slot_offset = bucket_offset(put->key, level) + (uint64_t)free_slot * sizeof slot;
    return fl_cache_write_at(file->fd, &slot, sizeof slot, slot_offset) ? STORED
                                                                        : fail_write(self, errno);
}

static outcome put_in_level(view *self, int level, request *put) {
    if (self->tables[level].fd < 0 && !open_table(self, level)) {
        if (errno != ENOENT)
            return fail_write(self, errno);
        if (!spend(self, records_offset(level)))
            return REFUSED;
        if (!make_table(self, level))
            return fail_write(self, errno);
    }
    if (!check_table(self, level))
        return FILE_WENT_AWAY;
    const table *file = &self->tables[level];
    if (file->append_fd < 0)
        return fail_write(self, file->write_error);
    lock_bucket(file->fd, bucket_offset(put->key, level), F_WRLCK);
    outcome result = write_record(self, level, put);
    lock_bucket(file->fd, bucket_offset(put->key, level), F_UNLCK);
    return result;
}

static bool put_from_level(view *self, int level, request *put) {
    if (fl_now_ns() < self->retry_at_ns || !spend(self, sizeof put->header + put->content.size))
        return false;
    for (int restarts = 0; level < LEVELS && restarts < 3;) {
        outcome result = put_in_level(self, level, put);
        if (result == STORED || result == REFUSED)
            return result == STORED;
        level++;
        if (result == FILE_WENT_AWAY) {
            refresh(self);
            level = 0;
            restarts++;
        }
    }
    return false;
}

/* Reading */

typedef struct vacancy {
    int level; /* the first that is not known to be full for the key, or LEVELS */
    bool is_open;
} vacancy;

static bool search_levels(view *self, fl_hash128 key, fl_arena *arena, fl_bytes *out,
                          vacancy *first) {
    *first = (vacancy){LEVELS, true};
    bool is_found = false;
    pthread_rwlock_rdlock(&self->readers);
    /* Most records are in the last levels. */
    for (int level = LEVELS - 1; level >= 0 && !is_found; level--) {
        int fd = self->tables[level].fd, free_slot = 0;
        is_found = fd >= 0 && search_bucket(fd, level, key, arena, out, &free_slot);
        if (free_slot < SLOTS)
            *first = (vacancy){level, fd >= 0};
    }
    pthread_rwlock_unlock(&self->readers);
    return is_found;
}

/* A writer passes only full buckets. So a level that this process has not opened can hold the key
 * only if no open level before it has room, and most misses need no look at the folder. */
static bool find(view *self, fl_hash128 key, fl_arena *arena, fl_bytes *out, vacancy *first) {
    bool had_looked = self->has_looked;
    if (search_levels(self, key, arena, out, first))
        return true;
    if (had_looked) {
        if (first->is_open)
            return false;
        char path[FL_CACHE_PATH_BYTES];
        table_path(self, first->level, path);
        if (access(path, R_OK) != 0)
            return false;
    }
    fl_lock(&self->writer);
    refresh(self);
    fl_unlock(&self->writer);
    return search_levels(self, key, arena, out, first);
}

/* The handle */

static view *make_view(const fl_cache_folder *folder, view *inherited) {
    view *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return NULL;
    self->folder = folder;
    self->fork_generation = fl_fork_generation();
    self->inherited = inherited;
    for (int level = 0; level < LEVELS; level++)
        self->tables[level] = no_table;
    pthread_mutex_init(&self->writer, NULL);
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
#ifdef __GLIBC__
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
#endif
    pthread_rwlock_init(&self->readers, &attributes);
    pthread_rwlockattr_destroy(&attributes);
    return self;
}

/* A parent's view may have been copied in the middle of a change, so its descriptors are left to
 * the end of the process. */
static void free_view(view *self) {
    if (self->fork_generation == fl_fork_generation()) {
        for (int level = 0; level < LEVELS; level++)
            close_table(self->tables[level]);
        pthread_mutex_destroy(&self->writer);
        pthread_rwlock_destroy(&self->readers);
    }
    fl_free(self);
}

static view *own_view(fl_keyed *store) {
    if (!store)
        return NULL;
    view *seen = store->view;
    if (seen && seen->fork_generation == fl_fork_generation())
        return seen;
    view *made = make_view(&store->folder, seen);
    if (!made || atomic_compare_exchange_strong(&store->view, &seen, made))
        return made;
    free_view(made);
    return seen;
}

fl_keyed *fl_keyed_open(fl_cache_kind kind) {
    fl_keyed *store = fl_alloc_zeroed(1, sizeof *store);
    if (store && fl_cache_locate(kind, &store->folder))
        return store;
    fl_free(store);
    return NULL;
}

void fl_keyed_close(fl_keyed *store) {
    for (view *self = store ? store->view : NULL; self;) {
        view *inherited = self->inherited;
        free_view(self);
        self = inherited;
    }
    fl_free(store);
}

bool fl_keyed_get(fl_keyed *store, fl_hash128 key, fl_arena *arena, fl_bytes *out) {
    view *self = own_view(store);
    vacancy first;
    return self && find(self, key, arena, out, &first);
}

bool fl_keyed_put(fl_keyed *store, fl_hash128 key, fl_bytes record) {
    view *self = own_view(store);
    if (!self || record.size > FL_KEYED_MAX_BYTES)
        return false;
    request put = {.key = key, .content = record};
    vacancy first;
    fl_bytes found;
    bool is_stored = find(self, key, &put.scratch, &found, &first);
    if (!is_stored) {
        put.header = seal(key, record);
        fl_lock(&self->writer);
        is_stored = put_from_level(self, first.level, &put);
        fl_unlock(&self->writer);
    }
    fl_arena_free(&put.scratch);
    return is_stored;
}
