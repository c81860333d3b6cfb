#include "local/file.h"

#include "base/descriptors.h"
#include "base/hash.h"
#include "base/thread.h"
#include "local/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#endif

#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NOCTTY)

int fl_file_open_at_once(const char *path) {
#if defined(__linux__) && defined(SYS_openat2)
    enum {
        ONLY_CACHED = 0x20
    }; /* RESOLVE_CACHED, which older headers lack */
    static atomic_bool is_missing;
    if (!atomic_load_explicit(&is_missing, memory_order_relaxed)) {
        const uint64_t how[3] = {OPEN_FLAGS | O_NONBLOCK, 0, ONLY_CACHED};
        int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, how, sizeof how);
        if (fd >= 0 || (errno != ENOSYS && errno != EINVAL && errno != EPERM))
            return fd;
        is_missing = true;
    }
#endif
    return open(path, OPEN_FLAGS | O_NONBLOCK);
}

ssize_t fl_file_read_at_once(int fd, void *into, size_t size_bytes, uint64_t offset) {
#if defined(__linux__) && defined(RWF_NOWAIT)
    ssize_t got = preadv2(fd, &(struct iovec){into, size_bytes}, 1, (off_t)offset, RWF_NOWAIT);
    if (got > 0)
        return got;
    struct statfs system;
    if (got < 0 && errno == EOPNOTSUPP && fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC)
        return pread(fd, into, size_bytes, (off_t)offset);
#else
    (void)fd, (void)into, (void)size_bytes, (void)offset;
#endif
    errno = EAGAIN;
    return -1;
}

size_t fl_file_read_at(int fd, void *into, size_t size_bytes, uint64_t offset) {
    size_t done = 0;
    while (done < size_bytes) {
        ssize_t got = pread(fd, (char *)into + done, size_bytes - done, (off_t)(offset + done));
        if (got == 0)
            errno = 0;
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            break;
    }
    return done;
}

bool fl_file_write_at(int fd, const void *data, size_t size_bytes, uint64_t offset) {
    for (size_t done = 0; done < size_bytes;) {
        ssize_t put =
            pwrite(fd, (const char *)data + done, size_bytes - done, (off_t)(offset + done));
        if (put > 0)
            done += (size_t)put;
        else if (put == 0 || errno != EINTR)
            return false;
    }
    return true;
}

static fl_status fail_too_large(fl_error *err) {
    return fl_fail(err, FL_ERR_LIMIT, "the file is larger than the limit of %" PRIu64 " bytes",
                   FL_MAX_EXTENT_BYTES);
}

static fl_status read_range(int fd, uint64_t offset, uint64_t size_bytes, bool may_wait,
                            fl_arena *arena, fl_bytes *out, fl_error *err) {
    if (size_bytes > FL_MAX_EXTENT_BYTES)
        return fail_too_large(err);
    uint8_t *data = fl_arena_alloc(arena, size_bytes, 1);
    if (!data)
        return fl_fail_memory(err);
    for (uint64_t done = 0; done < size_bytes;) {
        off_t at = (off_t)(offset + done);
        ssize_t got = may_wait
                          ? pread(fd, data + done, size_bytes - done, at)
                          : fl_file_read_at_once(fd, data + done, size_bytes - done, offset + done);
        if (got > 0)
            done += (uint64_t)got;
        else if (!may_wait)
            return FL_PENDING;
        else if (got == 0)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "the file ends at byte %" PRIu64 " of %" PRIu64 "; was it changed?",
                           offset + done, offset + size_bytes);
        else if (errno != EINTR)
            return fl_fail_os(err, errno, "cannot read the file");
    }
    *out = (fl_bytes){data, size_bytes};
    return FL_OK;
}

/* A pipe has no size, so it is read to its end. */
static fl_status read_pipe(int fd, fl_arena *arena, fl_bytes *out, fl_error *err) {
    uint8_t *data = NULL;
    size_t size = 0, capacity = 0;
    fl_status status = FL_OK;
    for (ssize_t got = 1; got && status == FL_OK;) {
        if (size > FL_MAX_EXTENT_BYTES)
            status = fail_too_large(err);
        else if (!fl_reserve(&data, &capacity, size + 65536, 1))
            status = fl_fail_memory(err);
        else if ((got = read(fd, data + size, capacity - size)) >= 0)
            size += (size_t)got;
        else if (errno != EINTR)
            status = fl_fail_os(err, errno, "cannot read the pipe");
    }
    if (status == FL_OK) {
        *out = (fl_bytes){(const uint8_t *)fl_arena_copy(arena, data, size), size};
        if (!out->data)
            status = fl_fail_memory(err);
    }
    fl_free(data);
    return status;
}

