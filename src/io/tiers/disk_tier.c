#include "io/tiers/disk_tier.h"

#include "base/error.h"
#include "cache/room.h"
#include "local/file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOUR_NS (FL_NS_PER_SECOND * 3600)
#define PAUSE_NS (10 * FL_NS_PER_SECOND)
#define SLOW_LEDGER_NS FL_NS_PER_MS
#define MOST_CREDIT_BYTES (UINT64_C(16) << 20)

enum {
    MOST_UNBOOKED_REFUSALS = 32
};

void fl_disk_tier_init(fl_disk_tier *disk, const fl_cache_folder *folder, bool is_cache_folder) {
    memset(disk, 0, sizeof *disk);
    disk->folder = *folder;
    disk->is_cache_folder = is_cache_folder;
    disk->is_full = folder->has_limit && !folder->limit_bytes;
    disk->ledger_fd = disk->locks_fd = -1;
    pthread_mutex_init(&disk->lock, NULL);
}

void fl_disk_tier_free(fl_disk_tier *disk) {
    if (disk->ledger_fd >= 0)
        close(disk->ledger_fd);
    if (disk->locks_fd >= 0)
        close(disk->locks_fd);
    pthread_mutex_destroy(&disk->lock);
}

/* The descriptor keeps its number, as other threads may be using it. */
static void reopen(fl_disk_tier *disk, atomic_int *fd, const char *name, int flags) {
    struct stat info;
    if (*fd >= 0 && fstat(*fd, &info) == 0 && info.st_nlink)
        return;
    char path[FL_CACHE_PATH_BYTES];
    fl_cache_path(&disk->folder, name, path);
    int opened =
        flags & O_CREAT ? fl_cache_create(&disk->folder, path, 0) : fl_cache_open(path, flags);
    if (opened < 0)
        return;
    if (*fd < 0) {
        *fd = opened;
        return;
    }
    dup2(opened, *fd);
    fcntl(*fd, F_SETFD, FD_CLOEXEC);
    close(opened);
}

/* Reading */

bool fl_disk_tier_has(fl_disk_tier *disk, fl_hash128 id) {
    fl_blocks blocks;
    if (fl_blocks_open(&disk->folder, id, true, &blocks) != FL_OK)
        return false;
    fl_blocks_close(&blocks);
    return true;
}

/* A file's time is changed only where that tells a sweep something: once an hour, and once in each
 * watch. So a dataset that fits is read without a write. */
static void touch(fl_disk_tier *disk, int fd) {
    int64_t now_ns = fl_wall_ns(), began_ns = 0;
    if ((disk->ledger_fd < 0 || now_ns > disk->next_check_ns) && fl_try_lock(&disk->lock)) {
        disk->next_check_ns = now_ns + FL_NS_PER_SECOND;
        reopen(disk, &disk->ledger_fd, FL_LEDGER_FILE, O_RDONLY);
        fl_unlock(&disk->lock);
    }
    if (fl_cache_read_at(disk->ledger_fd, &began_ns, sizeof began_ns,
                         offsetof(fl_ledger, epochs.began_ns)) != sizeof began_ns)
        began_ns = now_ns;
    struct stat info;
    if (fstat(fd, &info) == 0 && (double)info.st_mtim.tv_sec * 1e9 + (double)info.st_mtim.tv_nsec <
                                     (double)FL_MAX(began_ns, now_ns - HOUR_NS) + 1e3)
        futimens(fd, NULL);
}

fl_status fl_disk_tier_read(fl_disk_tier *disk, const fl_edition *edition, fl_pages *pages,
                            int tier, bool may_wait) {
    fl_blocks blocks;
    fl_status status = fl_blocks_open(&disk->folder, edition->id, may_wait, &blocks);
    if (status != FL_OK)
        return status == FL_END ? FL_OK : status;
    size_t missing = pages->missing;
    if (memcmp(&blocks.edition, edition, sizeof *edition) == 0)
        status = fl_blocks_read(&blocks, pages, tier, may_wait);
    if (pages->missing < missing)
        touch(disk, blocks.fd);
    fl_blocks_close(&blocks);
    return status;
}

/* Room. These three are called under the disk's lock. */

static void pause_writing(fl_disk_tier *disk, int os_error) {
    /* Somebody is emptying the cache, which is allowed, or has the object already. */
    if (os_error == ENOENT || os_error == EEXIST)
        return;
    if (!disk->paused_until_ns && disk->is_cache_folder)
        fl_cache_report_unwritable(&disk->folder, os_error);
    else if (!disk->paused_until_ns)
        fl_notice("cannot write to the cache tier %s: %s. What it lacks is fetched each time",
                  disk->folder.root, strerror(os_error));
    disk->paused_until_ns = fl_now_ns() + PAUSE_NS;
}

