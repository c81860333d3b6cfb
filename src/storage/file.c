/* Local files, and anything else that is mounted. */
#include "storage/store.h"

#include "base/hash.h"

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

/* Fails with EAGAIN unless the kernel has the whole path in memory. Where it cannot say, the file
 * is opened all the same. */
static int open_cached(const char *path) {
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

/* Fails with EAGAIN unless the bytes are known to be in memory. */
static ssize_t read_cached(int fd, void *into, size_t size_bytes, off_t offset) {
#if defined(__linux__) && defined(RWF_NOWAIT)
    ssize_t got = preadv2(fd, &(struct iovec){into, size_bytes}, 1, offset, RWF_NOWAIT);
    if (got > 0)
        return got;
    struct statfs system;
    if (got < 0 && errno == EOPNOTSUPP && fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC)
        return pread(fd, into, size_bytes, offset);
#else
    (void)fd, (void)into, (void)size_bytes, (void)offset;
#endif
    errno = EAGAIN;
    return -1;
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
        ssize_t got = may_wait ? pread(fd, data + done, size_bytes - done, at)
                               : read_cached(fd, data + done, size_bytes - done, at);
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

static fl_status read_open_file(int fd, const fl_extent *extent, bool may_wait, fl_arena *arena,
                                fl_bytes *out, fl_error *err) {
    if (extent->size_bytes != FL_WHOLE_OBJECT)
        return read_range(fd, extent->offset, extent->size_bytes, may_wait, arena, out, err);
    struct stat info;
    if (fstat(fd, &info) != 0)
        return fl_fail_os(err, errno, "cannot read the file");
    if (S_ISREG(info.st_mode))
        return read_range(fd, 0, (uint64_t)info.st_size, may_wait, arena, out, err);
    if (S_ISFIFO(info.st_mode))
        return may_wait ? read_pipe(fd, arena, out, err) : FL_PENDING;
    return fl_fail(err, FL_ERR_IO, "this is a %s, not a file",
                   S_ISDIR(info.st_mode) ? "folder" : "device");
}

static fl_status read_file(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                           fl_error *err) {
    int fd = may_wait ? open(extent->uri, OPEN_FLAGS) : open_cached(extent->uri);
    if (fd < 0 && !may_wait)
        return FL_PENDING;
    if (fd < 0 && errno == EINTR)
        return fl_fail(err, FL_ERR_INTERRUPTED, "a signal stopped the wait for the file");
    if (fd < 0)
        return fl_fail_os(err, errno, "cannot open the file");
    fl_status status = read_open_file(fd, extent, may_wait, arena, out, err);
    close(fd);
    return status;
}

static fl_status stat_file(const char *path, fl_revision *out, fl_error *err) {
    struct stat info;
    if (stat(path, &info) != 0)
        return fl_fail_os(err, errno, "cannot open the file");
    if (S_ISDIR(info.st_mode))
        return fl_fail_os(err, EISDIR, "cannot open the file");
    uint64_t tag = fl_hash_add((uint64_t)info.st_mtim.tv_sec, (uint64_t)info.st_mtim.tv_nsec);
    *out = (fl_revision){(uint64_t)info.st_size, tag | 1};
    return FL_OK;
}

const fl_store_ops fl_file_store = {.scheme = "", .read = read_file, .stat = stat_file};
