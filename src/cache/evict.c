#include "cache/evict.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    ID_DIGITS = 32
};

typedef struct victim {
    int64_t used_ns;
    uint64_t size_bytes;
    fl_hash128 id; /* of remote data */
    char *path;    /* of any other file; NULL for remote data */
} victim;

typedef struct survey {
    const fl_cache_folder *folder;
    fl_eviction eviction;
    int64_t now_ns;
    fl_sweep *found;
    uint64_t evictable_bytes;
    victim *victims;
    size_t count, capacity;
    fl_arena paths;
} survey;

/* A file may be evicted if it was last used before this. */
static int64_t cutoff_for(const survey *self, fl_cached_type type) {
    if (type == FL_CACHED_REMOTE)
        return self->eviction.writer == type ? self->eviction.dead_before_ns : INT64_MAX;
    if (type == FL_CACHED_ENTRY && self->eviction.writer == type)
        return INT64_MAX;
    return self->now_ns - FL_CACHE_STALE_NS;
}

/* ---- Listing --------------------------------------------------------------------------------- */

static bool name_ends(const char *name, const char *end) {
    size_t length = strlen(name), end_length = strlen(end);
    return length > end_length && strcmp(name + length - end_length, end) == 0;
}

static bool parse_id(const char *name, fl_hash128 *id) {
    if (strspn(name, "0123456789abcdef") != ID_DIGITS)
        return false;
    for (int i = 0; i < ID_DIGITS; i++) {
        uint64_t *half = i < ID_DIGITS / 2 ? &id->high : &id->low;
        *half = *half << 4 | (uint64_t)(name[i] <= '9' ? name[i] - '0' : name[i] - 'a' + 10);
    }
    return true;
}

/* Whether a copy is the one that its object's file points to. */
static bool is_current_copy(const fl_cache_folder *folder, fl_hash128 id, const char *extension) {
    fl_blocks blocks;
    if (fl_blocks_open(folder, id, true, &blocks) != FL_OK)
        return false;
    bool is_current = blocks.data_fd != blocks.fd && strcmp(blocks.extension, extension) == 0;
    fl_blocks_close(&blocks);
    return is_current;
}

static void add_file(survey *self, fl_cached_type type, victim file) {
    self->found->kept_bytes += file.size_bytes;
    if (file.used_ns < cutoff_for(self, type) && (type == FL_CACHED_REMOTE || file.path) &&
        fl_reserve(&self->victims, &self->capacity, self->count + 1, sizeof file)) {
        self->victims[self->count++] = file;
        self->evictable_bytes += file.size_bytes;
    } else {
        self->found->oldest_use_ns = FL_MIN(self->found->oldest_use_ns, file.used_ns);
    }
}

static void visit_file(survey *self, bool is_bucket, const char *folder, int folder_fd,
                       const char *name) {
    victim file = {0};
    struct stat info;
    if (!strstr(name, ".fl-") || (is_bucket && !parse_id(name, &file.id)) ||
        fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode))
        return;
    int64_t seconds = FL_MAX(FL_MIN(info.st_mtim.tv_sec, INT64_C(1) << 32), 0);
    file.used_ns = seconds * FL_NS_PER_SECOND + info.st_mtim.tv_nsec;
    int64_t age_ns = self->now_ns - file.used_ns;
    bool is_entry = name_ends(name, FL_CACHE_ENTRY);
    /* A draft has its final size from the start, and only remote data stays sparse. */
    file.size_bytes = (uint64_t)info.st_size;
    if (name_ends(name, FL_CACHE_DRAFT)) {
        if (!fl_cache_clear_litter(folder_fd, name, (double)age_ns / 1e9))
            self->found->kept_bytes += file.size_bytes;
    } else if (!is_bucket && (is_entry || name_ends(name, FL_CACHE_TABLE))) {
        size_t path_bytes = strlen(folder) + strlen(name) + 2;
        if ((file.path = fl_arena_alloc(&self->paths, path_bytes, 1)))
            snprintf(file.path, path_bytes, "%s/%s", folder, name);
        add_file(self, is_entry ? FL_CACHED_ENTRY : FL_CACHED_TABLE, file);
    } else if (is_bucket && strcmp(name + ID_DIGITS, FL_BLOCKS_FILE) == 0) {
        file.size_bytes = (uint64_t)info.st_blocks * 512;
        add_file(self, FL_CACHED_REMOTE, file);
    } else if (is_bucket &&
               strncmp(name + ID_DIGITS, FL_BLOCKS_COPY, strlen(FL_BLOCKS_COPY)) == 0) {
        /* A current copy is evicted with its object's file. */
        const char *extension = name + ID_DIGITS + strlen(FL_BLOCKS_COPY);
        if (age_ns <= FL_COPY_GRACE_NS || is_current_copy(self->folder, file.id, extension) ||
            unlinkat(folder_fd, name, 0) != 0)
            self->found->kept_bytes += (uint64_t)info.st_blocks * 512;
    }
}

