/* huggingface_hub's cache has a folder KIND--OWNER--NAME for each repository, with:
 *
 *     refs/REVISION          the commit that it was last seen at
 *     snapshots/COMMIT/PATH  each file that was downloaded, mostly as a link to blobs/ETAG
 *     trees/COMMIT.json      all the commit's files, after a download of a whole snapshot */
#include "base/hash.h"
#include "io/providers/hub.h"
#include "local/file.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool make_path(const fl_settings *settings, const fl_hub_name *name, const char *folder,
                      const char *entry, const char *rest, char path[FL_LOCAL_PATH_BYTES]) {
    return snprintf(path, FL_LOCAL_PATH_BYTES, "%s/%s--%.*s--%.*s/%s/%s%s",
                    (const char *)settings->own, name->kind, FL_SHOWN(name->owner),
                    FL_SHOWN(name->name), folder, entry, rest) < FL_LOCAL_PATH_BYTES;
}

static fl_status read_whole(const char *path, fl_arena *arena, fl_bytes *out) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return FL_END;
    fl_extent whole = {.uri = path, .size_bytes = FL_WHOLE_OBJECT};
    return fl_file_store.read(&whole, true, arena, out, NULL, NULL);
}

bool fl_hub_read_ref(const fl_settings *settings, const fl_hub_name *name, const char *revision,
                     char commit[FL_COMMIT_BYTES]) {
    char path[FL_LOCAL_PATH_BYTES];
    fl_arena arena = {0};
    fl_bytes text = {0};
    bool is_found = make_path(settings, name, "refs", revision, "", path) &&
                    read_whole(path, &arena, &text) == FL_OK;
    fl_slice start = {(const char *)text.data, FL_MIN(text.size, FL_COMMIT_BYTES - 1)};
    is_found = is_found && fl_hub_is_commit(start);
    if (is_found)
        snprintf(commit, FL_COMMIT_BYTES, "%.*s", FL_SHOWN(start));
    fl_arena_free(&arena);
    return is_found;
}

/* Where there are no links, only the commit says which revision a file is. */
static bool find_in_snapshot(const fl_settings *settings, const fl_hub_name *name,
                             const char *commit, fl_revision *out, char path[FL_LOCAL_PATH_BYTES]) {
    struct stat info;
    if (!make_path(settings, name, "snapshots", commit, name->path, path) ||
        stat(path, &info) != 0 || !S_ISREG(info.st_mode) || access(path, R_OK) != 0)
        return false;
    char link[FL_LOCAL_PATH_BYTES];
    ssize_t length = readlink(path, link, sizeof link - 1);
    link[FL_MAX(length, 0)] = '\0';
    const char *blob = strstr(link, "/blobs/");
    *out = (fl_revision){(uint64_t)info.st_size,
                         blob ? fl_etag_hash(fl_slice_of(blob + strlen("/blobs/")))
                              : fl_hash_text(fl_hash_text(0, commit), name->path) | 1};
    return true;
}

/* The commit that the URI is sure to mean, without asking the Hub. */
static bool find_commit(const fl_uri *uri, const fl_settings *settings, const fl_hub_name *name,
                        char commit[FL_COMMIT_BYTES]) {
    if (!fl_hub_is_pinned(uri))
        return settings->why_offline && fl_hub_read_ref(settings, name, name->revision, commit);
    memcpy(commit, name->revision, FL_COMMIT_BYTES);
    return true;
}

/* Most pushes leave most files alone, so the snapshot of an older commit may have the revision. */
bool fl_hub_find_copy(const fl_uri *uri, const fl_settings *settings, fl_revision *revision,
                      char path[FL_LOCAL_PATH_BYTES]) {
    fl_hub_name name;
    char commit[FL_COMMIT_BYTES];
    fl_revision found;
    if (fl_hub_parse(uri, &name, NULL) != FL_OK ||
        !make_path(settings, &name, "snapshots", "", "", path) || access(path, X_OK) != 0)
        return false;
    if (find_commit(uri, settings, &name, commit) &&
        find_in_snapshot(settings, &name, commit, &found, path)) {
        if (!revision->tag && !revision->size_bytes)
            *revision = found;
        return found.size_bytes == revision->size_bytes;
    }
    return revision->tag &&
           fl_hub_read_ref(settings, &name, fl_hub_is_pinned(uri) ? "main" : name.revision,
                           commit) &&
           find_in_snapshot(settings, &name, commit, &found, path) &&
           fl_revision_equals(found, *revision);
}

/* A snapshot's folder is no list: it may hold only some of the files. */
fl_status fl_hub_list_copy(const fl_uri *uri, const fl_settings *settings, fl_page *out,
                           fl_error *err) {
    fl_hub_name name;
    char commit[FL_COMMIT_BYTES], path[FL_LOCAL_PATH_BYTES];
    FL_TRY(fl_hub_parse(uri, &name, err));
    if (!find_commit(uri, settings, &name, commit) ||
        !make_path(settings, &name, "trees", commit, ".json", path))
        return FL_END;
    fl_arena arena = {0};
    fl_bytes text;
    fl_status status = read_whole(path, &arena, &text);
    if (status == FL_OK)
        status = fl_hub_parse_tree(text, out, NULL);
    fl_arena_free(&arena);
    return status == FL_ERR_MEMORY ? fl_fail_memory(err) : status == FL_OK ? FL_OK : FL_END;
}