static bool is_revision(const struct stat *info, const fl_extent *expected) {
    return fl_revision_equals(fl_stamp_revision(expected->uri, info), expected->revision);
}

fl_status fl_file_fail_changed(fl_error *err) {
    return fl_fail(err, FL_ERR_CHANGED,
                   "the file has changed since it was indexed, or its permissions, owner or links "
                   "have; build the dataset again");
}

static fl_status give_revision(const char *path, const struct stat *info, bool may_wait,
                               fl_arena *arena, fl_bytes *out) {
    if (!may_wait && fl_stamp_unsettled_ns(info))
        return FL_PENDING;
    fl_stamp_settle(info);
    fl_revision revision =
        S_ISREG(info->st_mode) ? fl_stamp_revision(path, info) : (fl_revision){0};
    *out = fl_revision_as_bytes(revision, arena);
    return FL_OK;
}

static fl_status read_open_file(int fd, const fl_extent *extent, bool may_wait, fl_arena *arena,
                                fl_bytes *out, fl_error *err) {
    if (extent->size_bytes != FL_WHOLE_OBJECT && !extent->gives_revision)
        return read_range(fd, extent->offset, extent->size_bytes, may_wait, arena, out, err);
    struct stat info;
    if (fstat(fd, &info) != 0)
        return fl_fail_os(err, errno, "cannot read the file");
    if (extent->gives_revision)
        return give_revision(extent->uri, &info, may_wait, arena, out);
    if (S_ISREG(info.st_mode))
        return read_range(fd, 0, (uint64_t)info.st_size, may_wait, arena, out, err);
    if (S_ISFIFO(info.st_mode))
        return may_wait ? read_pipe(fd, arena, out, err) : FL_PENDING;
    return fl_fail(err, FL_ERR_IO, "this is a %s, not a file",
                   S_ISDIR(info.st_mode) ? "folder" : "device");
}

/* Files that stay open. Nobody ever waits for a slot, so a fork cannot leave one locked. */

typedef struct slot {
    _Alignas(FL_CACHE_LINE) atomic_int users; /* -1 while it is being changed */
    uint64_t key;                             /* 0 if it is empty */
    uint64_t fork_generation;
    int fd;
} slot;

static slot slots[128];
static atomic_int fetchers;
static atomic_int share = FL_COUNT(slots); /* of the descriptors, when the last fetcher opened */

static slot *slot_of(uint64_t key) {
    return &slots[key / 2 % (uint64_t)share];
}

/* Puts a descriptor in a slot, or empties it if the key is 0. False if the slot is in use. */
static bool replace(slot *where, uint64_t key, int fd) {
    if (!atomic_compare_exchange_strong(&where->users, &(int){0}, -1))
        return false;
    /* A child may have closed what it inherited, and given the number to something else. */
    if (where->key && where->fork_generation == fl_fork_generation())
        close(where->fd);
    where->key = key;
    where->fork_generation = fl_fork_generation();
    where->fd = fd;
    where->users = 0;
    return true;
}

static bool enter(slot *where, uint64_t key) {
    int users = where->users;
    while (users >= 0 && !atomic_compare_exchange_weak(&where->users, &users, users + 1))
        continue;
    if (users < 0)
        return false;
    if (where->key == key && where->fork_generation == fl_fork_generation())
        return true;
    where->users--;
    return false;
}

static void empty_slots(int first) {
    for (slot *each = slots + first; each < slots + FL_COUNT(slots); each++)
        replace(each, 0, -1);
}

static void notify(fl_store_event event) {
    if (event == FL_FETCHER_OPENED) {
        fetchers++;
        share = fl_descriptor_share(FL_COUNT(slots));
        empty_slots(share);
    } else if (event == FL_FETCHER_CLOSED && --fetchers == 0) {
        empty_slots(0);
    }
}

