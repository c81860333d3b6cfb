/* A store is a few hash tables on disk, the files level-0.fl-table, level-1.fl-table and so on.
 * Each has four times the buckets of the one before. A record goes to the first level where its
 * bucket has a free slot, so nothing is ever counted, moved or rehashed. A file is, little endian:
 *
 *   header    512 bytes: table_header, then zeros
 *   buckets   4 << 2*level of them, each 64 slots of 8 bytes
 *   records   each a record_header and then the content, appended end to end
 *
 * A slot is zero when free. Otherwise it holds, from the top: 40 bits of the record's offset, 8 of
 * its size class and 16 of its key's tag. A record is written before its slot, so a killed writer
 * leaves only bytes that nothing points to.
 *
 * The slots are hints. Only a record's checksum, which covers the whole key, is trusted. The files
 * are read with pread() and never mapped, so no change to them can raise a signal.
 *
 * The kernel's O_APPEND keeps the records of concurrent writers apart. If two choose the same slot,
 * one record is lost and is put again after its next miss. So a writer locks its bucket where that
 * is likely: in the small levels, and when it sees that another is appending at the same moment.
 * Otherwise it takes no lock, and each key starts its search for a free slot at a place of its own.
 */
#include "cache/keyed.h"

#include "base/descriptors.h"
#include "cache/account.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* Going on without a lock risks only one record. After a timeout, nobody waits for a while, since
 * the holder may have been stopped. */
#define LOCK_TIMEOUT_NS (500 * FL_NS_PER_MS)
#define NO_WAITING_NS (10 * FL_NS_PER_SECOND)

enum {
    FORMAT_VERSION = 1,
    LEVELS = 12, /* enough for a billion records */
    SLOTS = 64,
    BUCKET_BYTES = SLOTS * 8,
    HEADER_BYTES = BUCKET_BYTES, /* so that no bucket straddles two pages */
    OFFSET_BITS = 40,
    LARGE_CLASS = 255, /* only the record's header has its size */
    LOCKED_LEVELS = 4, /* the first 20,000 records or so */
    SPARE_APPENDERS = 32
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

/* An open file of one level. A zeroed one is none. A forked child ignores its parent's: it must not
 * share their positions, and may have closed them and used their numbers again. */
typedef struct descriptor {
    int32_t fd;
    uint16_t process; /* this_process() of its owner */
    uint16_t level;
} descriptor;

struct fl_keyed {
    /* A level keeps its descriptor's number until the store is closed, so readers need no lock. A
     * new file, or /dev/null for none, takes the place of the old one through dup3(). */
    _Atomic descriptor tables[LEVELS];
    _Atomic uint16_t opened_by; /* the process that has looked for all levels */
    fl_cache_folder folder;
    fl_account account;
    /* A put borrows one, or opens one, to have a file position and locks of its own. */
    _Atomic descriptor appenders[SPARE_APPENDERS];
    _Atomic int64_t no_waiting_until_ns;
    int appender_count; /* fewer if the process may open few files */
};

/* This thread's last miss, which spares the put that follows it a second search. */
static _Thread_local struct miss {
    const fl_keyed *store;
    fl_hash128 key;
    int level;
} last_miss;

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
    while (size_class < LARGE_CLASS && class_bytes(size_class) < size_bytes)
        size_class++;
    return offset << (64 - OFFSET_BITS) | (uint64_t)size_class << 16 | tag_of(key);
}

static record_header seal(fl_hash128 key, fl_bytes content) {
    fl_hash128 hash = fl_hash_bytes128(FORMAT_VERSION, content.data, content.size);
    const fl_hash128 both[2] = {key, hash};
    hash = fl_hash_bytes128(FORMAT_VERSION, both, sizeof both);
    return (record_header){hash.low, (uint32_t)hash.high, (uint32_t)content.size};
}

/* 0 unless the file holds all of it, so that a damaged header cannot ask for gigabytes. */
static size_t large_record_bytes(int fd, uint64_t offset) {
    record_header header;
    if (fl_file_read_at(fd, &header, sizeof header, offset) != sizeof header)
        return 0;
    size_t size_bytes = sizeof header + header.content_bytes;
    return fl_file_read_at(fd, &header, 1, offset + size_bytes - 1) ? size_bytes : 0;
}