static int begin(fl_disk_tier *disk, fl_ledger *ledger) {
    int64_t start_ns = fl_now_ns();
    int fd = fl_ledger_begin(&disk->folder, ledger);
    if (fd < 0) {
        pause_writing(disk, errno);
        return -1;
    }
    disk->is_slow = fl_now_ns() - start_ns > SLOW_LEDGER_NS;
    for (int bucket = 0; bucket < FL_BUCKETS; bucket++)
        if (disk->unbooked[bucket])
            fl_ledger_add(ledger, bucket, disk->unbooked[bucket], fl_wall_ns());
    ledger->epochs.refusals += disk->unbooked_refusals;
    ledger->epochs.refused_bytes += disk->unbooked_refused_bytes;
    memset(disk->unbooked, 0, sizeof disk->unbooked);
    disk->credit_bytes = disk->unbooked_refusals = disk->unbooked_refused_bytes = 0;
    return fd;
}

static uint64_t find_limit(fl_disk_tier *disk, const fl_ledger *ledger) {
    if (!disk->is_cache_folder)
        return disk->folder.limit_bytes;
    int64_t start_ns = fl_now_ns();
    if (start_ns >= disk->limit_due_ns || disk->trims != ledger->trims) {
        disk->limit_bytes = fl_cache_remote_limit(&disk->folder, fl_ledger_total(ledger));
        disk->limit_due_ns = start_ns + FL_NS_PER_SECOND + 20 * (fl_now_ns() - start_ns);
        disk->trims = ledger->trims;
    }
    return disk->limit_bytes;
}

void fl_disk_tier_fail(fl_disk_tier *disk, int os_error) {
    fl_lock(&disk->lock);
    pause_writing(disk, os_error);
    fl_unlock(&disk->lock);
}

/* A bucket that has never been counted, or failing that and if `is_routine`, not for an hour. */
static int find_uncounted(const fl_ledger *ledger, bool is_routine, int64_t now_ns) {
    int stalest = 0;
    for (int bucket = 1; bucket < FL_BUCKETS; bucket++)
        if (ledger->lines[bucket].counted_ns < ledger->lines[stalest].counted_ns)
            stalest = bucket;
    return ledger->lines[stalest].counted_ns <= (is_routine ? now_ns - HOUR_NS : 0) ? stalest : -1;
}

/* Under the lock, which it gives up for a sweep. FL_PENDING after one, and FL_END for a refusal. */
static fl_status try_to_book(fl_disk_tier *disk, int own_bucket, uint64_t read_id,
                             uint64_t size_bytes, bool is_first_try) {
    fl_ledger ledger;
    int fd = begin(disk, &ledger);
    if (fd < 0)
        return FL_END;
    int64_t now_ns = fl_wall_ns(), horizon_ns = fl_epoch_tracker_cutoff(&ledger.epochs, now_ns);
    uint64_t limit = find_limit(disk, &ledger), wanted_bytes = 0;
    uint64_t total = fl_ledger_total(&ledger) + FL_MAX(size_bytes, FL_PAGE_BYTES);
    int bucket = find_uncounted(&ledger, is_first_try, now_ns);
    if (bucket < 0 && total > limit && size_bytes <= limit) {
        bucket = fl_ledger_oldest(&ledger, horizon_ns);
        /* Enough that a large tier lists each bucket only a few times. */
        wanted_bytes = FL_MAX(total - limit, limit / FL_BUCKETS / 4);
    }
    if (bucket >= 0) {
        fl_unlock(&disk->lock);
        fl_ledger_sweep(&disk->folder, fd, &ledger, bucket, horizon_ns, wanted_bytes);
        fl_lock(&disk->lock);
        return FL_PENDING;
    }
    if (total <= limit)
        fl_ledger_add(&ledger, own_bucket, (int64_t)size_bytes, now_ns);
    else
        fl_epoch_tracker_refuse(&ledger.epochs, read_id, FL_MAX(size_bytes, FL_PAGE_BYTES), now_ns);
    if (total <= limit && disk->is_slow)
        disk->credit_bytes = FL_MIN((limit - total) / 256, MOST_CREDIT_BYTES);
    disk->epochs = ledger.epochs;
    if (fl_ledger_end(fd, &ledger))
        return total <= limit ? FL_OK : FL_END;
    pause_writing(disk, errno);
    return FL_END;
}

