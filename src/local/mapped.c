#include "local/mapped.h"

#include "base/descriptors.h"
#include "base/guard.h"
#include "base/hash.h"
#include "base/thread.h"
#include "local/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Far below the minute for which a copy in the cache is safe from eviction. */
#define TOUCH_EVERY_NS FL_NS_PER_SECOND
/* A batch may be long in the making, and the program may install a handler meanwhile. */
#define ARM_EVERY_NS (FL_NS_PER_MS / 4)

enum {
    MOST_PROBES = 8
};

struct fl_mapped_file {
    char *path, *name;
    fl_bytes bytes;
    bool is_copy;
    int fd; /* -1 if there was none to spare, and then the path is looked up */
    struct stat opened;
    fl_revision revision;
    char *touch_path;
    _Atomic int64_t next_touch_ns;
    _Atomic uint64_t verified_seals; /* a check that found it unchanged began after this many */
};

static _Thread_local fl_mapped_checks *deferred;
static atomic_int held_descriptors;
static _Atomic uint64_t seals;

/* ---- Checks ---------------------------------------------------------------------------------- */

static fl_status fail_changed(const fl_mapped_file *file, fl_error *err) {
    return fl_fail(err, FL_ERR_CHANGED,
                   "%s: the file was cut short, changed or removed while in use, or its "
                   "permissions, owner or links were changed; build the dataset again",
                   file->name);
}

/* A forked child may have closed the descriptor, and given its number to something else. */
static bool stat_held(const fl_mapped_file *file, struct stat *info) {
    return file->fd >= 0 && fstat(file->fd, info) == 0 && info->st_dev == file->opened.st_dev &&
           info->st_ino == file->opened.st_ino;
}

static bool is_unchanged(const fl_mapped_file *file) {
    struct stat info;
    if (!stat_held(file, &info) && stat(file->path, &info) != 0)
        return false;
    /* Losing its last name is a change of status too. */
    return fl_revision_equals(fl_stamp_revision(file->path, &info), file->revision) ||
           (!info.st_nlink && info.st_size == file->opened.st_size &&
            memcmp(&info.st_mtim, &file->opened.st_mtim, sizeof info.st_mtim) == 0);
}

static fl_status check(fl_mapped_file *file, fl_error *err) {
    if (file->touch_path && fl_now_ns() >= file->next_touch_ns) {
        file->next_touch_ns = fl_now_ns() + TOUCH_EVERY_NS;
        utimensat(AT_FDCWD, file->touch_path, NULL, AT_SYMLINK_NOFOLLOW);
    }
    uint64_t earlier_seals = seals;
    if (!is_unchanged(file))
        return fail_changed(file, err);
    atomic_store_explicit(&file->verified_seals, earlier_seals, memory_order_relaxed);
    return FL_OK;
}

void fl_mapped_defer(fl_mapped_checks *checks) {
    deferred = checks;
}

bool fl_mapped_is_deferred(void) {
    return deferred != NULL;
}

/* False if the set has no room. */
static bool add_check(fl_mapped_checks *checks, fl_mapped_file *file) {
    uint64_t first = fl_mix((uintptr_t)file);
    for (uint64_t probe = 0; probe < MOST_PROBES; probe++) {
        uint16_t place = (first + probe) % FL_COUNT(checks->files);
        fl_mapped_file *found = atomic_load_explicit(&checks->files[place], memory_order_relaxed);
        if (!found && atomic_compare_exchange_strong(&checks->files[place], &found, file)) {
            checks->places[checks->count++] = place;
            return true;
        }
        if (found == file)
            return true;
    }
    return false;
}

void fl_mapped_seal(fl_mapped_checks *checks) {
    if (checks->count)
        checks->seal = ++seals;
}

fl_status fl_mapped_verify(fl_mapped_checks *checks, int *checked_count, fl_error *err) {
    fl_status status = FL_OK;
    for (int i = 0; status == FL_OK && i < checks->count; i++) {
        fl_mapped_file *file = checks->files[checks->places[i]];
        if (checks->seal && file->verified_seals >= checks->seal)
            continue;
        status = check(file, err);
        if (checked_count)
            ++*checked_count;
    }
    fl_mapped_forget(checks);
    return status;
}

