#include "storage/local/directory.h"

#include "base/thread.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/vfs.h>
#endif

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

/* Two changes within one tick of a file system's clock leave the same stamp. A kernel's tick lasts
 * at most 10 ms, and a file system that stores no fractions may count in steps of 2 seconds. */
#define FINE_TICK_NS (20 * FL_NS_PER_MS)
#define COARSE_TICK_NS (3 * FL_NS_PER_SECOND)

static uint64_t in_ns(struct timespec time) {
    return (uint64_t)time.tv_sec * FL_NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static fl_stamp stamp_of(const struct stat *info) {
    return (fl_stamp){info->st_ino, (uint64_t)info->st_size, in_ns(info->st_mtim),
                      in_ns(info->st_ctim)};
}

static bool same_stamp(fl_stamp a, const fl_stamp *b) {
    return memcmp(&a, b, sizeof a) == 0;
}

/* Mounted buckets make up the times of their folders, and FAT does not always update them. */
static bool keeps_folder_times(int fd, const struct stat *info) {
#ifdef __linux__
    enum {
        FUSE = 0x65735546,
        FAT = 0x4d44,
        EXFAT = 0x2011bab0
    };
    struct statfs system;
    if (fstatfs(fd, &system) != 0 || system.f_type == FUSE || system.f_type == FAT ||
        system.f_type == EXFAT)
        return false;
#else
    (void)fd;
#endif
    return info->st_ctim.tv_sec > 1; /* reproducible images set every time to 0 or 1 */
}

/* Goes by the time of the last change, which unlike the modification time cannot be set. */
static bool settle(int fd, const struct stat *info) {
    if (!keeps_folder_times(fd, info))
        return false;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t age_ns = (int64_t)(in_ns(now) - in_ns(info->st_ctim));
    if (!info->st_ctim.tv_nsec)
        return age_ns >= COARSE_TICK_NS;
    if (age_ns >= FINE_TICK_NS)
        return true;
    /* A stamp that has stood for a whole tick is settled, even if a server's clock runs ahead. */
    struct timespec wait = {0, FINE_TICK_NS - FL_MAX(age_ns, 0)};
    while (nanosleep(&wait, &wait) != 0 && errno == EINTR) {
    }
    struct stat later;
    fl_stamp before = stamp_of(info);
    return fstat(fd, &later) == 0 && same_stamp(stamp_of(&later), &before);
}

fl_status fl_directory_open(fl_directory *directory, const char *path, fl_error *err) {
    *directory = (fl_directory){.stream = opendir(path), .path = path};
    if (!directory->stream)
        return fl_fail_os(err, errno, "%s: cannot open the folder", path);
    struct stat info;
    int fd = dirfd(directory->stream);
    if (fstat(fd, &info) != 0) {
        int failure = errno;
        fl_directory_close(directory);
        return fl_fail_os(err, failure, "%s: cannot read the folder", path);
    }
    directory->device = (uint64_t)info.st_dev;
    directory->stamp = stamp_of(&info);
    directory->is_settled = settle(fd, &info);
    return FL_OK;
}

static bool means_absent(int os_error) {
    return os_error == ENOENT || os_error == ENOTDIR || os_error == ELOOP;
}

/* Only links, and entries of a file system that reports no types, cost a call. */
static void find_type(int fd, const struct dirent *found, fl_entry *entry) {
    struct stat info;
    entry->type = found->d_type == DT_DIR ? FL_ENTRY_FOLDER : FL_ENTRY_FILE;
    entry->is_link = found->d_type == DT_LNK;
    if (found->d_type == DT_UNKNOWN) {
        bool is_known = fstatat(fd, found->d_name, &info, AT_SYMLINK_NOFOLLOW) == 0;
        entry->is_link = !is_known || S_ISLNK(info.st_mode);
        if (is_known && S_ISDIR(info.st_mode))
            entry->type = FL_ENTRY_FOLDER;
    }
    if (!entry->is_link)
        return;
    if (fstatat(fd, found->d_name, &info, 0) != 0) {
        entry->os_error = errno;
        entry->type = means_absent(errno) ? FL_ENTRY_DANGLING : FL_ENTRY_UNKNOWN;
    } else if (S_ISDIR(info.st_mode)) {
        entry->type = FL_ENTRY_FOLDER;
    }
}

fl_status fl_directory_next(fl_directory *directory, fl_entry *out, fl_error *err) {
    const struct dirent *found;
    do {
        errno = 0;
        found = readdir(directory->stream);
    } while (found && (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0));
    if (!found)
        return errno ? fl_fail_os(err, errno, "%s: cannot read the folder", directory->path)
                     : FL_END;
    *out = (fl_entry){.name = fl_slice_of(found->d_name)};
    find_type(dirfd(directory->stream), found, out);
    return FL_OK;
}

void fl_directory_close(fl_directory *directory) {
    if (directory->stream)
        closedir(directory->stream);
    directory->stream = NULL;
}

bool fl_stamp_holds(const char *root, const char *path, const fl_stamp *stamp) {
    char joined[PATH_MAX];
    if (snprintf(joined, sizeof joined, "%s/%s", root, path) >= (int)sizeof joined)
        return false;
    /* Opening makes NFS ask its server, where stat() would answer from a cache. */
    int fd = open(joined, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return means_absent(errno) && same_stamp((fl_stamp){0}, stamp);
    struct stat info;
    bool holds = fstat(fd, &info) == 0 && same_stamp(stamp_of(&info), stamp);
    close(fd);
    return holds;
}

bool fl_make_parents(const char *file, mode_t mode) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", file);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, mode) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}