static bool read_record(int fd, uint64_t slot, fl_hash128 key, fl_arena *arena, fl_bytes *out) {
    uint64_t offset = slot >> (64 - OFFSET_BITS);
    uint8_t size_class = (uint8_t)(slot >> 16);
    size_t capacity =
        size_class == LARGE_CLASS ? large_record_bytes(fd, offset) : class_bytes(size_class);
    uint8_t *bytes = fl_arena_alloc(arena, capacity, 1);
    size_t got = bytes ? fl_file_read_at(fd, bytes, capacity, offset) : 0;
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

typedef enum outcome {
    HAS_RECORD,
    HAS_FREE_SLOT,
    BUCKET_IS_FULL,
    NO_TABLE, /* it is not open, or was deleted or cut short */
    REFUSED
} outcome;

static outcome search_bucket(int fd, int level, fl_hash128 key, fl_arena *arena, fl_bytes *out,
                             uint64_t *free_slot_offset) {
    uint64_t slots[SLOTS], offset = bucket_offset(key, level);
    if (fd < 0 || fl_file_read_at(fd, slots, sizeof slots, offset) != sizeof slots)
        return NO_TABLE;
    uint16_t tag = tag_of(key);
    outcome result = BUCKET_IS_FULL;
    for (uint64_t first = scramble(key) >> 58, i = first; i < first + SLOTS; i++) {
        uint64_t slot = slots[i % SLOTS];
        if (!slot && result == BUCKET_IS_FULL) {
            *free_slot_offset = offset + i % SLOTS * sizeof slot;
            result = HAS_FREE_SLOT;
        } else if (slot && (uint16_t)slot == tag && read_record(fd, slot, key, arena, out)) {
            return HAS_RECORD;
        }
    }
    return result;
}

/* The files */

static uint16_t this_process(void) {
    return (uint16_t)(fl_fork_generation() + 1);
}

static int own_fd(descriptor file) {
    return file.process && file.process == this_process() ? file.fd : -1;
}

static void close_descriptors(_Atomic descriptor *files, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int fd = own_fd(atomic_exchange(&files[i], (descriptor){0}));
        if (fd >= 0)
            close(fd);
    }
}

static void table_path(const fl_keyed *store, int level, char *path) {
    char name[32];
    snprintf(name, sizeof name, "level-%d" FL_CACHE_TABLE, level);
    fl_cache_path(&store->folder, name, path);
}

/* 0 if the file has been deleted, or has lost some of its buckets. */
static uint64_t table_bytes(int fd, int level) {
    struct stat info;
    bool is_whole = fd >= 0 && fstat(fd, &info) == 0 && info.st_nlink &&
                    (uint64_t)info.st_size >= records_offset(level);
    return is_whole ? (uint64_t)info.st_size : 0;
}

static bool read_header(int fd, int level, table_header *out) {
    const table_header expected = {"FLTABLE", FORMAT_VERSION, (uint32_t)level, 0};
    return fd >= 0 && fl_file_read_at(fd, out, sizeof *out, 0) == sizeof *out &&
           memcmp(out, &expected, offsetof(table_header, made_at)) == 0;
}

/* Takes over `fd`, which may be -1. */
static void set_table(fl_keyed *store, int level, int fd) {
    descriptor seen = store->tables[level], made = {fd, this_process(), (uint16_t)level};
    if (fd < 0 ||
        (own_fd(seen) < 0 && atomic_compare_exchange_strong(&store->tables[level], &seen, made)))
        return;
    dup3(fd, seen.fd, O_CLOEXEC);
    close(fd);
    close_descriptors(store->appenders, SPARE_APPENDERS); /* they may hold the old file's space */
}

/* Opens the file that is there now. One that is no table of this version is deleted. False leaves
 * errno set. */