void fl_mapped_forget(fl_mapped_checks *checks) {
    for (int i = 0; i < checks->count; i++)
        atomic_store_explicit(&checks->files[checks->places[i]], NULL, memory_order_relaxed);
    checks->count = checks->guard = 0;
    checks->seal = 0;
}

/* ---- Reading --------------------------------------------------------------------------------- */

static bool is_armed(fl_mapped_checks *checks) {
    if (!checks)
        return false;
    int guard = checks->guard;
    int64_t now_ns = fl_now_ns();
    if (!guard || now_ns >= checks->next_arm_ns) {
        checks->guard = guard = fl_guard_arm() ? 1 : -1;
        checks->next_arm_ns = now_ns + ARM_EVERY_NS;
    }
    return guard > 0 && fl_guard_takes_faults();
}

bool fl_mapped_copy(fl_bytes from, void *into) {
    return fl_guard_copy(into, from, is_armed(deferred));
}

static fl_status end_read(fl_mapped_file *file, bool is_whole, fl_error *err) {
    if (!is_whole)
        return is_unchanged(file)
                   ? fl_fail(err, FL_ERR_STORAGE,
                             "%s: a part of the file cannot be read; has its disk or its server "
                             "failed, or did another node delete it?",
                             file->name)
                   : fail_changed(file, err);
    return deferred && add_check(deferred, file) ? FL_OK : check(file, err);
}

fl_status fl_mapped_read(fl_mapped_file *file, fl_bytes from, void *into, fl_error *err) {
    if (file->is_copy) {
        memcpy(into, from.data, from.size);
        return FL_OK;
    }
    return end_read(file, fl_mapped_copy(from, into), err);
}

fl_status fl_mapped_convert(fl_mapped_file *file, fl_bytes *from, void (*convert)(void *user),
                            void *user, fl_arena *arena, fl_error *err) {
    if (is_armed(deferred))
        return end_read(file, fl_guard_run(*from, convert, user), err);
    uint8_t *copy = fl_arena_alloc(arena, from->size, 1);
    if (!copy)
        return fl_fail_memory(err);
    FL_TRY(fl_mapped_read(file, *from, copy, err));
    from->data = copy;
    convert(user);
    return FL_OK;
}

typedef struct parsing {
    fl_status (*parse)(void *user, fl_bytes content, fl_error *err);
    void *user;
    fl_bytes content;
    fl_status status;
    fl_error *err;
} parsing;

static void run_parser(void *user) {
    parsing *self = user;
    self->status = self->parse(self->user, self->content, self->err);
}

fl_status fl_mapped_parse(fl_mapped_file *file,
                          fl_status (*parse)(void *user, fl_bytes content, fl_error *err),
                          void *user, fl_error *err) {
    parsing self = {parse, user, file->bytes, FL_OK, err};
    bool is_whole = true;
    if (file->is_copy) {
        run_parser(&self);
    } else if (fl_guard_arm()) {
        is_whole = fl_guard_run(file->bytes, run_parser, &self);
    } else {
        uint8_t *copy = fl_alloc(file->bytes.size, 1);
        if (!copy)
            return fl_fail_memory(err);
        self.content.data = copy;
        is_whole = fl_guard_copy(copy, file->bytes, false);
        if (is_whole)
            run_parser(&self);
        fl_free(copy);
    }
    if (!is_whole || !(file->is_copy || is_unchanged(file)))
        return fail_changed(file, err);
    if (self.status != FL_OK)
        fl_error_prefix(err, "%s: ", file->name);
    return self.status;
}

fl_revision fl_mapped_revision(const fl_mapped_file *file) {
    return file->revision;
}

fl_bytes fl_mapped_bytes(const fl_mapped_file *file) {
    return file->bytes;
}

bool fl_mapped_is_copy(const fl_mapped_file *file) {
    return file->is_copy;
}

