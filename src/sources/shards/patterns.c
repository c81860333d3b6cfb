/* Wildcards and folders. Both give their files sorted by bytes, wherever they lie. */
#include "sources/shards/patterns.h"

#include "base/interrupt.h"
#include "io/providers/remote.h"
#include "io/store.h"
#include "io/whole.h"
#include "local/directory.h"
#include "sources/errors.h"
#include "sources/files/names.h"
#include "sources/slices.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAME_BYTES = 1025
};

typedef struct search {
    fl_shard_list *list;
    const char *const *suffixes;
    bool (*is_shard)(fl_bytes head);
    const char *only_pattern; /* if there are no others */
    fl_arena scratch;
} search;

static const char *unescape(fl_arena *arena, const char *text, size_t length) {
    char *plain = fl_arena_alloc(arena, length + 1, 1), *next = plain;
    for (size_t i = 0; plain && i < length; i++)
        *next++ = text[i += text[i] == '\\' && i + 1 < length];
    if (plain)
        *next = 0;
    return plain;
}

static fl_status add_shard(fl_shard_list *list, const char *uri, fl_revision revision,
                           fl_error *err) {
    if (list->count == FL_MAX_SHARDS && !list->is_of_files)
        return fl_fail(err, FL_ERR_LIMIT, "there are more shards than the limit of %d",
                       FL_MAX_SHARDS);
    if (!uri || !fl_reserve(&list->shards, &list->capacity, list->count + 1, sizeof(fl_shard)))
        return fl_fail_memory(err);
    fl_shard shard = {.revision = revision};
    if (fl_is_remote(uri)) {
        FL_TRY(fl_store_check(uri, err));
        list->has_remote = true;
        shard.uri = fl_arena_copy(&list->arena, uri, strlen(uri));
        shard.name = fl_shown_uri(uri, &list->arena);
    } else {
        char *path;
        FL_TRY(fl_absolute_path(uri, &path, err));
        shard.uri = shard.name = fl_arena_copy(&list->arena, path, strlen(path));
        fl_free(path);
    }
    if (!shard.uri || !shard.name)
        return fl_fail_memory(err);
    list->shards[list->count++] = shard;
    return FL_OK;
}

bool fl_has_shard_suffix(fl_slice name, const char *const *suffixes) {
    fl_take_suffix(&name,
                   (const char *const[]){".gz", ".zst", ".zstd", ".bz2", ".xz", ".lz4", NULL});
    /* A shard's number may follow, as in train.tfrecord-00000-of-00016. */
    while (name.size && strchr("0123456789-_.", name.data[name.size - 1])) {
        name.size--;
        fl_take_suffix(&name, (const char *const[]){"-of", "_of", NULL});
    }
    return fl_take_suffix(&name, suffixes);
}

/* Files that wildcards skip: junk, markers of finished jobs, and indexes. */
static bool is_ignored(fl_slice name) {
    return fl_is_junk_name(name) || fl_slice_matches(name, "_SUCCESS") ||
           fl_take_suffix(&name, (const char *const[]){".index", ".idx", NULL});
}

/* Compares the first component of each. */
static bool component_matches(const char *pattern, const char *path) {
    char wanted[FL_MAX_PATTERN_BYTES], name[NAME_BYTES];
    snprintf(wanted, sizeof wanted, "%.*s", (int)strcspn(pattern, "/"), pattern);
    snprintf(name, sizeof name, "%.*s", (int)strcspn(path, "/"), path);
    return strcmp(wanted, name) == 0 ||
           (!is_ignored(fl_slice_of(name)) && fnmatch(wanted, name, 0) == 0);
}

static const char *after_component(const char *path) {
    const char *slash = strchr(path, '/');
    return slash ? slash + strspn(slash, "/") : NULL;
}

