#include "cache/ledger.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LOCK_PATIENCE_NS (500 * FL_NS_PER_MS)

enum {
    FORMAT_VERSION = 1,
    ID_DIGITS = 32
};

static void bucket_path(const fl_cache_folder *folder, int bucket, char *path) {
    char name[16];
    snprintf(name, sizeof name, "%02x", (unsigned)bucket);
    fl_cache_path(folder, name, path);
}

static void seal(fl_ledger *ledger) {
    memcpy(ledger->magic, "FLTIER\0", sizeof ledger->magic);
    ledger->format_version = FORMAT_VERSION;
    ledger->checksum = fl_hash_bytes(0, ledger, offsetof(fl_ledger, checksum));
}

/* A read without the lock may meet a write, so it has a few tries. */
static bool read_ledger(int fd, fl_ledger *out) {
    for (int tries = 0; tries < 3; tries++) {
        if (fl_cache_read_at(fd, out, sizeof *out, 0) != sizeof *out)
            return false;
        uint64_t checksum = out->checksum;
        seal(out);
        if (out->checksum == checksum)
            return true;
    }
    return false;
}

/* Going on without the lock can lose an update, which the next count makes good. */
static void lock(int fd, const fl_cache_folder *folder) {
    static _Atomic uint64_t stuck_folder;
    uint64_t name = fl_hash_text((uint64_t)folder->kind.name[0], folder->root);
    int64_t deadline_ns = fl_now_ns() + LOCK_PATIENCE_NS;
    for (long pause_ns = 20000; flock(fd, LOCK_EX | LOCK_NB) != 0; pause_ns += pause_ns / 4) {
        if (errno != EWOULDBLOCK || stuck_folder == name)
            return;
        if (fl_now_ns() > deadline_ns)
            stuck_folder = name;
        nanosleep(&(struct timespec){0, FL_MIN(pause_ns, 10 * FL_NS_PER_MS)}, NULL);
    }
    atomic_compare_exchange_strong(&stuck_folder, &name, 0);
}

int fl_ledger_begin(const fl_cache_folder *folder, fl_ledger *out) {
    char path[FL_CACHE_PATH_BYTES];
    fl_cache_path(folder, FL_LEDGER_FILE, path);
    int fd = fl_cache_create(folder, path, 0);
    if (fd < 0)
        return -1;
    lock(fd, folder);
    if (read_ledger(fd, out))
        return fd;
    memset(out, 0, sizeof *out);
    for (int bucket = 0; bucket < FL_BUCKETS; bucket++) {
        bucket_path(folder, bucket, path);
        out->lines[bucket].counted_ns = access(path, F_OK) == 0 ? 0 : fl_wall_ns();
    }
    return fd;
}

bool fl_ledger_end(int fd, fl_ledger *ledger) {
    seal(ledger);
    bool is_written = fl_cache_write_at(fd, ledger, sizeof *ledger, 0);
    int os_error = errno;
    flock(fd, LOCK_UN); /* a forked child may have the descriptor too */
    close(fd);
    errno = os_error;
    return is_written;
}

uint64_t fl_ledger_total(const fl_ledger *ledger) {
    uint64_t total = 0;
    for (int bucket = 0; bucket < FL_BUCKETS; bucket++)
        total += FL_MIN(ledger->lines[bucket].used_bytes, UINT64_C(1) << 54);
    return total;
}

void fl_ledger_add(fl_ledger *ledger, int bucket, int64_t size_bytes, int64_t now_ns) {
    struct fl_ledger_line *line = &ledger->lines[bucket];
    if (size_bytes > 0 && line->counted_ns && (!line->used_bytes || line->oldest_use_ns > now_ns))
        line->oldest_use_ns = now_ns;
    if (size_bytes >= 0)
        line->used_bytes += (uint64_t)size_bytes;
    else
        line->used_bytes -= FL_MIN(line->used_bytes, (uint64_t)-size_bytes);
}

uint64_t fl_ledger_peek_total(const fl_cache_folder *folder) {
    char path[FL_CACHE_PATH_BYTES];
    fl_cache_path(folder, FL_LEDGER_FILE, path);
    int fd = fl_cache_open(path, O_RDONLY);
    if (fd < 0)
        return 0;
    fl_ledger ledger;
    bool is_intact = read_ledger(fd, &ledger);
    close(fd);
    return is_intact ? fl_ledger_total(&ledger) : 0;
}

int fl_ledger_oldest(const fl_ledger *ledger, int64_t horizon_ns) {
    int oldest = -1;
    for (int bucket = 0; bucket < FL_BUCKETS; bucket++) {
        if (ledger->lines[bucket].used_bytes && ledger->lines[bucket].oldest_use_ns < horizon_ns) {
            horizon_ns = ledger->lines[bucket].oldest_use_ns;
            oldest = bucket;
        }
    }
    return oldest;
}

/* Counting a bucket */

typedef struct resident {
    fl_hash128 id;
    int64_t used_ns;
} resident;

typedef struct census {
    int64_t now_ns, horizon_ns, oldest_use_ns;
    uint64_t used_bytes, freed_bytes;
    resident *old; /* those used before the horizon */
    size_t count, capacity;
} census;

static bool parse_id(const char *name, fl_hash128 *id) {
    if (strspn(name, "0123456789abcdef") != ID_DIGITS)
        return false;
    *id = (fl_hash128){0, 0};
    for (int i = 0; i < ID_DIGITS; i++) {
        uint64_t *half = i < ID_DIGITS / 2 ? &id->high : &id->low;
        *half = *half << 4 | (uint64_t)(name[i] <= '9' ? name[i] - '0' : name[i] - 'a' + 10);
    }
    return true;
}