static bool open_table(fl_keyed *store, int level) {
    char path[FL_CACHE_PATH_BYTES];
    table_path(store, level, path);
    bool was_open = own_fd(store->tables[level]) >= 0;
    int fd = fl_cache_open(path, O_RDWR);
    if (fd < 0 && errno != ENOENT)
        fd = fl_cache_open(path, O_RDONLY);
    table_header header;
    if (table_bytes(fd, level) && read_header(fd, level, &header)) {
        fcntl(fd, F_SETFL, O_NOATIME); /* a seventh of each read; only the owner may skip it */
        set_table(store, level, fd);
        return true;
    }
    int os_error = fd >= 0 && unlink(path) == 0 ? ENOENT : errno;
    if (fd >= 0)
        close(fd);
    if (was_open)
        set_table(store, level, open("/dev/null", O_RDONLY | O_CLOEXEC));
    errno = os_error;
    return false;
}

static bool refresh_table(fl_keyed *store, int level) {
    return table_bytes(own_fd(store->tables[level]), level) || open_table(store, level);
}

static void refresh_tables(fl_keyed *store) {
    for (int level = 0; level < LEVELS; level++)
        refresh_table(store, level);
    store->opened_by = this_process();
}

/* Reading */

/* On a miss, *level is the first whose bucket is not known to be full, and the result is its. */
static outcome search_levels(fl_keyed *store, fl_hash128 key, fl_arena *arena, fl_bytes *out,
                             int *level) {
    outcome first = BUCKET_IS_FULL;
    *level = LEVELS;
    /* Most records are in the last levels. */
    for (int i = LEVELS - 1; i >= 0 && first != HAS_RECORD; i--) {
        uint64_t unused;
        outcome found = search_bucket(own_fd(store->tables[i]), i, key, arena, out, &unused);
        if (found != BUCKET_IS_FULL) {
            first = found;
            *level = i;
        }
    }
    return first;
}

/* A writer passes only full buckets. So a level that this process has not opened can hold the key
 * only if no level before it has a free slot, and most misses need not look for new files. */
static bool find(fl_keyed *store, fl_hash128 key, fl_arena *arena, fl_bytes *out, int *level) {
    if (store->opened_by == this_process()) {
        outcome found = search_levels(store, key, arena, out, level);
        if (found != NO_TABLE)
            return found == HAS_RECORD;
        char path[FL_CACHE_PATH_BYTES];
        table_path(store, *level, path);
        if (access(path, R_OK) != 0)
            return false;
    }
    refresh_tables(store);
    return search_levels(store, key, arena, out, level) == HAS_RECORD;
}

bool fl_keyed_get(fl_keyed *store, fl_hash128 key, fl_arena *arena, fl_bytes *out) {
    int level;
    if (!store)
        return false;
    if (find(store, key, arena, out, &level))
        return true;
    last_miss = (struct miss){store, key, level};
    return false;
}

uint64_t fl_keyed_size(fl_keyed *store) {
    uint64_t size_bytes = 0;
    for (int level = 0; store && level < LEVELS; level++)
        size_bytes += table_bytes(own_fd(store->tables[level]), level);
    return size_bytes;
}

/* Space */

/* Under shuffled epochs, no record is more likely to be wanted than another, so a full store keeps
 * what it has. It cannot tell which records are dead, so a full store deletes each table once that
 * is a week old. A live dataset then pays for one first epoch a week. */
static bool delete_old_tables(fl_keyed *store) {
    bool has_deleted = false;
    time_t now = time(NULL);
    refresh_tables(store);
    for (int level = 0; level < LEVELS; level++) {
        table_header header;
        if (read_header(own_fd(store->tables[level]), level, &header) &&
            (header.made_at < now - FL_CACHE_STALE_SECONDS ||
             header.made_at > now + FL_CACHE_STALE_SECONDS)) {
            char path[FL_CACHE_PATH_BYTES];
            table_path(store, level, path);
            has_deleted |= unlink(path) == 0;
            open_table(store, level);
        }
    }
    return has_deleted;
}

