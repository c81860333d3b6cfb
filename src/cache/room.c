#include "cache/room.h"

#include "cache/ledger.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define DEFAULT_LIMIT_BYTES UINT64_C(50000000000)
/* Remote data leaves this share of the limit free, so that it seldom has to give way. */
#define HEADROOM_SHARE 64

typedef struct victim {
    char name[2 * FL_CACHE_NAME_BYTES]; /* below the root */
    uint64_t size_bytes;
    time_t used_at;
} victim;

typedef struct survey {
    fl_cache_claim claim;
    time_t now;
    uint64_t used_bytes, evictable_bytes;
    victim *victims;
    size_t count, capacity;
} survey;

static void survey_file(survey *found, int folder_fd, const char *kind, const char *name) {
    bool is_entry = fl_cache_name_ends(name, FL_CACHE_ENTRY),
         is_draft = fl_cache_name_ends(name, FL_CACHE_DRAFT);
    struct stat info;
    if (!(is_entry || is_draft || fl_cache_name_ends(name, FL_CACHE_TABLE)) ||
        fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode))
        return;
    double age_seconds = difftime(found->now, info.st_mtime);
    if (is_draft && fl_cache_clear_litter(folder_fd, name, age_seconds))
        return;
    victim file = {.size_bytes = (uint64_t)info.st_size, .used_at = info.st_mtime};
    found->used_bytes += file.size_bytes;
    bool gives_way =
        age_seconds > FL_CACHE_STALE_SECONDS || (is_entry && found->claim == FL_CLAIM_ENTRY);
    if (is_draft || !gives_way ||
        (size_t)snprintf(file.name, sizeof file.name, "%s/%s", kind, name) >= sizeof file.name ||
        !fl_reserve(&found->victims, &found->capacity, found->count + 1, sizeof file))
        return;
    found->victims[found->count++] = file;
    found->evictable_bytes += file.size_bytes;
}

static void survey_kind(survey *found, int root_fd, const char *kind) {
    int fd = openat(root_fd, kind, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return;
    DIR *files = fdopendir(fd);
    if (!files) {
        close(fd);
        return;
    }
    for (const struct dirent *file = readdir(files); file; file = readdir(files))
        survey_file(found, fd, kind, file->d_name);
    closedir(files);
}

static uint64_t find_limit(const fl_cache_folder *folder, int root_fd, uint64_t used_bytes) {
    if (folder->has_limit)
        return folder->limit_bytes;
    struct statvfs disk;
    if (fstatvfs(root_fd, &disk) != 0)
        return DEFAULT_LIMIT_BYTES;
    /* The cache's own files count as free, or the limit would shrink as it was approached. */
    uint64_t fifth_bytes = ((uint64_t)disk.f_bavail * disk.f_frsize + used_bytes) / 5;
    return FL_MIN(DEFAULT_LIMIT_BYTES, fifth_bytes);
}

static int compare_last_use(const void *left, const void *right) {
    const victim *a = left, *b = right;
    return (a->used_at > b->used_at) - (a->used_at < b->used_at);
}

/* Unlinking breaks no reader: an open or mapped file lives on until it is closed. */
static void evict(survey *found, int root_fd, uint64_t target_bytes) {
    if (found->used_bytes <= target_bytes ||
        found->used_bytes - found->evictable_bytes > target_bytes || !found->victims)
        return;
    qsort(found->victims, found->count, sizeof *found->victims, compare_last_use);
    for (size_t i = 0; i < found->count && found->used_bytes > target_bytes; i++)
        if (unlinkat(root_fd, found->victims[i].name, 0) == 0 || errno == ENOENT)
            found->used_bytes -= found->victims[i].size_bytes;
}

static void survey_root(survey *found, DIR *root) {
    for (const struct dirent *kind = readdir(root); kind; kind = readdir(root))
        if (fl_cache_is_kind(kind->d_name))
            survey_kind(found, dirfd(root), kind->d_name);
}

/* The limit, and what entries and tables take of it. */
static uint64_t measure(const fl_cache_folder *folder, uint64_t remote_bytes,
                        uint64_t *used_bytes) {
    survey found = {.claim = FL_CLAIM_TABLE, .now = time(NULL)};
    DIR *root = opendir(folder->root);
    if (root)
        survey_root(&found, root);
    uint64_t limit_bytes =
        find_limit(folder, root ? dirfd(root) : -1, found.used_bytes + remote_bytes);
    if (root)
        closedir(root);
    fl_free(found.victims);
    *used_bytes = found.used_bytes;
    return limit_bytes;
}

static uint64_t remote_share(uint64_t limit_bytes, uint64_t taken_bytes) {
    return limit_bytes - FL_MIN(limit_bytes, taken_bytes + limit_bytes / HEADROOM_SHARE);
}

uint64_t fl_cache_remote_limit(const fl_cache_folder *folder, uint64_t used_bytes) {
    uint64_t taken_bytes, limit_bytes = measure(folder, used_bytes, &taken_bytes);
    return remote_share(limit_bytes, taken_bytes);
}

static fl_cache_folder remote_part(const fl_cache_folder *folder) {
    fl_cache_folder part = *folder;
    part.kind = FL_BLOCKS_KIND;
    return part;
}

uint64_t fl_cache_limit(const fl_cache_folder *folder) {
    fl_cache_folder remote = remote_part(folder);
    uint64_t taken_bytes;
    return measure(folder, fl_ledger_peek_total(&remote), &taken_bytes);
}

fl_cache_room fl_cache_make_room(const fl_cache_folder *folder, fl_cache_claim claim,
                                 uint64_t needed_bytes, uint64_t *room_bytes) {
    *room_bytes = 0;
    if (folder->has_limit && folder->limit_bytes == 0)
        return FL_CACHE_UNUSABLE;
    DIR *root = fl_cache_make_folders(folder) ? opendir(folder->root) : NULL;
    if (!root && errno == ENOENT && fl_cache_make_folders(folder)) /* somebody was deleting it */
        root = opendir(folder->root);
    if (!root) {
        fl_cache_report_unwritable(folder, errno);
        return FL_CACHE_UNUSABLE;
    }
    int root_fd = dirfd(root);
    survey found = {.claim = claim, .now = time(NULL)};
    survey_root(&found, root);
    fl_cache_folder remote = remote_part(folder);
    uint64_t remote_bytes = fl_ledger_peek_total(&remote);

    uint64_t limit_bytes = find_limit(folder, root_fd, found.used_bytes + remote_bytes);
    uint64_t share_bytes = claim == FL_CLAIM_TABLE ? limit_bytes - limit_bytes / 10 : limit_bytes;
    if (needed_bytes <= share_bytes)
        evict(&found, root_fd, share_bytes - needed_bytes);
    closedir(root);
    fl_free(found.victims);

    *room_bytes = share_bytes - FL_MIN(share_bytes, found.used_bytes);
    if (*room_bytes < needed_bytes)
        return FL_CACHE_FULL;
    uint64_t left_bytes = remote_share(limit_bytes, found.used_bytes + needed_bytes);
    if (remote_bytes > left_bytes + limit_bytes / HEADROOM_SHARE / 2)
        fl_ledger_trim(&remote, left_bytes);
    return FL_CACHE_HAS_ROOM;
}
