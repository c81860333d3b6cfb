#include "io/whole.h"

#include "cache/blocks.h"
#include "io/object.h"
#include "io/providers/repository.h"
#include "io/providers/uri.h"
#include "io/store.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static fl_status open_file(const char *path, int *fd, size_t *size_bytes, fl_error *err) {
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (*fd < 0)
        return fl_fail_os(err, errno, "%s: cannot open the file", path);
    struct stat info;
    fl_status status = FL_OK;
    if (fstat(*fd, &info) != 0)
        status = fl_fail_os(err, errno, "%s: cannot read the file", path);
    else if (S_ISDIR(info.st_mode))
        status = fl_fail_os(err, EISDIR, "%s: this is a folder, not a file", path);
    else if (!S_ISREG(info.st_mode) && !S_ISFIFO(info.st_mode))
        status = fl_fail(err, FL_ERR_IO, "%s: this is not a regular file", path);
    else
        *size_bytes = (size_t)info.st_size;
    if (status != FL_OK)
        close(*fd);
    return status;
}

fl_status fl_map_file(const char *uri, size_t most_copied_bytes, fl_mapped_file **out,
                      fl_error *err) {
    *out = NULL;
    if (!fl_is_remote(uri))
        return fl_mapped_open(uri, uri, most_copied_bytes, out, err);
    char path[FL_LOCAL_PATH_BYTES + sizeof FL_BLOCKS_FILE];
    /* The process may remember an earlier revision. */
    fl_revision revision;
    FL_TRY(fl_object_blame(uri, fl_store_stat(uri, &revision, err), err));
    if (fl_repository_find_copy(uri, &revision, path))
        return fl_mapped_open(path, path, most_copied_bytes, out, err);
    FL_TRY(fl_local_path(uri, path, err));
    fl_arena arena = {0};
    const char *shown = fl_shown_uri(uri, &arena);
    const char *name = shown ? fl_arena_print(&arena, "%s, as copied to %s", shown, path) : NULL;
    fl_status status =
        name ? fl_mapped_open(path, name, most_copied_bytes, out, err) : fl_fail_memory(err);
    fl_arena_free(&arena);
    FL_TRY(status);
    char *ending = strstr(strrchr(path, '/'), FL_BLOCKS_COPY);
    if (!ending) /* another program's cache has got the file meanwhile */
        return FL_OK;
    /* Eviction goes by the time of the object's file of checksums, which lies beside the copy. */
    memcpy(ending, FL_BLOCKS_FILE, sizeof FL_BLOCKS_FILE);
    status = fl_mapped_mark_use(*out, path, err);
    if (status != FL_OK) {
        fl_mapped_close(*out);
        *out = NULL;
    }
    return status;
}

/* Unlike a mapping, this needs no cache folder that can be written. */
static fl_status read_object(const char *uri, char **data, size_t *size_bytes, fl_error *err) {
    fl_arena arena = {0};
    fl_range_read range = {.extent = {.uri = uri, .size_bytes = FL_WHOLE_OBJECT},
                           .arena = &arena,
                           .may_hold_secret = true};
    fl_status status = fl_store_stat(uri, &range.extent.revision, err);
    if (status == FL_OK)
        status = fl_range_read_run(&range, err);
    fl_bytes bytes = range.bytes;
    if (status != FL_OK)
        fl_name_uri(err, uri);
    else if (!(*data = fl_alloc(bytes.size + 1, 1)))
        status = fl_fail_memory(err);
    else if ((*size_bytes = bytes.size))
        memcpy(*data, bytes.data, bytes.size);
    fl_arena_free(&arena);
    return status;
}

fl_status fl_read_file(const char *path, fl_screen screen, void *user, char **data,
                       size_t *size_bytes, fl_error *err) {
    *data = NULL;
    *size_bytes = 0;
    if (fl_is_remote(path))
        return read_object(path, data, size_bytes, err);
    int fd;
    size_t expected_bytes = 0, capacity = 0;
    FL_TRY(open_file(path, &fd, &expected_bytes, err));
    fl_status status = FL_OK;
    for (ssize_t got = 1; got && status == FL_OK;) {
        size_t end = fl_round_up(*size_bytes + 1, FL_SCREENED_BYTES);
        /* One byte more than the file holds, so that its end is seen without growing. */
        size_t needed = FL_MAX(expected_bytes, *size_bytes) + 1;
        if (!fl_reserve(data, &capacity, FL_MIN(needed, end), 1))
            status = fl_fail_memory(err);
        else if ((got = read(fd, *data + *size_bytes, FL_MIN(capacity, end) - *size_bytes)) >= 0)
            *size_bytes += (size_t)got;
        else if (errno != EINTR)
            status = fl_fail_os(err, errno, "%s: cannot read the file", path);
        if (status == FL_OK && screen && *size_bytes == end)
            status = screen(user, (fl_bytes){(const uint8_t *)*data, end}, err);
    }
    close(fd);
    if (status != FL_OK) {
        fl_free(*data);
        *data = NULL;
    }
    return status;
}

fl_status fl_absolute_path(const char *path, char **out, fl_error *err) {
    *out = NULL;
    FL_TRY(fl_store_check(path, err));
    if (fl_is_remote(path)) {
        fl_uri uri = fl_uri_split(path);
        size_t length = strlen(path);
        while (!uri.query.size && path + length > uri.path.data && path[length - 1] == '/')
            length--;
        *out = fl_strdup(path);
        if (!*out)
            return fl_fail_memory(err);
        (*out)[length] = '\0';
        return FL_OK;
    }
    char start[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(start, sizeof start))
        return fl_fail_os(err, errno, "%s: cannot find the working folder", path);
    char *joined = fl_alloc(strlen(start) + strlen(path) + 2, 1);
    if (!joined)
        return fl_fail_memory(err);
    size_t length = strcmp(start, "/") == 0 ? 0 : strlen(start);
    memcpy(joined, start, length);
    /* ".." stays, since after a link it does not undo the component before it. */
    while (*path) {
        size_t part = strcspn(path, "/");
        if (part > 1 || (part == 1 && path[0] != '.')) {
            joined[length++] = '/';
            memcpy(joined + length, path, part);
            length += part;
        }
        path += part + (path[part] == '/');
    }
    if (!length)
        joined[length++] = '/';
    joined[length] = '\0';
    *out = joined;
    return FL_OK;
}

/* The mode of what `path` names, or 0 if there is nothing. */
static mode_t find_mode(const char *folder, const char *path, bool follows_link) {
    if (fl_is_remote(folder) && path[0] != '/') {
        fl_arena arena = {0};
        fl_slice name = fl_slice_of(path);
        const char *uri = fl_uri_join(fl_slice_of(folder), &name, 1, &arena);
        bool exists = uri && name.size && !fl_is_remote(path) &&
                      fl_store_stat(uri, &(fl_revision){0}, NULL) == FL_OK;
        fl_arena_free(&arena);
        return exists ? S_IFREG : 0;
    }
    char joined[PATH_MAX];
    int length = snprintf(joined, sizeof joined, "%s/%s", path[0] == '/' ? "" : folder, path);
    struct stat info;
    if (length >= (int)sizeof joined ||
        fstatat(AT_FDCWD, joined, &info, follows_link ? 0 : AT_SYMLINK_NOFOLLOW) != 0)
        return 0;
    return info.st_mode;
}

bool fl_path_exists(const char *folder, const char *path) {
    return find_mode(folder, path, false) != 0;
}

bool fl_is_file(const char *folder, const char *path) {
    return S_ISREG(find_mode(folder, path, true));
}
