#include "io/tiers/disk_tier.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOUR_NS (FL_NS_PER_SECOND * 3600)

void fl_disk_tier_init(fl_disk_tier *disk, const fl_cache_folder *folder, bool is_cache_folder) {
    memset(disk, 0, sizeof *disk);
    fl_account_init(&disk->account, folder, is_cache_folder);
    disk->is_full = folder->has_limit && !folder->limit_bytes;
    disk->usage.fd = disk->claims.fd = -1;
    pthread_mutex_init(&disk->lock, NULL);
}

void fl_disk_tier_free(fl_disk_tier *disk) {
    if (disk->usage.fd >= 0)
        close(disk->usage.fd);
    if (disk->claims.fd >= 0)
        close(disk->claims.fd);
    pthread_mutex_destroy(&disk->lock);
}

static bool is_linked(int fd) {
    struct stat info;
    return fd >= 0 && fstat(fd, &info) == 0 && info.st_nlink;
}

/* The descriptor keeps its number, as other threads may be using it. One thread opens, since
 * closing a second descriptor would drop the process's claims. False while another is at it. */
static bool keep_open(fl_disk_tier *disk, fl_kept_file *file, const char *name, bool creates) {
    if (is_linked(file->fd))
        return true;
    if (atomic_exchange(&file->is_opening, true))
        return false;
    char path[FL_CACHE_PATH_BYTES];
    fl_cache_path(&disk->account.folder, name, path);
    int opened = is_linked(file->fd) ? -1
                 : creates           ? fl_cache_create(&disk->account.folder, path, 0)
                                     : fl_cache_open(path, O_RDONLY);
    if (opened >= 0 && !atomic_compare_exchange_strong(&file->fd, &(int){-1}, opened)) {
        dup3(opened, file->fd, O_CLOEXEC);
        close(opened);
    }
    file->is_opening = false;
    return true;
}

/* Reading */

bool fl_disk_tier_has(fl_disk_tier *disk, fl_hash128 id) {
    fl_blocks blocks;
    if (fl_blocks_open(&disk->account.folder, id, true, &blocks) != FL_OK)
        return false;
    fl_blocks_close(&blocks);
    return true;
}

/* A file's time is changed only where that tells a sweep something: once an hour, and once in each
 * round of the tracker of epochs. So a dataset that fits is read without a write. */
static void touch(fl_disk_tier *disk, int fd) {
    int64_t now_ns = fl_wall_ns(), began_ns = 0;
    if (disk->usage.fd < 0 || now_ns > disk->next_check_ns) {
        disk->next_check_ns = now_ns + FL_NS_PER_SECOND;
        keep_open(disk, &disk->usage, FL_ACCOUNT_FILE, false);
    }
    if (fl_file_read_at(disk->usage.fd, &began_ns, sizeof began_ns,
                        offsetof(fl_usage, epochs.began_ns)) != sizeof began_ns)
        began_ns = now_ns;
    struct stat info;
    if (fstat(fd, &info) == 0 && (double)info.st_mtim.tv_sec * 1e9 + (double)info.st_mtim.tv_nsec <
                                     (double)FL_MAX(began_ns, now_ns - HOUR_NS) + 1e3)
        futimens(fd, NULL);
}

fl_status fl_disk_tier_read(fl_disk_tier *disk, const fl_edition *edition, fl_pages *pages,
                            int tier, bool may_wait) {
    fl_blocks blocks;
    fl_status status = fl_blocks_open(&disk->account.folder, edition->id, may_wait, &blocks);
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

/* Writing */

bool fl_disk_tier_reserve(fl_disk_tier *disk, fl_hash128 id, uint64_t offset, uint64_t size_bytes) {
    fl_reservation wanted = {FL_CACHED_REMOTE, fl_bucket_of(id), size_bytes,
                             fl_read_id(id, offset)};
    bool is_reserved = fl_account_reserve(&disk->account, wanted) == FL_SPACE_RESERVED;
    disk->is_full = !is_reserved;
    return is_reserved;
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
        fl_blocks_write(&disk->account.folder, edition, begin / FL_PAGE_BYTES, pages, &freed_bytes);
    if (!is_stored)
        fl_account_fail(&disk->account, errno);
    fl_account_adjust(&disk->account, fl_bucket_of(edition->id),
                      -(int64_t)(freed_bytes + (is_stored ? 0 : cost_bytes)));
    return is_stored && pages.size == data.size;
}

/* Claims are POSIX locks, which belong to a process: a child inherits none, and the kernel frees
 * them. Within a process, the table of downloads in memory prevents duplicates. */

static struct flock claim_on(fl_hash128 id, uint64_t first_page, uint64_t count, short type) {
    const uint64_t pages = FL_MAX_OBJECT_BYTES / FL_PAGE_BYTES;
    return (struct flock){.l_type = type,
                          .l_whence = SEEK_SET,
                          .l_start = (off_t)(id.low % (1 << 26) * pages + first_page % pages),
                          .l_len = (off_t)count};
}

/* The process that holds a claim on any of these pages, or -1. */
static pid_t find_holder(const fl_disk_tier *disk, struct flock pages) {
    return fcntl(disk->claims.fd, F_GETLK, &pages) == 0 && pages.l_type != F_UNLCK ? pages.l_pid
                                                                                   : -1;
}

static void set_stuck(fl_disk_tier *disk, struct flock claim) {
    fl_lock(&disk->lock);
    disk->stuck = claim;
    fl_unlock(&disk->lock);
}

/* A holder counts as stuck for as long as it keeps the claim that was waited for in vain. */
static bool is_holder_stuck(fl_disk_tier *disk, struct flock wanted, bool force) {
    if (force) {
        wanted.l_pid = find_holder(disk, wanted);
        if (wanted.l_pid != -1)
            set_stuck(disk, wanted);
        return true;
    }
    fl_lock(&disk->lock);
    struct flock stuck = disk->stuck;
    fl_unlock(&disk->lock);
    if (!stuck.l_len || find_holder(disk, wanted) != stuck.l_pid)
        return false;
    if (find_holder(disk, stuck) == stuck.l_pid)
        return true;
    set_stuck(disk, (struct flock){0});
    return false;
}

bool fl_disk_tier_claim(fl_disk_tier *disk, fl_hash128 id, uint64_t first_page, uint64_t count,
                        bool force) {
    if (!keep_open(disk, &disk->claims, "pages.fl-lock", true))
        return force;
    struct flock wanted = claim_on(id, first_page, count, F_WRLCK);
    /* Where there are no locks, every process downloads for itself. */
    return fcntl(disk->claims.fd, F_SETLK, &wanted) == 0 || (errno != EAGAIN && errno != EACCES) ||
           is_holder_stuck(disk, wanted, force);
}

void fl_disk_tier_unclaim(fl_disk_tier *disk, fl_hash128 id, uint64_t first_page, uint64_t count) {
    struct flock held = claim_on(id, first_page, count, F_UNLCK);
    fcntl(disk->claims.fd, F_SETLK, &held);
}
