/* Plain copies of objects, for fl_local_path(). A copy in a tier takes the place of the object's
 * blocks, and serves every other read too. One that no tier has room for is temporary: it lies in
 * ROOT/loans-v1, outside all limits, until a later one finds it unused for a minute. */
#include "base/environment.h"
#include "base/interrupt.h"
#include "io/object.h"
#include "io/providers/repository.h"
#include "io/store.h"
#include "local/stamp.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAX_READ_BYTES (8 * FL_BLOCK_BYTES)
/* A larger copy is checked once a process, and a smaller one each time. */
#define ALWAYS_CHECKED_BYTES (UINT64_C(16) << 20)
/* How long another writer's draft may go without growing. */
#define STALLED_NS (30 * FL_NS_PER_SECOND)

typedef struct copy_request {
    const char *uri;
    fl_edition edition; /* as the server has it */
    fl_edition stored;  /* the same, with a tag of this call's own if it has none */
    char extension[FL_EXTENSION_BYTES];
    char *path;
    int os_error; /* of the last place that failed */
} copy_request;

/* From the first dot of the last name that leaves a short and plain ending, as in ".tar.gz". */
static void find_extension(const char *uri, char extension[FL_EXTENSION_BYTES]) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    size_t end = strlen(uri) - fl_uri_split(uri).query.size;
    extension[0] = '\0';
    for (size_t length = 1; length < FL_EXTENSION_BYTES && length <= end; length++) {
        if (!strchr(plain, uri[end - length]))
            break;
        if (uri[end - length] == '.')
            snprintf(extension, FL_EXTENSION_BYTES, "%.*s", (int)length, uri + end - length);
    }
}

static fl_status check_pages(const fl_blocks *blocks, fl_error *err) {
    uint64_t size_bytes = blocks->edition.revision.size_bytes;
    uint8_t *buffer = fl_alloc(FL_MIN(size_bytes, FL_BLOCK_BYTES), 1);
    fl_status status = buffer ? FL_OK : fl_fail_memory(err);
    for (uint64_t offset = 0; offset < size_bytes && status == FL_OK; offset += FL_BLOCK_BYTES) {
        fl_pages pages;
        fl_pages_init(&pages, offset, FL_MIN(offset + FL_BLOCK_BYTES, size_bytes), buffer);
        fl_blocks_read(blocks, &pages, 1, true);
        if (pages.missing)
            status = FL_END;
        else if (offset % (16 * FL_BLOCK_BYTES) == 15 * FL_BLOCK_BYTES)
            status = fl_check_interrupt(err);
    }
    fl_free(buffer);
    return status;
}

/* FL_END unless the folder has an intact copy. */
static fl_status find_copy(copy_request *self, const fl_cache_folder *folder, fl_error *err) {
    static _Atomic uint64_t checked[256];
    fl_blocks blocks;
    FL_TRY(fl_blocks_open(folder, self->stored.id, true, &blocks));
    struct stat info;
    fl_status status = FL_END;
    if (blocks.data_fd != blocks.fd && fstat(blocks.data_fd, &info) == 0 &&
        memcmp(&blocks.edition, &self->stored, sizeof self->stored) == 0 &&
        (uint64_t)info.st_size == self->stored.revision.size_bytes) {
        fl_blocks_copy_path(folder, self->stored.id, blocks.extension, self->path);
        uint64_t file = fl_hash_add(self->stored.id.low, fl_stamp_revision(self->path, &info).tag);
        _Atomic uint64_t *note = &checked[file % FL_COUNT(checked)];
        bool is_large = self->stored.revision.size_bytes > ALWAYS_CHECKED_BYTES;
        futimens(blocks.fd, NULL);
        status = is_large && *note == file ? FL_OK : check_pages(&blocks, err);
        if (status == FL_OK && is_large) {
            *note = file;
            futimens(blocks.fd, NULL); /* the check may have taken its minute */
        }
    }
    fl_blocks_close(&blocks);
    return status;
}

static bool is_at(int fd, const char *path, struct stat *info) {
    struct stat named;
    return fstat(fd, info) == 0 && lstat(path, &named) == 0 && named.st_ino == info->st_ino;
}

/* Opens and locks the object's one draft. Whoever has it is waited for as long as it grows, and is
 * then left with a file that has no name. FL_END if the folder cannot be written. */