bool fl_disk_tier_reserve(fl_disk_tier *disk, fl_hash128 id, uint64_t offset, uint64_t size_bytes) {
    if (disk->folder.has_limit && !disk->folder.limit_bytes)
        return false;
    uint64_t read_id = fl_read_id(id, offset);
    fl_status status = FL_PENDING;
    fl_lock(&disk->lock);
    if (fl_now_ns() < disk->paused_until_ns) {
        status = FL_END;
    } else if (size_bytes < disk->credit_bytes) {
        disk->credit_bytes -= size_bytes;
        disk->unbooked[fl_bucket_of(id)] += (int64_t)size_bytes;
        status = FL_OK;
    } else if (disk->is_slow && disk->is_full &&
               !fl_epoch_tracker_follows(&disk->epochs, read_id) &&
               disk->unbooked_refusals < MOST_UNBOOKED_REFUSALS) {
        disk->unbooked_refusals++;
        disk->unbooked_refused_bytes += size_bytes;
        status = FL_END;
    }
    for (int tries = 0; status == FL_PENDING && tries < 3 * FL_BUCKETS; tries++)
        status = try_to_book(disk, fl_bucket_of(id), read_id, size_bytes, tries == 0);
    disk->is_full = status != FL_OK;
    fl_unlock(&disk->lock);
    return status == FL_OK;
}

void fl_disk_tier_adjust(fl_disk_tier *disk, fl_hash128 id, int64_t size_bytes) {
    if (!size_bytes)
        return;
    fl_lock(&disk->lock);
    disk->unbooked[fl_bucket_of(id)] += size_bytes;
    fl_ledger ledger;
    int fd = begin(disk, &ledger);
    if (fd >= 0)
        fl_ledger_end(fd, &ledger);
    fl_unlock(&disk->lock);
}

bool fl_disk_tier_store(fl_disk_tier *disk, const fl_edition *edition, uint64_t offset,
                        fl_bytes data) {
    uint64_t begin = fl_round_up(offset, FL_PAGE_BYTES), end = offset + data.size;
    if (end < edition->revision.size_bytes)
        end -= end % FL_PAGE_BYTES;
    /* With no whole page, it still finds out whether there is room again. */
    uint64_t cost_bytes = end > begin ? fl_blocks_cost(edition, end - begin) : 0, freed_bytes = 0;
    if (!fl_disk_tier_reserve(disk, edition->id, offset, cost_bytes) || !cost_bytes)
        return false;
    fl_bytes pages = {data.data + (begin - offset), end - begin};
    bool is_stored =
        fl_blocks_write(&disk->folder, edition, begin / FL_PAGE_BYTES, pages, &freed_bytes);
    if (!is_stored)
        fl_disk_tier_fail(disk, errno);
    fl_disk_tier_adjust(disk, edition->id, -(int64_t)(freed_bytes + (is_stored ? 0 : cost_bytes)));
    return is_stored && pages.size == data.size;
}

/* Claims. They are the kind of lock that belongs to a process: a child inherits none, and the
 * kernel frees them. The pieces in memory keep one process's threads from the same download. */

static struct flock claim_on(fl_hash128 id, uint64_t first_page, uint64_t count, short type) {
    const uint64_t pages = FL_MAX_OBJECT_BYTES / FL_PAGE_BYTES;
    return (struct flock){.l_type = type,
                          .l_whence = SEEK_SET,
                          .l_start = (off_t)(id.low % (1 << 26) * pages + first_page % pages),
                          .l_len = (off_t)count};
}

static bool is_holder_stuck(fl_disk_tier *disk, struct flock wanted, bool force) {
    struct flock holder = wanted;
    fl_lock(&disk->lock);
    struct flock known = disk->stuck;
    bool is_stuck = false;
    if ((force || known.l_len) && fcntl(disk->locks_fd, F_GETLK, &holder) == 0 &&
        holder.l_type != F_UNLCK) {
        if (force) {
            disk->stuck = wanted;
            disk->stuck.l_pid = holder.l_pid;
        } else if (holder.l_pid == known.l_pid) {
            is_stuck = fcntl(disk->locks_fd, F_GETLK, &known) == 0 && known.l_type != F_UNLCK &&
                       known.l_pid == holder.l_pid;
            if (!is_stuck)
                disk->stuck.l_len = 0;
        }
    }
    fl_unlock(&disk->lock);
    return is_stuck || force;
}

bool fl_disk_tier_claim(fl_disk_tier *disk, fl_hash128 id, uint64_t first_page, uint64_t count,
                        bool force) {
    struct stat info;
    if (disk->locks_fd < 0 || fstat(disk->locks_fd, &info) != 0 || !info.st_nlink) {
        fl_lock(&disk->lock);
        reopen(disk, &disk->locks_fd, FL_DISK_TIER_LOCKS, O_RDWR | O_CREAT);
        fl_unlock(&disk->lock);
    }
    struct flock wanted = claim_on(id, first_page, count, F_WRLCK);
    /* Where there are no locks, every process downloads for itself. */
    return fcntl(disk->locks_fd, F_SETLK, &wanted) == 0 || (errno != EAGAIN && errno != EACCES) ||
           is_holder_stuck(disk, wanted, force);
}

void fl_disk_tier_unclaim(fl_disk_tier *disk, fl_hash128 id, uint64_t first_page, uint64_t count) {
    struct flock held = claim_on(id, first_page, count, F_UNLCK);
    fcntl(disk->locks_fd, F_SETLK, &held);
}
