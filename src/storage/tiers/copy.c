#include "storage/cache_folder.h"
#include "storage/net/remote.h"
#include "storage/store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static fl_status copy_object(const char *uri, fl_arena *arena, char *path, fl_error *err) {
    fl_bytes bytes;
    FL_TRY(fl_store_read(&(fl_extent){.uri = uri, .size_bytes = FL_WHOLE_OBJECT}, true, arena,
                         &bytes, NULL, err));
    fl_cache_folder folder;
    fl_cache_draft draft;
    if (!fl_cache_locate((fl_cache_kind){"copies", 1}, &folder) ||
        !fl_cache_begin(&folder, bytes.size, &draft))
        return fl_fail_os(err, errno, "cannot write a local copy");
    char name[64];
    snprintf(name, sizeof name, "%016" PRIx64 FL_CACHE_ENTRY, fl_remote_identity(uri).low);
    fl_cache_path(&folder, name, path);
    if (!fl_cache_write_at(draft.fd, bytes.data, bytes.size, 0))
        fl_cache_abandon(&draft);
    else if (fl_cache_publish(&draft, path, true))
        return FL_OK;
    return fl_fail_os(err, errno, "cannot write a local copy");
}

fl_status fl_local_path(const char *uri, char path[FL_LOCAL_PATH_BYTES], fl_error *err) {
    if (!fl_is_remote(uri))
        return snprintf(path, FL_LOCAL_PATH_BYTES, "%s", uri) < FL_LOCAL_PATH_BYTES
                   ? FL_OK
                   : fl_fail_os(err, ENAMETOOLONG, "%.200s", uri);
    fl_arena arena = {0};
    fl_status status = copy_object(uri, &arena, path, err);
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", fl_shown_uri(uri, &arena));
    fl_arena_free(&arena);
    return status;
}