static bool reserve(fl_keyed *store, uint64_t size_bytes) {
    fl_reservation wanted = {FL_CACHED_TABLE, FL_LOCAL_PARTITION, size_bytes, 0};
    fl_space space = fl_account_reserve(&store->account, wanted);
    if (space == FL_SPACE_FULL && delete_old_tables(store))
        space = fl_account_reserve(&store->account, wanted);
    if (space == FL_SPACE_FULL) {
        fl_cache_report_full(&store->folder);
        fl_account_pause(&store->account);
    }
    return space == FL_SPACE_RESERVED;
}

/* Writing */

static outcome fail_write(fl_keyed *store, int os_error) {
    if (os_error == ENOENT || os_error == ESTALE)
        return NO_TABLE;
    fl_account_fail(&store->account, os_error);
    return REFUSED;
}

/* Another writer may get there first. Either way, false leaves errno set. */
static bool make_table(fl_keyed *store, int level, const char *path) {
    fl_cache_draft draft;
    if (!fl_cache_begin(&store->folder, records_offset(level), &draft))
        return false;
    table_header header = {"FLTABLE", FORMAT_VERSION, (uint32_t)level, time(NULL)};
    if (!fl_file_write_at(draft.fd, &header, sizeof header, 0)) {
        fl_cache_abandon(&draft);
        return false;
    }
    return fl_cache_publish(&draft, path, false) && open_table(store, level);
}

static bool is_same_file(int fd, int other_fd) {
    struct stat a, b;
    return fstat(fd, &a) == 0 && fstat(other_fd, &b) == 0 && a.st_ino == b.st_ino;
}

/* Makes the table if need be. On failure *fd stays -1, and only then does the result count. */
static outcome open_appender(fl_keyed *store, int level, int *fd) {
    char path[FL_CACHE_PATH_BYTES];
    table_path(store, level, path);
    if (!refresh_table(store, level)) {
        if (errno != ENOENT)
            return fail_write(store, errno);
        if (level && !refresh_table(store, level - 1))
            return NO_TABLE;
        if (!reserve(store, records_offset(level)))
            return REFUSED;
        if (!make_table(store, level, path))
            return fail_write(store, errno);
    }
    int opened = fl_cache_open(path, O_WRONLY | O_APPEND);
    if (opened < 0 && errno != ENOENT) /* a lack of descriptors passes, and costs one record */
        return errno == EMFILE ? REFUSED : fail_write(store, errno);
    if (opened >= 0 && is_same_file(opened, own_fd(store->tables[level])))
        *fd = opened;
    else if (opened >= 0)
        close(opened);
    if (*fd < 0)
        open_table(store, level); /* the folder has been moved or replaced */
    return NO_TABLE;
}

static int borrow_appender(fl_keyed *store, int level) {
    for (int i = 0; i < store->appender_count; i++) {
        descriptor spare = store->appenders[i];
        if (spare.level == level && own_fd(spare) >= 0 &&
            atomic_compare_exchange_strong(&store->appenders[i], &spare, (descriptor){0}))
            return spare.fd;
    }
    return -1;
}

/* It takes a free place, or else that of a lower level, which is written less. */
static void return_appender(fl_keyed *store, int level, int fd) {
    descriptor held = {fd, this_process(), (uint16_t)level};
    for (int i = 0; i < 2 * store->appender_count; i++) {
        _Atomic descriptor *place = &store->appenders[i % store->appender_count];
        descriptor spare = *place;
        if ((own_fd(spare) < 0 || (i >= store->appender_count && spare.level < level)) &&
            atomic_compare_exchange_strong(place, &spare, held)) {
            fd = own_fd(spare);
            break;
        }
    }
    if (fd >= 0)
        close(fd);
}

typedef struct request {
    fl_hash128 key;
    record_header header;
    fl_bytes content;
    fl_arena scratch;
    int append_fd;
    bool is_locked;
} request;

static outcome find_slot(fl_keyed *store, int level, bool locks, request *put,
                         uint64_t *slot_offset) {
    int64_t timeout_ns = locks && fl_now_ns() >= store->no_waiting_until_ns ? LOCK_TIMEOUT_NS : 0;
    if (locks && !fl_cache_lock(put->append_fd, bucket_offset(put->key, level), timeout_ns) &&
        timeout_ns)
        store->no_waiting_until_ns = fl_now_ns() + NO_WAITING_NS;
    put->is_locked = locks;
    int fd = own_fd(store->tables[level]);
    return search_bucket(fd, level, put->key, &put->scratch, &(fl_bytes){0}, slot_offset);
}