/* Whether a file matches, or with `is_folder`, whether anything in a folder could. */
static bool path_matches(const char *pattern, const char *path, bool is_folder) {
    const char *pattern_rest = after_component(pattern), *path_rest = after_component(path);
    size_t stars = strspn(pattern, "*");
    /* In the last component, "**.tar" too goes down into folders, as in fsspec. */
    if (pattern_rest ? stars == 2 && pattern[2] == '/' : stars >= 2)
        return path_matches(pattern_rest ? pattern_rest : pattern + stars - 1, path, is_folder) ||
               (component_matches("*", path) &&
                (path_rest ? path_matches(pattern, path_rest, is_folder) : is_folder));
    if (!component_matches(pattern, path))
        return false;
    if (!path_rest)
        return is_folder == (pattern_rest != NULL);
    return pattern_rest && path_matches(pattern_rest, path_rest, is_folder);
}

typedef struct visited_folder {
    const struct visited_folder *parent;
    uint64_t device, inode;
} visited_folder;

/* A link may lead back to a folder that holds it. */
static bool closes_loop(const visited_folder *folder) {
    for (const visited_folder *above = folder->parent; above; above = above->parent)
        if (above->device == folder->device && above->inode == folder->inode)
            return true;
    return false;
}

/* `folder` ends with a slash, and the pattern applies from its byte `root_length` on. */
static fl_status walk(search *work, const char *folder, size_t root_length, const char *pattern,
                      const visited_folder *parent, fl_error *err) {
    fl_directory directory;
    fl_entry entry;
    FL_TRY(fl_check_interrupt(err));
    FL_TRY(fl_directory_open(&directory, folder, err));
    visited_folder here = {parent, directory.device, directory.inode};
    fl_status status = closes_loop(&here) ? FL_END : FL_OK;
    while (status == FL_OK && (status = fl_directory_next(&directory, &entry, err)) == FL_OK) {
        bool is_folder = entry.type == FL_ENTRY_FOLDER;
        const char *path = fl_arena_print(&work->scratch, "%s%s", folder, entry.name.data);
        if (!path)
            status = fl_fail_memory(err);
        else if (!path_matches(pattern, path + root_length, is_folder))
            continue;
        else if (!is_folder)
            status = add_shard(work->list, path, (fl_revision){0}, err);
        else if ((path = fl_arena_print(&work->scratch, "%s/", path)))
            status = walk(work, path, root_length, pattern, &here, err);
        else
            status = fl_fail_memory(err);
    }
    fl_directory_close(&directory);
    return status == FL_END ? FL_OK : status;
}

static fl_status list_objects(search *work, const char *folder, const char *pattern,
                              fl_error *err) {
    size_t fixed = strcspn(pattern, "*?[\\");
    const char *prefix = fl_arena_print(&work->scratch, "%s%.*s", folder, (int)fixed, pattern);
    if (!prefix)
        return fl_fail_memory(err);
    fl_objects objects;
    fl_status status =
        fl_error_in(folder, fl_remote_list_cached(prefix, false, NULL, NULL, &objects, err), err);
    for (size_t i = 0; status == FL_OK && i < objects.names.count; i++) {
        const char *uri =
            fl_arena_print(&work->scratch, "%s%s", prefix, fl_strings_get(&objects.names, i).data);
        if (!uri)
            status = fl_fail_memory(err);
        else if (uri[strlen(uri) - 1] != '/' && path_matches(pattern, uri + strlen(folder), false))
            status = add_shard(work->list, uri, objects.revisions[i], err);
    }
    fl_objects_free(&objects);
    return status;
}

static int compare_shards(const void *a, const void *b) {
    return strcmp(((const fl_shard *)a)->uri, ((const fl_shard *)b)->uri);
}

