#include "io/providers/repository.h"

#include "cache/keyed.h"

#include <errno.h>
#include <string.h>

/* A record is an fl_revision, under the identity of the URI. Zeros say that there is no file. */
static const fl_cache_kind revisions_kind = {"pinned-files", 1};

enum {
    MOST_REMEMBERED = 100000 /* of one listing. More are samples, which nobody asks for singly */
};

bool fl_repository_find_copy(const char *uri, fl_revision *revision,
                             char path[FL_LOCAL_PATH_BYTES]) {
    const fl_provider *provider = fl_provider_find((fl_slice){uri, strcspn(uri, ":/")});
    if (!provider || !provider->repository)
        return false;
    fl_uri parts = fl_uri_split(uri);
    fl_settings *settings = parts.provider ? fl_settings_get(&parts, false) : NULL;
    bool is_found = settings && provider->repository->find_copy(&parts, settings, revision, path);
    fl_settings_release(settings);
    return is_found;
}

static fl_status fail_absent(fl_error *err) {
    fl_error_set(err, FL_ERR_IO, 0, "the object does not exist");
    if (err)
        err->os_error = ENOENT;
    return FL_ERR_IO;
}

static bool recall(fl_keyed *store, const char *uri, fl_revision *out) {
    fl_arena arena = {0};
    fl_bytes record;
    bool is_found =
        fl_keyed_get(store, fl_remote_identity(uri), &arena, &record) && record.size == sizeof *out;
    *out = (fl_revision){0};
    if (is_found)
        memcpy(out, record.data, sizeof *out);
    fl_arena_free(&arena);
    return is_found;
}

static bool remember(fl_keyed *store, const char *uri, fl_revision revision) {
    return fl_keyed_put(store, fl_remote_identity(uri),
                        (fl_bytes){(const uint8_t *)&revision, sizeof revision});
}

bool fl_repository_is_offline(const fl_uri *uri) {
    fl_settings *settings = fl_settings_get(uri, false);
    bool is_so = settings && settings->why_offline;
    fl_settings_release(settings);
    return is_so;
}

static bool is_unlisted(const char *uri) {
    fl_objects objects = {0};
    bool is_so = fl_remote_list(uri, NULL, NULL, &objects, NULL) == FL_OK &&
                 (!objects.names.count || fl_strings_get(&objects.names, 0).size);
    fl_objects_free(&objects);
    return is_so;
}

/* Sources look for files that may be absent, so that must be known offline too. Online it is asked
 * each time, in case a mirror was behind. */
static fl_status find_revision(fl_keyed *store, const char *uri, const fl_uri *parts,
                               fl_revision *out, fl_error *err) {
    char path[FL_LOCAL_PATH_BYTES];
    bool is_known = recall(store, uri, out);
    if (out->tag || fl_repository_find_copy(uri, out, path))
        return FL_OK;
    if (fl_repository_is_offline(parts) && (is_known || is_unlisted(uri)))
        return fail_absent(err);
    fl_status status = fl_remote_stat(uri, out, err);
    if (status == FL_OK && out->tag)
        remember(store, uri, *out);
    else if (status == FL_ERR_IO && err && err->os_error == ENOENT)
        remember(store, uri, (fl_revision){0});
    return status;
}

fl_status fl_repository_stat(const char *uri, fl_revision *out, fl_error *err) {
    fl_uri parts = fl_uri_split(uri);
    if (!parts.provider || !parts.provider->repository)
        return fl_remote_stat(uri, out, err);
    FL_TRY(fl_remote_await_account(uri, err));
    fl_keyed *store = fl_uri_is_pinned(&parts) ? fl_keyed_open(revisions_kind) : NULL;
    fl_status status = find_revision(store, uri, &parts, out, err);
    fl_keyed_close(store);
    return status;
}

void fl_repository_remember(const char *prefix, const fl_objects *objects) {
    fl_uri parts = fl_uri_split(prefix);
    if (!fl_uri_is_pinned(&parts) || objects->names.count > MOST_REMEMBERED)
        return;
    fl_keyed *store = fl_keyed_open(revisions_kind);
    fl_arena arena = {0};
    for (size_t i = 0; store && i < objects->names.count; i++) {
        fl_arena_reset(&arena);
        const char *uri =
            fl_arena_print(&arena, "%s%s", prefix, fl_strings_get(&objects->names, i).data);
        if (!uri || (objects->revisions[i].tag && !remember(store, uri, objects->revisions[i])))
            break;
    }
    fl_arena_free(&arena);
    fl_keyed_close(store);
}