static outcome write_record(fl_keyed *store, int level, uint64_t file_bytes, request *put) {
    uint64_t slot_offset;
    outcome result = find_slot(store, level, level < LOCKED_LEVELS, put, &slot_offset);
    if (result != HAS_FREE_SLOT)
        return result;

    size_t size_bytes = sizeof put->header + put->content.size;
    struct iovec parts[2] = {{&put->header, sizeof put->header},
                             {(void *)put->content.data, put->content.size}};
    ssize_t written = writev(put->append_fd, parts, 2);
    if (written != (ssize_t)size_bytes)
        return fail_write(store, written < 0 ? errno : ENOSPC);
    off_t offset = lseek(put->append_fd, 0, SEEK_CUR) - written;
    if (offset < (off_t)records_offset(level))
        return NO_TABLE;
    if ((uint64_t)offset >> OFFSET_BITS)
        return BUCKET_IS_FULL;
    if (!put->is_locked && (uint64_t)offset != file_bytes &&
        (result = find_slot(store, level, true, put, &slot_offset)) != HAS_FREE_SLOT)
        return result;
    uint64_t slot = make_slot((uint64_t)offset, size_bytes, put->key);
    if (fl_file_write_at(own_fd(store->tables[level]), &slot, sizeof slot, slot_offset))
        return HAS_RECORD;
    return errno == EBADF ? NO_TABLE : fail_write(store, errno); /* /dev/null is read-only */
}

static outcome put_in_level(fl_keyed *store, int level, request *put) {
    int fd = borrow_appender(store, level);
    outcome result = fd < 0 ? open_appender(store, level, &fd) : NO_TABLE;
    if (fd < 0)
        return result;
    uint64_t file_bytes = table_bytes(fd, level);
    if (!file_bytes) {
        close(fd);
        return NO_TABLE;
    }
    put->append_fd = fd;
    result = write_record(store, level, file_bytes, put);
    if (put->is_locked)
        fl_cache_unlock(fd);
    return_appender(store, level, fd);
    return result;
}

static bool put_from_level(fl_keyed *store, int level, request *put) {
    if (!reserve(store, sizeof put->header + put->content.size))
        return false;
    put->header = seal(put->key, put->content);
    for (int restarts = 0; level < LEVELS && restarts < 3; level++) {
        outcome result = put_in_level(store, level, put);
        if (result == HAS_RECORD || result == REFUSED)
            return result == HAS_RECORD;
        if (result == NO_TABLE) {
            refresh_tables(store);
            level = -1;
            restarts++;
        }
    }
    return false;
}

bool fl_keyed_put(fl_keyed *store, fl_hash128 key, fl_bytes record) {
    if (!store || record.size > FL_KEYED_MAX_BYTES)
        return false;
    struct miss miss = last_miss;
    last_miss.store = NULL;
    bool has_missed = miss.store == store && miss.key.low == key.low && miss.key.high == key.high;
    request put = {.key = key, .content = record};
    fl_bytes found;
    bool is_stored = (!has_missed && find(store, key, &put.scratch, &found, &miss.level)) ||
                     put_from_level(store, miss.level, &put);
    fl_arena_free(&put.scratch);
    return is_stored;
}

/* The handle */

fl_keyed *fl_keyed_open(fl_cache_kind kind) {
    fl_keyed *store = fl_alloc_zeroed(1, sizeof *store);
    if (!store || !fl_cache_locate(kind, &store->folder)) {
        fl_free(store);
        return NULL;
    }
    fl_account_init(&store->account, &store->folder, true);
    store->appender_count = fl_descriptor_share(SPARE_APPENDERS);
    return store;
}

void fl_keyed_close(fl_keyed *store) {
    if (!store)
        return;
    close_descriptors(store->tables, LEVELS);
    close_descriptors(store->appenders, SPARE_APPENDERS);
    fl_free(store);
}