static fl_status find_matches(search *work, const char *folder, const char *pattern,
                              fl_error *err) {
    fl_shard_list *list = work->list;
    size_t first = list->count;
    const char *deep = strstr(pattern, "**/");
    if (deep && strstr(deep + 1, "**/"))
        return fl_fail(err, FL_ERR_LIMIT, "a pattern may have only one **");
    if (!folder)
        return fl_fail_memory(err);
    FL_TRY(fl_is_remote(folder) ? list_objects(work, folder, pattern, err)
                                : walk(work, folder, strlen(folder), pattern, NULL, err));
    if (list->count == first)
        return fl_fail_os(err, ENOENT, "no %s matches %s%s", list->is_of_files ? "file" : "shard",
                          folder, pattern);
    qsort(list->shards + first, list->count - first, sizeof(fl_shard), compare_shards);
    return FL_OK;
}

static fl_status add_folder(search *work, const char *folder, fl_error *err) {
    fl_shard_list *list = work->list;
    size_t first = list->count;
    folder = fl_arena_print(&work->scratch, "%s%s", folder,
                            folder[strlen(folder) - 1] == '/' ? "" : "/");
    FL_TRY(find_matches(work, folder, "**", err));
    if (list->is_of_files)
        return FL_OK;
    FL_TRY(fl_choose_data_files(list, first, work->suffixes, work->is_shard, folder, err));
    list->has_folder = true;
    return fl_check_complete(list->shards + first, list->count - first, NULL, NULL, err);
}

/* The set's other shards lie in the same folder, so the last component of the pattern decides. */
static bool name_matches(const void *pattern, const char *uri) {
    const char *slash = strrchr(pattern, '/');
    return component_matches(slash ? slash + 1 : pattern, strrchr(uri, '/') + 1);
}

/* A pattern that takes a part of a set, such as train-0000?-of-00128, needs only that part. */
static fl_status add_matches(search *work, const char *folder, const char *pattern, fl_error *err) {
    fl_shard_list *list = work->list;
    size_t first = list->count;
    FL_TRY(find_matches(work, folder, pattern, err));
    if (list->is_of_files)
        return FL_OK;
    return fl_check_complete(list->shards + first, list->count - first, name_matches, pattern, err);
}

static fl_status add_path(search *work, const char *path, fl_error *err) {
    fl_revision revision;
    fl_error cause;
    if (work->list->is_of_files) {
        /* A long list must not cost a system call for each image. */
        bool is_file = (!work->only_pattern && fl_is_media_name(fl_slice_of(path))) ||
                       !fl_path_exists(path, ".");
        if (is_file && work->only_pattern && !fl_path_exists(".", path))
            return fl_fail_os(err, ENOENT, "%s", path);
        return is_file ? add_shard(work->list, path, (fl_revision){0}, err)
                       : add_folder(work, path, err);
    }
    if (fl_store_stat(path, &revision, &cause) == FL_OK)
        return add_shard(work->list, path, revision, err);
    return cause.os_error == EISDIR ? add_folder(work, path, err)
                                    : add_shard(work->list, path, (fl_revision){0}, err);
}

/* Asking costs a request, so among many URIs only a slash makes a folder. */
static fl_status add_object(search *work, const char *uri, bool is_alone, fl_error *err) {
    fl_revision revision = {0};
    if (uri[strlen(uri) - 1] == '/' || !fl_uri_split(uri).path.size)
        return add_folder(work, uri, err);
    fl_error cause;
    fl_status status = is_alone ? fl_store_stat(uri, &revision, &cause) : FL_OK;
    if (status == FL_OK)
        return add_shard(work->list, uri, revision, err);
    if (status == FL_ERR_IO && !fl_has_shard_suffix(fl_slice_of(uri), work->suffixes))
        return add_folder(work, uri, err);
    if (err)
        *err = cause;
    return fl_error_in(uri, status, err);
}

