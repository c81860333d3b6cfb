#include "io/object.h"

#include "base/error.h"
#include "io/providers/remote.h"
#include "io/providers/uri.h"
#include "io/store.h"

#include <string.h>

#define FIRST_READ_BYTES (FL_BLOCK_BYTES / 4)
/* The most that a read takes at once, which is also what it downloads in parallel. */
#define MAX_READ_BYTES (16 * FL_BLOCK_BYTES)

struct fl_object {
    fl_revision revision;
    /* Where the last read ended, and where the run of reads that led there began. */
    _Atomic uint64_t run_begin, run_end;
    char uri[];
};

fl_status fl_object_identify(const char *uri, fl_edition *out, fl_error *err) {
    FL_TRY(fl_store_check(uri, err));
    FL_TRY(fl_remote_await_account(uri, err));
    if (fl_uri_split(uri).provider->repository) {
        FL_TRY(fl_store_stat(uri, &out->revision, err));
        out->id = fl_remote_identity_of(uri, out->revision);
        return FL_OK;
    }
    fl_remote_cache *cache = fl_remote_cache_peek();
    if (cache)
        fl_remote_cache_refresh(cache);
    fl_range_read range = {.extent = {.uri = uri, .size_bytes = FIRST_READ_BYTES},
                           .is_revision_check = true};
    FL_TRY(fl_range_read_run(&range, err));
    *out = range.edition;
    return FL_OK;
}

fl_status fl_object_blame(const char *uri, fl_status status, fl_error *err) {
    if (status != FL_OK)
        fl_name_uri(err, uri);
    return status;
}

fl_status fl_object_open(const char *uri, fl_object **out, fl_error *err) {
    *out = NULL;
    if (!uri)
        return fl_fail(err, FL_ERR_ARGUMENT, "the URI is NULL");
    fl_edition edition;
    fl_status status = fl_is_remote(uri) ? fl_object_identify(uri, &edition, err)
                                         : fl_store_stat(uri, &edition.revision, err);
    FL_TRY(fl_object_blame(uri, status, err));
    fl_object *object = *out = fl_alloc_zeroed(1, sizeof *object + strlen(uri) + 1);
    if (!object)
        return fl_fail_memory(err);
    object->revision = edition.revision;
    memcpy(object->uri, uri, strlen(uri) + 1);
    return FL_OK;
}

uint64_t fl_object_size(const fl_object *object) {
    return object->revision.size_bytes;
}

fl_status fl_object_read(fl_object *object, uint64_t offset, void *into, size_t size_bytes,
                         size_t *read_bytes, fl_error *err) {
    *read_bytes = 0;
    uint64_t object_bytes = object->revision.size_bytes;
    size_bytes = FL_MIN(size_bytes, object_bytes - FL_MIN(object_bytes, offset));
    if (atomic_exchange(&object->run_end, offset + size_bytes) != offset)
        object->run_begin = offset;
    /* A header and then a body is no sign yet that the rest will be read. */
    bool is_sequential = offset - FL_MIN(object->run_begin, offset) >= FIRST_READ_BYTES;
    fl_arena arena = {0};
    fl_status status = FL_OK;
    while (*read_bytes < size_bytes && status == FL_OK) {
        fl_extent extent = {object->uri, offset + *read_bytes,
                            FL_MIN(size_bytes - *read_bytes, MAX_READ_BYTES), object->revision,
                            .is_sequential = is_sequential};
        fl_bytes bytes;
        status = fl_store_read(&extent, true, &arena, &bytes, NULL, err);
        if (status == FL_OK) {
            memcpy((uint8_t *)into + *read_bytes, bytes.data, bytes.size);
            *read_bytes += bytes.size;
        }
        fl_arena_reset(&arena);
    }
    fl_arena_free(&arena);
    return fl_object_blame(object->uri, status, err);
}

void fl_object_close(fl_object *object) {
    fl_free(object);
}