static bool visit_folder(survey *self, bool is_bucket, const char *path) {
    DIR *files = opendir(path);
    if (!files) /* in a shared root, a kind may be private to another user */
        return errno == ENOENT || errno == ENOTDIR || (errno == EACCES && !is_bucket);
    for (const struct dirent *file; (file = readdir(files));)
        visit_file(self, is_bucket, path, dirfd(files), file->d_name);
    closedir(files);
    return true;
}

static bool is_kind(const char *name) {
    const char *version = strrchr(name, '-');
    return version && version[1] == 'v' && version[2] &&
           version[2 + strspn(version + 2, "0123456789")] == '\0';
}

static bool visit_partition(survey *self, int partition) {
    char path[FL_CACHE_PATH_BYTES];
    if (partition != FL_LOCAL_PARTITION) {
        fl_bucket_path(self->folder, partition, path);
        return visit_folder(self, true, path);
    }
    DIR *kinds = opendir(self->folder->root);
    if (!kinds)
        return errno == ENOENT;
    bool is_listed = true;
    for (const struct dirent *kind; is_listed && (kind = readdir(kinds));) {
        snprintf(path, sizeof path, "%s/%.200s", self->folder->root, kind->d_name);
        is_listed = !is_kind(kind->d_name) || visit_folder(self, false, path);
    }
    closedir(kinds);
    return is_listed;
}

/* ---- Deleting -------------------------------------------------------------------------------- */

static int compare_last_use(const void *left, const void *right) {
    const victim *a = left, *b = right;
    return (a->used_ns > b->used_ns) - (a->used_ns < b->used_ns);
}

/* Unlinking breaks no reader: an open or mapped file lives on until it is closed. */
static uint64_t delete_victim(const survey *self, const victim *file) {
    if (file->path)
        return unlink(file->path) == 0 || errno == ENOENT ? file->size_bytes : 0;
    return fl_blocks_remove(self->folder, file->id,
                            self->now_ns - file->used_ns < FL_COPY_GRACE_NS);
}

static void evict(survey *self, uint64_t target_bytes) {
    fl_sweep *found = self->found;
    qsort(self->victims, self->count, sizeof *self->victims, compare_last_use);
    for (const victim *file = self->victims; file < self->victims + self->count; file++) {
        if (found->kept_bytes <= target_bytes) {
            found->oldest_use_ns = FL_MIN(found->oldest_use_ns, file->used_ns);
            return;
        }
        uint64_t freed_bytes = delete_victim(self, file);
        found->freed_bytes += freed_bytes;
        found->kept_bytes -= FL_MIN(found->kept_bytes, freed_bytes);
    }
}

bool fl_cache_sweep(const fl_cache_folder *folder, int partition, fl_eviction eviction,
                    fl_sweep *out) {
    survey self = {.folder = folder, .eviction = eviction, .now_ns = fl_wall_ns(), .found = out};
    *out = (fl_sweep){.oldest_use_ns = self.now_ns};
    bool is_listed = visit_partition(&self, partition);
    bool is_futile = partition == FL_LOCAL_PARTITION && eviction.writer != FL_CACHED_REMOTE &&
                     out->kept_bytes - self.evictable_bytes > eviction.target_bytes;
    if (is_listed && self.victims)
        evict(&self, is_futile ? UINT64_MAX : eviction.target_bytes);
    fl_free(self.victims);
    fl_arena_free(&self.paths);
    return is_listed;
}