static fl_status add_text(void *user, const char *text, fl_error *err) {
    search *work = user;
    fl_arena_reset(&work->scratch);
    const char *plain = unescape(&work->scratch, text, strlen(text));
    if (!plain)
        return fl_fail_memory(err);
    if (!plain[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "a pattern stands for an empty path");
    bool is_remote = fl_is_remote(plain);
    if (is_remote && !fl_remote_can_list(plain))
        return add_shard(work->list, plain, (fl_revision){0}, err);

    /* The folder ends before the first wildcard that is not part of a real folder's name. */
    const char *folder = "./", *rest = text;
    bool has_wildcard = false;
    for (const char *at = text; *at; at += at[0] == '\\' && at[1] ? 2 : 1) {
        has_wildcard |= strchr("*?[", *at) != NULL;
        if (*at != '/')
            continue;
        const char *longer = unescape(&work->scratch, text, (size_t)(at + 1 - text));
        if (!longer)
            return fl_fail_memory(err);
        if (has_wildcard && (is_remote || !fl_path_exists(".", longer)))
            break;
        folder = longer;
        rest = at + 1;
        has_wildcard = false;
    }
    if (has_wildcard && is_remote && !fl_uri_split(folder).path.size)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s: a bucket's name can have no wildcard", plain);
    /* Images have names such as "a[1].jpg". Shards do not, and are spared the request. */
    if (is_remote && work->list->is_of_files && has_wildcard && !strchr(plain, '*'))
        has_wildcard = fl_store_stat(plain, &(fl_revision){0}, NULL) != FL_OK;
    if (has_wildcard && (is_remote || !fl_path_exists(".", plain)))
        return add_matches(work, folder, rest, err);
    if (!is_remote)
        return add_path(work, plain, err);
    return add_object(work, plain, work->only_pattern && strcmp(text, work->only_pattern) == 0,
                      err);
}

static fl_status find(const char *const *patterns, size_t count, const char *const *suffixes,
                      bool (*is_shard)(fl_bytes head), fl_shard_list *out, fl_error *err) {
    search work = {out, suffixes, is_shard, patterns && count == 1 ? patterns[0] : NULL, {0}};
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && patterns && i < count; i++) {
        if (!patterns[i] || !patterns[i][0])
            status = fl_fail(err, FL_ERR_ARGUMENT, "pattern %zu is empty", i);
        else if (strpbrk(patterns[i], "{\\:") && fl_path_exists(".", patterns[i]))
            status = add_path(&work, patterns[i], err);
        else
            status = fl_expand_braces(patterns[i], add_text, &work, err);
    }
    fl_arena_free(&work.scratch);
    if (status == FL_OK && !out->count)
        return fl_fail(err, FL_ERR_ARGUMENT, "no %s were given",
                       out->is_of_files ? "files" : "shards");
    return status;
}

fl_status fl_find_shards(const char *const *patterns, size_t count, const char *const *suffixes,
                         bool (*is_shard)(fl_bytes head), fl_shard_list *out, fl_error *err) {
    *out = (fl_shard_list){0};
    return find(patterns, count, suffixes, is_shard, out, err);
}

fl_status fl_find_all_files(const char *const *patterns, size_t count, fl_shard_list *out,
                            fl_error *err) {
    *out = (fl_shard_list){.is_of_files = true};
    return find(patterns, count, NULL, NULL, out, err);
}

void fl_shard_list_free(fl_shard_list *list) {
    fl_free(list->shards);
    fl_arena_free(&list->arena);
    *list = (fl_shard_list){0};
}

fl_slice fl_shard_path(const fl_shard *shard) {
    bool has_query = fl_is_remote(shard->name) && strncmp(shard->name, "http", 4) == 0;
    return (fl_slice){shard->name, strcspn(shard->name, has_query ? "?#" : "")};
}

size_t fl_common_folder_length(const fl_shard_list *list) {
    fl_slice common = fl_shard_path(&list->shards[0]);
    for (size_t i = 1; i < list->count; i++) {
        fl_slice path = fl_shard_path(&list->shards[i]);
        size_t same = 0;
        while (same < FL_MIN(common.size, path.size) && common.data[same] == path.data[same])
            same++;
        common.size = same;
    }
    return fl_folder_of(common).size;
}
