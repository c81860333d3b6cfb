#include "local/directory.h"

#include "base/thread.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A listing need not be stored, so it is not worth a wait of seconds. */
#define LONGEST_SETTLING_NS (100 * FL_NS_PER_MS)

static bool settle(const char *path, const struct stat *info) {
    if (!fl_stamp_follows_entries(path, info) || fl_stamp_unsettled_ns(info) > LONGEST_SETTLING_NS)
        return false;
    fl_stamp_settle(info);
    return true;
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
    directory->inode = info.st_ino;
    directory->revision = fl_stamp_revision(path, &info);
    directory->is_settled = settle(path, &info);
    return FL_OK;
}

static bool means_absent(int os_error) {
    return os_error == ENOENT || os_error == ENOTDIR || os_error == ELOOP;
}

/* Only links, and entries of a file system that reports no types, cost a call. */
static void find_type(const fl_directory *directory, const struct dirent *found, fl_entry *entry) {
    int fd = dirfd(directory->stream);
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
        entry->is_self = info.st_dev == directory->device && info.st_ino == directory->inode;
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
    find_type(directory, found, out);
    return FL_OK;
}

void fl_directory_close(fl_directory *directory) {
    if (directory->stream)
        closedir(directory->stream);
    directory->stream = NULL;
}

bool fl_folder_is_unchanged(const char *root, const char *path, fl_revision revision) {
    char joined[PATH_MAX];
    if (snprintf(joined, sizeof joined, "%s/%s", root, path) >= (int)sizeof joined)
        return false;
    /* Opening makes NFS ask its server, where stat() would answer from a cache. */
    int fd = open(joined, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return means_absent(errno) && !revision.tag;
    struct stat info;
    bool is_unchanged =
        fstat(fd, &info) == 0 && fl_revision_equals(fl_stamp_revision(joined, &info), revision);
    close(fd);
    return is_unchanged;
}

bool fl_make_parents(const char *file) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", file);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, 0777) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}