/* ---- Opening --------------------------------------------------------------------------------- */

static fl_status open_file(fl_mapped_file *file, fl_error *err) {
    file->fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (file->fd < 0)
        return fl_fail_os(err, errno, "%s: cannot open the file", file->name);
    struct stat info;
    if (fstat(file->fd, &info) != 0)
        return fl_fail_os(err, errno, "%s: cannot read the file", file->name);
    if (S_ISDIR(info.st_mode))
        return fl_fail_os(err, EISDIR, "%s: this is a folder, not a file", file->name);
    if (!S_ISREG(info.st_mode))
        return fl_fail(err, FL_ERR_IO, "%s: this is not a regular file", file->name);
    file->opened = info;
    file->revision = fl_stamp_revision(file->path, &info);
    fl_stamp_settle(&info);
    return FL_OK;
}

static fl_status copy_file(fl_mapped_file *file, fl_error *err) {
    size_t size_bytes = file->revision.size_bytes;
    uint8_t *data = fl_alloc(size_bytes, 1);
    if (!data)
        return fl_fail_memory(err);
    file->bytes = (fl_bytes){data, size_bytes};
    file->is_copy = true;
    if (fl_file_read_at(file->fd, data, size_bytes, 0) < size_bytes)
        return errno ? fl_fail_os(err, errno, "%s: cannot read the file", file->name)
                     : fail_changed(file, err);
    return check(file, err);
}

static fl_status map_file(fl_mapped_file *file, fl_error *err) {
    void *data = mmap(NULL, file->revision.size_bytes, PROT_READ, MAP_PRIVATE, file->fd, 0);
    if (data == MAP_FAILED)
        return fl_fail_os(err, errno, "%s: cannot map the file into memory", file->name);
    file->bytes = (fl_bytes){data, file->revision.size_bytes};
    return FL_OK;
}

static bool take_descriptor(void) {
    if (held_descriptors++ < fl_descriptor_share(INT_MAX))
        return true;
    held_descriptors--;
    return false;
}

static fl_status create(const char *path, const char *name, bool has_bytes,
                        size_t most_copied_bytes, fl_mapped_file **out, fl_error *err) {
    fl_mapped_file *file = *out = fl_alloc(1, sizeof *file);
    if (!file)
        return fl_fail_memory(err);
    *file = (fl_mapped_file){.path = fl_strdup(path), .name = fl_strdup(name), .fd = -1};
    fl_status status = file->path && file->name ? open_file(file, err) : fl_fail_memory(err);
    if (status == FL_OK && has_bytes)
        status = file->revision.size_bytes <= most_copied_bytes ? copy_file(file, err)
                                                                : map_file(file, err);
    if (file->fd >= 0 && (status != FL_OK || file->is_copy || !take_descriptor())) {
        close(file->fd);
        file->fd = -1;
    }
    if (status != FL_OK) {
        fl_mapped_close(file);
        *out = NULL;
    }
    return status;
}

fl_status fl_mapped_open(const char *path, const char *name, size_t most_copied_bytes,
                         fl_mapped_file **out, fl_error *err) {
    return create(path, name, true, most_copied_bytes, out, err);
}

fl_status fl_mapped_watch(const char *path, fl_mapped_file **out, fl_error *err) {
    return create(path, path, false, 0, out, err);
}

fl_status fl_mapped_mark_use(fl_mapped_file *file, const char *path, fl_error *err) {
    file->touch_path = fl_strdup(path);
    return file->touch_path ? FL_OK : fl_fail_memory(err);
}

void fl_mapped_close(fl_mapped_file *file) {
    if (!file)
        return;
    struct stat info;
    errno = 0;
    if (stat_held(file, &info) || errno == ESTALE)
        close(file->fd);
    held_descriptors -= file->fd >= 0;
    if (file->is_copy)
        fl_free((void *)file->bytes.data);
    else if (file->bytes.size)
        munmap((void *)file->bytes.data, file->bytes.size);
    fl_free(file->path);
    fl_free(file->name);
    fl_free(file->touch_path);
    fl_free(file);
}
