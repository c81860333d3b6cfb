#include "io/upkeep.h"

#include "base/interrupt.h"
#include "io/fetch.h"
#include "io/object.h"
#include "io/providers/remote.h"
#include "io/store.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_FLYING_BYTES (UINT64_C(128) << 20)

/* ---- Showing and clearing ---- */

static bool is_ours(const char *name, bool is_in_bucket) {
    if (!is_in_bucket)
        return fl_cache_name_ends(name, FL_CACHE_ENTRY) ||
               fl_cache_name_ends(name, FL_CACHE_TABLE) || fl_cache_name_ends(name, FL_CACHE_DRAFT);
    size_t digits = strspn(name, "0123456789abcdef");
    return digits == 32 && (strcmp(name + digits, FL_BLOCKS_FILE) == 0 ||
                            strcmp(name + digits, FL_CACHE_DRAFT) == 0 ||
                            strncmp(name + digits, FL_BLOCKS_COPY, strlen(FL_BLOCKS_COPY)) == 0);
}

static DIR *open_folder(int parent_fd, const char *name) {
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (fd >= 0 && !folder)
        close(fd);
    return folder;
}

static void survey_files(DIR *folder, bool is_bucket, bool clears, fl_kind_usage *usage) {
    int fd = dirfd(folder);
    for (const struct dirent *file; (file = readdir(folder));) {
        struct stat info;
        if (!is_ours(file->d_name, is_bucket) ||
            fstatat(fd, file->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode))
            continue;
        if (clears && unlinkat(fd, file->d_name, 0) != 0) {
            usage->os_error = errno == ENOENT ? usage->os_error : errno;
            continue;
        }
        usage->file_count++;
        usage->size_bytes += (uint64_t)info.st_blocks * 512;
    }
}

static fl_status survey_kind(DIR *folder, bool clears, fl_kind_usage *usage, fl_error *err) {
    survey_files(folder, false, clears, usage);
    for (unsigned i = 0; i < FL_BUCKETS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%02x", i);
        DIR *bucket = open_folder(dirfd(folder), name);
        if (!bucket)
            continue;
        survey_files(bucket, true, clears, usage);
        closedir(bucket);
        if (clears)
            unlinkat(dirfd(folder), name, AT_REMOVEDIR);
        FL_TRY(fl_check_interrupt(err));
    }
    if (clears)
        unlinkat(dirfd(folder), FL_LEDGER_FILE, 0);
    return FL_OK;
}

static bool is_of_kind(const char *name, const char *kind) {
    return fl_cache_is_kind(name) && (!kind || (strncmp(name, kind, strlen(kind)) == 0 &&
                                                strrchr(name, '-') == name + strlen(kind)));
}

fl_status fl_cache_survey(const char *root, const char *kind, bool clears, fl_kind_usage **out,
                          size_t *count, fl_error *err) {
    *out = NULL;
    *count = 0;
    DIR *kinds = opendir(root);
    if (!kinds)
        return errno == ENOENT ? FL_OK : fl_fail_os(err, errno, "cannot read %s", root);
    size_t capacity = 0;
    fl_status status = FL_OK;
    for (const struct dirent *each; status == FL_OK && (each = readdir(kinds));) {
        DIR *folder =
            is_of_kind(each->d_name, kind) ? open_folder(dirfd(kinds), each->d_name) : NULL;
        if (!folder)
            continue;
        fl_kind_usage usage = {0};
        snprintf(usage.name, sizeof usage.name, "%s", each->d_name);
        status = survey_kind(folder, clears, &usage, err);
        closedir(folder);
        if (!fl_reserve(out, &capacity, *count + 1, sizeof usage))
            status = fl_fail_memory(err);
        else if (usage.file_count || usage.os_error)
            (*out)[(*count)++] = usage;
    }
    closedir(kinds);
    return status;
}

/* ---- Warming ---- */

typedef struct warmer {
    fl_fetcher *fetcher;
    fl_progress_fn progress;
    void *user;
    int64_t polled_ns;
    pthread_mutex_t lock;
    pthread_cond_t landed;
    int flying;
    uint64_t flying_bytes;
    int64_t done_bytes;
    fl_status status;
    fl_error error;
} warmer;

typedef struct portion {
    fl_fetch_request request; /* first, so that it leads back here */
    fl_sample sample;
    fl_field field;
    fl_arena arena;
    char uri[];
} portion;

static void on_warmed(void *user, fl_fetch_request *request) {
    warmer *self = user;
    portion *part = (portion *)request;
    fl_lock(&self->lock);
    if (request->status != FL_OK && self->status == FL_OK) {
        self->error = request->error;
        self->status = fl_object_blame(part->uri, request->status, &self->error);
    }
    self->done_bytes += request->io.bytes;
    self->flying--;
    self->flying_bytes -= part->field.extent.size_bytes;
    pthread_cond_signal(&self->landed);
    fl_unlock(&self->lock);
    fl_arena_free(&part->arena);
    fl_free(part);
}

