#include "cache/folder.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    /* A draft is unlocked for a moment after it is made, and for ever where locks do not work. */
    DRAFT_GRACE_SECONDS = 60
};

/* True the first time, and again only when the subject has changed. */
static bool is_unreported(_Atomic uint64_t *last_subject, const char *subject) {
    uint64_t hash = fl_hash_text(0, subject);
    return atomic_exchange(last_subject, hash) != hash;
}

static _Atomic uint64_t refusals;

uint64_t fl_cache_refusals(void) {
    return atomic_load(&refusals);
}

void fl_cache_report_unwritable(const fl_cache_folder *folder, int os_error) {
    static _Atomic uint64_t reported;
    atomic_fetch_add(&refusals, 1);
    if (is_unreported(&reported, folder->root))
        fl_notice("cannot write to the cache folder %s: %s. Feedline runs without it, more "
                  "slowly; set FEEDLINE_CACHE_DIR to a folder on a local disk",
                  folder->root, strerror(os_error));
}

void fl_cache_report_full(const fl_cache_folder *folder) {
    static _Atomic uint64_t reported;
    atomic_fetch_add(&refusals, 1);
    if (is_unreported(&reported, folder->root))
        fl_notice("the cache folder %s is at its size limit, so what does not fit is computed "
                  "again each time; raise FEEDLINE_CACHE_LIMIT to keep more",
                  folder->root);
}

/* Settings */

/* Not strtod(), which follows the locale and takes signs, "inf" and hexadecimal. */
static const char *parse_decimal(const char *text, double *value) {
    double digits = 0, scale = 1;
    bool has_point = false, has_digit = false;
    for (;; text++) {
        if (*text >= '0' && *text <= '9') {
            digits = digits * 10 + (*text - '0');
            scale *= has_point ? 10 : 1;
            has_digit = true;
        } else if (*text == '.' && !has_point) {
            has_point = true;
        } else {
            *value = digits / scale;
            return has_digit ? text : NULL;
        }
    }
}

bool fl_cache_parse_size(const char *text, uint64_t *size_bytes) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},         {"B", 1},    {"K", 1e3},      {"KB", 1e3},    {"KiB", 0x1p10},
                 {"M", 1e6},      {"MB", 1e6}, {"MiB", 0x1p20}, {"G", 1e9},     {"GB", 1e9},
                 {"GiB", 0x1p30}, {"T", 1e12}, {"TB", 1e12},    {"TiB", 0x1p40}};
    double value;
    const char *unit = parse_decimal(text + strspn(text, " "), &value);
    if (!unit)
        return false;
    unit += strspn(unit, " ");
    for (size_t i = 0; i < FL_COUNT(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0 && value * units[i].bytes < 0x1p62) {
            *size_bytes = (uint64_t)(value * units[i].bytes);
            return true;
        }
    }
    return false;
}

static const char *setting(const char *name) {
    const char *value = fl_getenv(name);
    return value && *value ? value : NULL;
}

static bool find_root(fl_cache_folder *folder) {
    const char *chosen = setting("FEEDLINE_CACHE_DIR");
    const char *xdg = setting("XDG_CACHE_HOME"), *home = setting("HOME");
    const char *head = NULL, *tail = NULL;
    char working[FL_CACHE_PATH_BYTES];
    if (chosen && chosen[0] == '/')
        head = "", tail = chosen + 1;
    else if (chosen && strncmp(chosen, "~/", 2) == 0)
        head = home, tail = chosen + 2;
    else if (chosen)
        head = getcwd(working, sizeof working), tail = chosen;
    else if (xdg && xdg[0] == '/')
        head = xdg, tail = "feedline";
    else
        head = home, tail = ".cache/feedline";
    return head && (size_t)snprintf(folder->root, sizeof folder->root, "%s/%s", head, tail) <
                       sizeof folder->root;
}

bool fl_cache_locate(fl_cache_kind kind, fl_cache_folder *out) {
    static _Atomic uint64_t reported_limit, reported_root;
    *out = (fl_cache_folder){.kind = kind};
    const char *limit = setting("FEEDLINE_CACHE_LIMIT");
    out->has_limit = limit && fl_cache_parse_size(limit, &out->limit_bytes);
    if (limit && !out->has_limit && is_unreported(&reported_limit, limit))
        fl_notice("FEEDLINE_CACHE_LIMIT is \"%s\", which is not a size such as 500MB or 20GiB; "
                  "the default limit applies",
                  limit);
    if (find_root(out))
        return true;
    if (is_unreported(&reported_root, out->root))
        fl_notice("there is no cache folder, as HOME is not set or the path is too long. Feedline "
                  "runs without one, more slowly; set FEEDLINE_CACHE_DIR");
    out->root[0] = '\0';
    return false;
}

