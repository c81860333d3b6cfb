#include "io/output.h"

#include "base/environment.h"
#include "base/thread.h"
#include "cache/folder.h"
#include "io/providers/remote.h"
#include "io/store.h"
#include "local/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    PATH_BYTES = 4096,
    BUFFER_BYTES = 1 << 20
};

struct fl_output {
    fl_arena arena;
    const char *uri, *shown;
    int fd;
    char draft[PATH_BYTES + 64]; /* hidden, so that no pattern of shards takes it */
    bool has_draft;              /* else the file has no name, and dies with the process */
    char nameless[32];
    size_t buffered_bytes;
    uint8_t buffer[BUFFER_BYTES];
};

static fl_status fail_writing(const fl_output *output, fl_error *err) {
    return fl_fail_os(err, errno, "cannot write %s%s", output->shown,
                      fl_is_remote(output->uri) ? " to the temporary folder" : "");
}

/* Deletes the drafts of killed writers. Many files in one folder cost one listing a minute. */
static void delete_stale_drafts(const char *folder) {
    static _Atomic uint64_t last_listing;
    time_t now = time(NULL);
    uint64_t listing = fl_hash_text((uint64_t)now / 60, folder);
    DIR *files = atomic_exchange(&last_listing, listing) == listing ? NULL : opendir(folder);
    if (!files)
        return;
    struct stat info;
    for (const struct dirent *file; (file = readdir(files));)
        if (fnmatch(".feedline-[0-9]*-*.partial", file->d_name, 0) == 0 &&
            fstatat(dirfd(files), file->d_name, &info, AT_SYMLINK_NOFOLLOW) == 0)
            fl_cache_clear_litter(dirfd(files), file->d_name, difftime(now, info.st_mtime));
    closedir(files);
}

/* A local file becomes the user's own, under the umask. The draft of an object lies among other
 * people's temporary files. */
static mode_t draft_mode(const fl_output *output) {
    return fl_is_remote(output->uri) ? 0600 : 0666;
}

static void open_nameless(fl_output *output, const char *folder) {
#ifdef O_TMPFILE
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, draft_mode(output));
    snprintf(output->nameless, sizeof output->nameless, "/proc/self/fd/%d", fd);
    if (fd >= 0 && access(output->nameless, R_OK) == 0)
        output->fd = fd;
    else if (fd >= 0)
        close(fd);
#else
    (void)output, (void)folder;
#endif
}

static fl_status create_draft(fl_output *output, const char *uri, fl_error *err) {
    output->uri = fl_arena_copy(&output->arena, uri, strlen(uri));
    output->shown = fl_shown_uri(uri, &output->arena);
    if (!output->uri || !output->shown)
        return fl_fail_memory(err);
    char folder[PATH_BYTES];
    const char *slash = strrchr(uri, '/'), *temporary = fl_getenv("TMPDIR");
    struct stat info;
    if (fl_is_remote(uri)) {
        FL_TRY(fl_remote_check_writable(uri, err));
        snprintf(folder, sizeof folder, "%s/", temporary && temporary[0] ? temporary : "/tmp");
    } else if (stat(uri, &info) == 0 && !S_ISREG(info.st_mode)) {
        return fl_fail(err, FL_ERR_ARGUMENT, "cannot write %s, which is not a regular file", uri);
    } else {
        snprintf(folder, sizeof folder, "%.*s/", slash ? (int)(slash - uri) : 1, slash ? uri : ".");
        if (!fl_make_parents(folder))
            return fail_writing(output, err);
    }
    snprintf(output->draft, sizeof output->draft, "%s.feedline-%ld-%" PRIx64 ".partial", folder,
             (long)getpid(), (uint64_t)fl_now_ns());
    delete_stale_drafts(folder);
    open_nameless(output, folder);
    if (output->fd < 0) {
        output->fd = open(output->draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, draft_mode(output));
        output->has_draft = output->fd >= 0;
    }
    if (output->fd < 0)
        return fail_writing(output, err);
    flock(output->fd, LOCK_EX | LOCK_NB); /* tells others that the draft is in use */
    return FL_OK;
}

fl_status fl_output_open(const char *uri, fl_output **out, fl_error *err) {
    fl_output *output = *out = fl_alloc_zeroed(1, sizeof *output);
    if (!output)
        return fl_fail_memory(err);
    output->fd = -1;
    fl_status status = create_draft(output, uri, err);
    if (status != FL_OK) {
        fl_output_close(output);
        *out = NULL;
    }
    return status;
}

static fl_status flush(fl_output *output, fl_error *err) {
    for (size_t done = 0; done < output->buffered_bytes;) {
        ssize_t written = write(output->fd, output->buffer + done, output->buffered_bytes - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return fail_writing(output, err);
    }
    output->buffered_bytes = 0;
    return FL_OK;
}

fl_status fl_output_write(fl_output *output, const void *data, size_t size_bytes, fl_error *err) {
    for (size_t done = 0, part; done < size_bytes; done += part) {
        if (output->buffered_bytes == BUFFER_BYTES)
            FL_TRY(flush(output, err));
        part = FL_MIN(size_bytes - done, BUFFER_BYTES - output->buffered_bytes);
        memcpy(output->buffer + output->buffered_bytes, (const uint8_t *)data + done, part);
        output->buffered_bytes += part;
    }
    return FL_OK;
}

static fl_status upload(fl_output *output, fl_error *err) {
    /* Without a name, nobody can cut the draft short while it is mapped. */
    if (output->has_draft && unlink(output->draft) == 0)
        output->has_draft = false;
    off_t size_bytes = lseek(output->fd, 0, SEEK_CUR);
    void *data = size_bytes > 0
                     ? mmap(NULL, (size_t)size_bytes, PROT_READ, MAP_PRIVATE, output->fd, 0)
                     : NULL;
    if (size_bytes < 0 || data == MAP_FAILED)
        return fail_writing(output, err);
    fl_status status = fl_remote_put(output->uri, (fl_bytes){data, (size_t)size_bytes}, err);
    if (data)
        munmap(data, (size_t)size_bytes);
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", output->shown);
    return status;
}

fl_status fl_output_publish(fl_output *output, fl_error *err) {
    const char *path = output->has_draft ? output->draft : output->nameless;
    FL_TRY(flush(output, err));
    if (fl_is_remote(output->uri))
        return upload(output, err);
    /* Or a crash of the machine could leave the name without the bytes. */
    if (fsync(output->fd) != 0 && errno != EINVAL)
        return fail_writing(output, err);
    if (!output->has_draft &&
        linkat(AT_FDCWD, path, AT_FDCWD, output->draft, AT_SYMLINK_FOLLOW) != 0)
        return fail_writing(output, err);
    output->has_draft = rename(output->draft, output->uri) != 0;
    return output->has_draft ? fail_writing(output, err) : FL_OK;
}

void fl_output_close(fl_output *output) {
    if (!output)
        return;
    if (output->fd >= 0)
        close(output->fd);
    if (output->has_draft)
        unlink(output->draft);
    fl_arena_free(&output->arena);
    fl_free(output);
}