/* Waits until another portion may go, or if `is_last`, until all have landed. */
static fl_status await(warmer *self, bool is_last, fl_error *err) {
    for (bool is_ready = false; !is_ready;) {
        fl_lock(&self->lock);
        is_ready = is_last ? !self->flying
                           : self->flying < fl_fetcher_depth(self->fetcher) &&
                                 self->flying_bytes < MOST_FLYING_BYTES;
        if (!is_ready)
            fl_cond_wait_until(&self->landed, &self->lock, fl_now_ns() + FL_INTERRUPT_POLL_NS);
        fl_status status = self->status;
        int64_t done_bytes = self->done_bytes;
        if (status != FL_OK && err)
            *err = self->error;
        fl_unlock(&self->lock);
        FL_TRY(status);
        if (fl_now_ns() - self->polled_ns < FL_INTERRUPT_POLL_NS)
            continue;
        self->polled_ns = fl_now_ns();
        FL_TRY(fl_check_interrupt(err));
        if (self->progress && !self->progress(self->user, done_bytes))
            return fl_fail(err, FL_ERR_INTERRUPTED, "the warming was interrupted");
    }
    return FL_OK;
}

static fl_status warm_object(warmer *self, const char *folder, const char *name,
                             fl_revision revision, fl_error *err) {
    size_t uri_bytes = strlen(folder) + strlen(name) + 1;
    for (uint64_t offset = 0; offset < revision.size_bytes; offset += FL_BLOCK_BYTES) {
        FL_TRY(await(self, false, err));
        portion *part = fl_alloc_zeroed(1, sizeof *part + uri_bytes);
        if (!part)
            return fl_fail_memory(err);
        snprintf(part->uri, uri_bytes, "%s%s", folder, name);
        uint64_t size_bytes = FL_MIN(revision.size_bytes - offset, FL_BLOCK_BYTES);
        part->field.extent = (fl_extent){part->uri, offset, size_bytes, revision, false};
        part->sample = (fl_sample){.arena = &part->arena, .fields = &part->field, .count = 1};
        part->request.sample = &part->sample;
        fl_lock(&self->lock);
        self->flying++;
        self->flying_bytes += size_bytes;
        fl_unlock(&self->lock);
        fl_status status = fl_fetcher_submit(self->fetcher, &part->request, err);
        if (status != FL_OK) {
            fl_free(part);
            return status;
        }
    }
    return FL_OK;
}

static fl_status warm_folder(warmer *self, const char *uri, fl_warming *out, fl_error *err) {
    size_t length = strlen(uri);
    char *folder = fl_alloc(length + 2, 1);
    if (!folder)
        return fl_fail_memory(err);
    snprintf(folder, length + 2, "%s%s", uri, uri[length - 1] == '/' ? "" : "/");
    fl_objects objects = {0};
    fl_status status = fl_remote_list(folder, NULL, NULL, &objects, err);
    if (status == FL_OK && !objects.names.count)
        status = fl_fail_os(err, ENOENT, "there is no such object, and none under that prefix");
    fl_object_blame(uri, status, err);
    for (size_t i = 0; i < objects.names.count && status == FL_OK; i++) {
        out->objects++;
        out->total_bytes += (int64_t)objects.revisions[i].size_bytes;
        status = warm_object(self, folder, fl_strings_get(&objects.names, i).data,
                             objects.revisions[i], err);
    }
    fl_objects_free(&objects);
    fl_free(folder);
    return status;
}

static fl_status warm(warmer *self, const char *uri, fl_warming *out, fl_error *err) {
    bool can_list = fl_remote_can_list(uri);
    if (can_list && (uri[strlen(uri) - 1] == '/' || !fl_uri_split(uri).path.size))
        return warm_folder(self, uri, out, err);
    fl_revision revision;
    fl_error error;
    fl_status status = fl_store_stat(uri, &revision, &error);
    if (status == FL_ERR_IO && error.os_error == ENOENT && can_list)
        return warm_folder(self, uri, out, err);
    if (status != FL_OK && err)
        *err = error;
    FL_TRY(fl_object_blame(uri, status, err));
    out->objects++;
    out->total_bytes += (int64_t)revision.size_bytes;
    return warm_object(self, uri, "", revision, err);
}

fl_status fl_cache_warm(const char *uri, fl_progress_fn progress, void *user, fl_warming *out,
                        fl_error *err) {
    if (!fl_is_remote(uri))
        return fl_fail(err, FL_ERR_ARGUMENT, "%s is local, and only remote data is cached", uri);
    warmer self = {.progress = progress, .user = user};
    self.fetcher = fl_fetcher_create(on_warmed, &self);
    if (!self.fetcher)
        return fl_fail_memory(err);
    pthread_mutex_init(&self.lock, NULL);
    fl_cond_init(&self.landed);
    fl_status status = warm(&self, uri, out, err);
    if (status == FL_OK)
        status = await(&self, true, err);
    fl_fetcher_close(self.fetcher, FL_NEVER, NULL);
    pthread_cond_destroy(&self.landed);
    pthread_mutex_destroy(&self.lock);
    return status;
}