/* Whether a copy is the one that its object's file points to. */
static bool is_current_copy(const fl_cache_folder *folder, fl_hash128 id, const char *extension) {
    fl_blocks blocks;
    if (fl_blocks_open(folder, id, true, &blocks) != FL_OK)
        return false;
    bool is_current = blocks.data_fd != blocks.fd && strcmp(blocks.extension, extension) == 0;
    fl_blocks_close(&blocks);
    return is_current;
}

static void count_file(const fl_cache_folder *folder, census *found, int bucket_fd,
                       const char *name) {
    fl_hash128 id;
    struct stat info;
    if (!parse_id(name, &id) || fstatat(bucket_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(info.st_mode))
        return;
    const char *ending = name + ID_DIGITS;
    int64_t seconds = FL_MAX(FL_MIN(info.st_mtim.tv_sec, INT64_C(1) << 32), 0);
    int64_t used_ns = seconds * FL_NS_PER_SECOND + info.st_mtim.tv_nsec;
    int64_t age_ns = found->now_ns - used_ns;
    if (strcmp(ending, FL_BLOCKS_FILE) == 0) {
        if (used_ns < found->horizon_ns &&
            fl_reserve(&found->old, &found->capacity, found->count + 1, sizeof *found->old))
            found->old[found->count++] = (resident){id, used_ns};
        else
            found->oldest_use_ns = FL_MIN(found->oldest_use_ns, used_ns);
    } else if (strncmp(ending, FL_BLOCKS_COPY, strlen(FL_BLOCKS_COPY)) == 0) {
        if (!is_current_copy(folder, id, ending + strlen(FL_BLOCKS_COPY))) {
            if (age_ns > FL_COPY_GRACE_NS && unlinkat(bucket_fd, name, 0) == 0)
                return;
            found->oldest_use_ns = FL_MIN(found->oldest_use_ns, found->now_ns);
        }
    } else if (!fl_cache_name_ends(name, FL_CACHE_DRAFT) ||
               fl_cache_clear_litter(bucket_fd, name, (double)age_ns / 1e9)) {
        return;
    } else {
        /* A draft has its final size from the start. */
        info.st_blocks = info.st_size / 512;
    }
    found->used_bytes += (uint64_t)info.st_blocks * 512;
}

static int compare_last_use(const void *left, const void *right) {
    const resident *a = left, *b = right;
    return (a->used_ns > b->used_ns) - (a->used_ns < b->used_ns);
}

/* Unlinking breaks no reader: an open file lives on until it is closed. */
static void evict(const fl_cache_folder *folder, census *found, uint64_t wanted_bytes) {
    if (found->count)
        qsort(found->old, found->count, sizeof *found->old, compare_last_use);
    for (const resident *each = found->old; each && each < found->old + found->count; each++) {
        if (found->freed_bytes >= wanted_bytes) {
            found->oldest_use_ns = FL_MIN(found->oldest_use_ns, each->used_ns);
            break;
        }
        found->freed_bytes +=
            fl_blocks_remove(folder, each->id, found->now_ns - each->used_ns < FL_COPY_GRACE_NS);
    }
}

void fl_ledger_sweep(const fl_cache_folder *folder, int fd, fl_ledger *ledger, int bucket,
                     int64_t horizon_ns, uint64_t wanted_bytes) {
    /* Others pass the bucket over in the meantime. What cannot be deleted counts as used now, so
     * that it is not tried again and again. */
    int64_t now_ns = fl_wall_ns();
    census found = {.now_ns = now_ns, .horizon_ns = horizon_ns, .oldest_use_ns = now_ns};
    struct fl_ledger_line *line = &ledger->lines[bucket];
    uint64_t booked_bytes = line->used_bytes;
    line->oldest_use_ns = line->counted_ns = now_ns;
    fl_ledger_end(fd, ledger);

    char path[FL_CACHE_PATH_BYTES];
    bucket_path(folder, bucket, path);
    DIR *files = opendir(path);
    if (!files && errno != ENOENT && errno != ENOTDIR)
        return;
    for (const struct dirent *file; files && (file = readdir(files));)
        count_file(folder, &found, dirfd(files), file->d_name);
    if (files)
        closedir(files);
    evict(folder, &found, wanted_bytes);
    fl_free(found.old);

    fd = fl_ledger_begin(folder, ledger);
    if (fd < 0)
        return;
    uint64_t added_bytes = line->used_bytes - FL_MIN(line->used_bytes, booked_bytes);
    line->used_bytes = found.used_bytes - FL_MIN(found.used_bytes, found.freed_bytes) + added_bytes;
    line->oldest_use_ns = found.oldest_use_ns;
    fl_epoch_tracker_evicted(&ledger->epochs, found.freed_bytes);
    fl_ledger_end(fd, ledger);
}

void fl_ledger_trim(const fl_cache_folder *folder, uint64_t target_bytes) {
    fl_ledger ledger;
    for (int sweeps = 0; sweeps < FL_BUCKETS; sweeps++) {
        int fd = fl_ledger_begin(folder, &ledger);
        if (fd < 0)
            return;
        ledger.trims++;
        uint64_t total = fl_ledger_total(&ledger);
        int bucket = fl_ledger_oldest(&ledger, INT64_MAX);
        if (total <= target_bytes || bucket < 0) {
            fl_ledger_end(fd, &ledger);
            return;
        }
        fl_ledger_sweep(folder, fd, &ledger, bucket, INT64_MAX, total - target_bytes);
    }
}