void fl_cache_path(const fl_cache_folder *folder, const char *name,
                   char path[FL_CACHE_PATH_BYTES]) {
    snprintf(path, FL_CACHE_PATH_BYTES, "%s/%.64s-v%d/%.100s", folder->root, folder->kind.name,
             folder->kind.version, name);
}

/* Files */

int fl_cache_open(const char *path, int flags) {
    return open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0600);
}

bool fl_cache_lock(int fd, uint64_t offset, int64_t timeout_ns) {
    struct flock byte = {.l_type = F_WRLCK, .l_start = (off_t)offset, .l_len = 1};
    int64_t deadline_ns = fl_now_ns() + timeout_ns;
    for (int64_t pause_ns = 20000; fcntl(fd, F_OFD_SETLK, &byte) != 0;
         pause_ns = FL_MIN(pause_ns + pause_ns / 4, 10 * FL_NS_PER_MS)) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR)
            break;
        if (fl_now_ns() >= deadline_ns)
            return false;
        nanosleep(&(struct timespec){0, pause_ns}, NULL);
    }
    return true;
}

void fl_cache_unlock(int fd) {
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
}

/* A umask of 002 lets the group write to every new folder, so that alone does not mark it as
 * shared. */
static bool is_marked_shared(mode_t mode) {
    return !(mode & S_ISVTX) && (mode & S_IWOTH || (mode & S_IWGRP && mode & S_ISGID));
}

/* Opens a private file or folder to those who may write to the root. It starts out private, so that
 * no other group ever has it. */
static void share(const fl_cache_folder *folder, int fd) {
    struct stat root, own;
    if (stat(folder->root, &root) != 0 || !is_marked_shared(root.st_mode) || fstat(fd, &own) != 0 ||
        own.st_uid != geteuid())
        return;
    mode_t mode = S_IRWXU;
    if (root.st_mode & S_IWOTH)
        mode = S_IRWXU | S_IRWXG | S_IRWXO;
    else if (own.st_gid == root.st_gid || fchown(fd, (uid_t)-1, root.st_gid) == 0)
        mode = S_IRWXU | S_IRWXG;
    mode = S_ISDIR(own.st_mode) ? mode | (own.st_mode & S_ISGID) : mode & 0666;
    if (mode != (own.st_mode & 07777))
        fchmod(fd, mode);
}

static bool make_parents(const fl_cache_folder *folder, const char *file) {
    char path[FL_CACHE_PATH_BYTES];
    snprintf(path, sizeof path, "%s", file);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (access(path, F_OK) == 0)
            continue;
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return false;
        int fd = fl_cache_open(path, O_RDONLY | O_DIRECTORY);
        if (fd >= 0) {
            share(folder, fd);
            close(fd);
        }
    }
    return true;
}

int fl_cache_create(const fl_cache_folder *folder, const char *path, int flags) {
    int fd = fl_cache_open(path, O_RDWR | O_CREAT | flags);
    if (fd < 0 && errno == ENOENT && make_parents(folder, path))
        fd = fl_cache_open(path, O_RDWR | O_CREAT | flags);
    if (fd >= 0)
        share(folder, fd);
    return fd;
}

bool fl_cache_begin(const fl_cache_folder *folder, uint64_t size_bytes, fl_cache_draft *out) {
    /* Process ids repeat between containers, so the clock takes part. */
    static _Atomic uint64_t serial;
    uint64_t unique = fl_hash_add(fl_hash_add((uint64_t)getpid(), serial++), (uint64_t)fl_now_ns());
    char name[FL_CACHE_NAME_BYTES];
    snprintf(name, sizeof name, "%016" PRIx64 FL_CACHE_DRAFT, unique);
    fl_cache_path(folder, name, out->path);
    out->fd = fl_cache_create(folder, out->path, O_EXCL);
    if (out->fd < 0)
        return false;
    flock(out->fd, LOCK_EX | LOCK_NB);
    if (ftruncate(out->fd, (off_t)size_bytes) == 0)
        return true;
    fl_cache_abandon(out);
    return false;
}

void fl_cache_abandon(fl_cache_draft *draft) {
    int os_error = errno;
    unlink(draft->path);
    close(draft->fd);
    errno = os_error;
}

bool fl_cache_publish(fl_cache_draft *draft, const char *path, bool may_replace) {
    flock(draft->fd, LOCK_UN);
    if (!may_replace && (link(draft->path, path) == 0 || errno == EEXIST)) {
        fl_cache_abandon(draft);
        return true;
    }
    /* This also serves a file system without hard links, where a rare race loses a new file. */
    if (rename(draft->path, path) != 0) {
        fl_cache_abandon(draft);
        return false;
    }
    close(draft->fd);
    return true;
}

bool fl_cache_clear_litter(int folder_fd, const char *name, double age_seconds) {
    if (age_seconds < DRAFT_GRACE_SECONDS)
        return false;
    int fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool has_writer = flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(fd);
    return !has_writer && unlinkat(folder_fd, name, 0) == 0;
}