static fl_status take_draft(copy_request *self, const fl_cache_folder *folder,
                            fl_cache_draft *draft, fl_error *err) {
    fl_blocks_path(folder, self->stored.id, FL_CACHE_DRAFT, draft->path);
    int64_t grown_ns = fl_now_ns(), pause_ns = FL_NS_PER_MS;
    for (blkcnt_t seen = -1;; pause_ns = FL_MIN(2 * pause_ns, FL_INTERRUPT_POLL_NS)) {
        draft->fd = fl_cache_create(folder, draft->path, 0);
        if (draft->fd < 0) {
            self->os_error = errno;
            return FL_END;
        }
        struct stat info = {0};
        bool is_free = flock(draft->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
        if (is_at(draft->fd, draft->path, &info) && is_free)
            return FL_OK;
        close(draft->fd);
        if (info.st_blocks != seen) {
            seen = info.st_blocks;
            grown_ns = fl_now_ns();
        } else if (fl_now_ns() - grown_ns > STALLED_NS && unlink(draft->path) != 0 &&
                   errno != ENOENT) {
            self->os_error = errno;
            return FL_END;
        }
        FL_TRY(fl_check_interrupt(err));
        nanosleep(&(struct timespec){0, (long)pause_ns}, NULL);
    }
}

/* FL_END, with `os_error` set, if the file cannot be written. */
static fl_status fill_draft(copy_request *self, int fd, uint64_t *sums, fl_error *err) {
    uint64_t size_bytes = self->edition.revision.size_bytes;
    bool is_written = ftruncate(fd, 0) == 0 && ftruncate(fd, (off_t)size_bytes) == 0;
    self->os_error = is_written ? 0 : errno;
    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (uint64_t offset = 0; offset < size_bytes && !self->os_error; offset += MAX_READ_BYTES) {
        fl_arena_reset(&arena);
        fl_range_read range = {.extent = {self->uri, offset,
                                          FL_MIN(size_bytes - offset, MAX_READ_BYTES),
                                          .revision = self->edition.revision},
                               .arena = &arena,
                               .is_transient = true};
        status = offset ? fl_check_interrupt(err) : FL_OK;
        if (status == FL_OK)
            status = fl_range_read_run(&range, err);
        if (status != FL_OK)
            break;
        fl_blocks_sum(&self->stored, offset / FL_PAGE_BYTES, range.bytes,
                      sums + offset / FL_PAGE_BYTES);
        if (!fl_file_write_at(fd, range.bytes.data, range.bytes.size, offset))
            self->os_error = errno;
    }
    fl_arena_free(&arena);
    return status == FL_OK && self->os_error ? FL_END : status;
}

/* `disk` is the tier that `folder` belongs to, or NULL for a temporary copy. */
static fl_status write_copy(copy_request *self, const fl_cache_folder *folder, fl_disk_tier *disk,
                            const fl_cache_draft *draft, fl_error *err) {
    fl_hash128 id = self->stored.id;
    uint64_t pages = fl_page_count(self->stored.revision.size_bytes), freed_bytes = 0;
    uint64_t cost_bytes = (pages + fl_page_count(pages * sizeof(uint64_t)) + 1) * FL_PAGE_BYTES;
    if (disk && !fl_disk_tier_reserve(disk, id, FL_MAX_OBJECT_BYTES, cost_bytes))
        return FL_END;
    uint64_t *sums = fl_alloc(pages, sizeof *sums);
    fl_status status = sums ? fill_draft(self, draft->fd, sums, err) : fl_fail_memory(err);
    fl_blocks_copy_path(folder, id, self->extension, self->path);
    struct stat info;
    if (status == FL_OK && !is_at(draft->fd, draft->path, &info)) {
        self->os_error = ENOENT;
        status = FL_END;
    }
    /* The sums go first: the next writer can begin as soon as the draft has lost its name. */
    if (status == FL_OK &&
        (!fl_blocks_point_to_copy(folder, &self->stored, self->extension, sums, &freed_bytes) ||
         rename(draft->path, self->path) != 0)) {
        self->os_error = errno;
        status = FL_END;
    }
    fl_free(sums);
    if (disk && status == FL_END)
        fl_account_fail(&disk->account, self->os_error);
    if (disk)
        fl_account_adjust(&disk->account, fl_bucket_of(id),
                          -(int64_t)(freed_bytes + (status == FL_OK ? 0 : cost_bytes)));
    return status;
}

/* FL_END if the folder is full or cannot be written. */
static fl_status make_copy(copy_request *self, const fl_cache_folder *folder, fl_disk_tier *disk,
                           fl_error *err) {
    fl_cache_draft draft;
    FL_TRY(take_draft(self, folder, &draft, err));
    fl_status status = find_copy(self, folder, err);
    if (status == FL_END)
        status = write_copy(self, folder, disk, &draft, err);
    struct stat info;
    if (is_at(draft.fd, draft.path, &info))
        unlink(draft.path);
    flock(draft.fd, LOCK_UN);
    close(draft.fd);
    return status;
}

/* Many copies in one folder cost one listing in ten seconds. */
static void delete_temporary_copies(const fl_cache_folder *folder) {
    static _Atomic uint64_t last_listing_key;
    uint64_t listing_key = fl_hash_text((uint64_t)time(NULL) / 10, folder->root);
    if (atomic_exchange(&last_listing_key, listing_key) == listing_key)
        return;
    fl_eviction unused = {FL_CACHED_REMOTE, fl_wall_ns() - FL_COPY_GRACE_NS, 0};
    for (int bucket = 0; bucket < FL_BUCKETS; bucket++)
        fl_cache_sweep(folder, bucket, unused, &(fl_sweep){0});
}

static fl_status copy_temporarily(copy_request *self, fl_cache_folder folder, fl_error *err) {
    folder.kind = (fl_cache_kind){"loans", FL_BLOCKS_KIND.version};
    fl_status status = find_copy(self, &folder, err);
    if (status != FL_END)
        return status;
    delete_temporary_copies(&folder);
    return make_copy(self, &folder, NULL, err);
}

/* A folder of this user's own among the temporary files. */
static bool find_temporary_folder(fl_cache_folder *out) {
    const char *temporary = fl_getenv("TMPDIR");
    *out = (fl_cache_folder){0};
    snprintf(out->root, sizeof out->root, "%.3000s/feedline-%ju",
             temporary && temporary[0] == '/' ? temporary : "/tmp", (uintmax_t)geteuid());
    struct stat info;
    return (mkdir(out->root, 0700) == 0 || errno == EEXIST) && lstat(out->root, &info) == 0 &&
           S_ISDIR(info.st_mode) && info.st_uid == geteuid();
}

static fl_status find_or_make_copy(copy_request *self, fl_tiers *tiers, fl_error *err) {
    fl_status status = FL_END;
    int disk_count = self->edition.revision.tag ? tiers->count : 0;
    for (int i = 0; i < disk_count && status == FL_END; i++)
        status = find_copy(self, &tiers->disks[i].account.folder, err);
    /* From the slowest, as that is the tier that most processes share. */
    for (int i = disk_count - 1; i >= 0 && status == FL_END; i--)
        status = make_copy(self, &tiers->disks[i].account.folder, &tiers->disks[i], err);
    for (int i = 0; i < tiers->count && status == FL_END; i++)
        status = copy_temporarily(self, tiers->disks[i].account.folder, err);
    fl_cache_folder folder;
    if (status == FL_END && find_temporary_folder(&folder))
        status = copy_temporarily(self, folder, err);
    if (status == FL_END)
        return fl_fail_os(err, self->os_error ? self->os_error : EACCES,
                          "there is nowhere to write a local copy, in the cache or in TMPDIR");
    return status;
}

/* Nothing would show that an object without a tag has changed, so no copy of it is used twice. */
static uint64_t own_tag(void) {
    return fl_hash_add((uint64_t)fl_now_ns(), (uint64_t)getpid()) | 1;
}

fl_status fl_local_path(const char *uri, char path[FL_LOCAL_PATH_BYTES], fl_error *err) {
    if (!uri)
        return fl_fail(err, FL_ERR_ARGUMENT, "the URI is NULL");
    if (!fl_is_remote(uri))
        return snprintf(path, FL_LOCAL_PATH_BYTES, "%s", uri) < FL_LOCAL_PATH_BYTES
                   ? FL_OK
                   : fl_fail_os(err, ENAMETOOLONG, "%.200s", uri);
    copy_request self = {.uri = uri, .path = path};
    find_extension(uri, self.extension);
    fl_tiers *tiers = NULL;
    fl_status status = fl_object_identify(uri, &self.edition, err);
    if (status == FL_OK && fl_repository_find_copy(uri, &self.edition.revision, path))
        return FL_OK;
    self.stored = self.edition;
    if (!self.stored.revision.tag) {
        self.stored.revision.tag = own_tag();
        self.stored.id.low ^= self.stored.revision.tag;
    }
    if (status == FL_OK)
        status = fl_remote_cache_tiers(&tiers, err);
    if (status == FL_OK)
        status = find_or_make_copy(&self, tiers, err);
    fl_tiers_release(tiers);
    return fl_object_blame(uri, status, err);
}