/* FL_END if the file has to be opened again, which will show what is wrong with it. */
static fl_status read_held_file(uint64_t key, const fl_extent *extent, bool may_wait,
                                fl_arena *arena, fl_bytes *out) {
    slot *where = slot_of(key);
    if (!enter(where, key))
        return FL_END;
    fl_status status = read_open_file(where->fd, extent, may_wait, arena, out, NULL);
    struct stat info;
    if (status == FL_OK &&
        (fstat(where->fd, &info) != 0 || !info.st_nlink || !is_revision(&info, extent)))
        status = FL_END;
    where->users--;
    return status > FL_PENDING ? FL_END : status;
}

/* The kernel sees no order in the reads of a shard that is shuffled within a window. */
static void advise(int fd, const fl_extent *extent) {
#ifdef POSIX_FADV_WILLNEED
    const uint64_t step = 1 << 20;
    if (extent->is_sequential && extent->size_bytes < step)
        posix_fadvise(fd, (off_t)(extent->offset / step * step), (off_t)(2 * step),
                      POSIX_FADV_WILLNEED);
#else
    (void)fd, (void)extent;
#endif
}

/* Each loader keeps to its share of the descriptors, but many together may take all for a moment.
 */
static int open_patiently(const char *path) {
    int fd = open(path, OPEN_FLAGS);
    for (int i = 0; fd < 0 && errno == EMFILE && i < 100; i++) {
        empty_slots(0);
        usleep(5000);
        fd = open(path, OPEN_FLAGS);
    }
    return fd;
}

/* Unless the key is 0, the file may stay open. */
static fl_status open_and_read(uint64_t key, const fl_extent *extent, bool may_wait,
                               fl_arena *arena, fl_bytes *out, fl_error *err) {
    int fd = may_wait ? open_patiently(extent->uri) : fl_file_open_at_once(extent->uri);
    if (fd < 0 && !may_wait)
        return FL_PENDING;
    if (fd < 0 && errno == EINTR)
        return fl_fail(err, FL_ERR_INTERRUPTED, "a signal stopped the wait for the file");
    if (fd < 0)
        return fl_fail_os(err, errno, "cannot open the file");
    if (may_wait)
        advise(fd, extent);
    fl_status status = read_open_file(fd, extent, may_wait, arena, out, err);
    /* After the read, so that a change during it shows too. */
    struct stat info;
    if (extent->revision.tag && status != FL_PENDING && fstat(fd, &info) == 0 &&
        !is_revision(&info, extent))
        status = fl_file_fail_changed(err);
    if (status != FL_OK || !key || !fetchers || !replace(slot_of(key), key, fd))
        close(fd);
    return status;
}

static fl_status read_file(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                           fl_io *io, fl_error *err) {
    (void)io;
    uint64_t key = 0;
    if (extent->revision.tag && extent->size_bytes < extent->revision.size_bytes && fetchers) {
        key = fl_hash_text(extent->revision.tag, extent->uri) | 1;
        bool wants_advice = may_wait && extent->is_sequential;
        fl_status status = read_held_file(key, extent, may_wait && !wants_advice, arena, out);
        if (status == FL_OK || (status == FL_PENDING && !may_wait))
            return status;
    }
    /* To open a pipe and close it again would stop its writer. */
    struct stat info;
    if (may_wait && extent->gives_revision && stat(extent->uri, &info) == 0 &&
        S_ISFIFO(info.st_mode)) {
        *out = fl_revision_as_bytes((fl_revision){0}, arena);
        return FL_OK;
    }
    if (may_wait)
        return open_and_read(key, extent, true, arena, out, err);
    /* Every compute thread tries this, and there may be more of them than descriptors. */
    static atomic_int trying;
    fl_status status =
        trying++ < 2 * share ? open_and_read(key, extent, false, arena, out, err) : FL_PENDING;
    trying--;
    return status;
}

static fl_status stat_file(const char *path, fl_revision *out, fl_error *err) {
    struct stat info;
    if (stat(path, &info) != 0)
        return fl_fail_os(err, errno, "cannot open the file");
    if (S_ISDIR(info.st_mode))
        return fl_fail_os(err, EISDIR, "cannot open the file");
    /* Its size of 0 would pass for that of an empty file. */
    if (!S_ISREG(info.st_mode))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it is a pipe or a device, which cannot be read twice; save it to a file");
    fl_stamp_settle(&info);
    *out = fl_stamp_revision(path, &info);
    return FL_OK;
}

const fl_store_ops fl_file_store = {.read = read_file, .stat = stat_file, .notify = notify};
