/* A stored listing is one entry of the cache, which adds a checksum. Its key is the identity of the
 * prefix. All numbers are little-endian u64. Version 2 holds, end to end:
 *
 *     the version, the count of objects, and when the listing began, in nanoseconds since 1970
 *     an fl_revision for each object
 *     the names, each with a zero after it */
#include "io/providers/remote.h"

#include "cache/epoch_tracker.h"
#include "cache/index.h"
#include "io/providers/repository.h"
#include "io/providers/uri.h"

#include <string.h>

enum {
    VERSION = 2
};

typedef struct stored_header {
    uint64_t version, count, began_ns;
} stored_header;

bool fl_objects_parse(fl_bytes stored, fl_objects *out) {
    stored_header header;
    if (stored.size < sizeof header)
        return false;
    memcpy(&header, stored.data, sizeof header);
    if (header.version != VERSION ||
        header.count > (stored.size - sizeof header) / sizeof(fl_revision))
        return false;
    out->revisions = fl_clone(stored.data + sizeof header, header.count, sizeof(fl_revision));
    size_t at = sizeof header + header.count * sizeof(fl_revision);
    while (out->revisions && at < stored.size) {
        const char *start = (const char *)stored.data + at;
        fl_slice name = {start, strnlen(start, stored.size - at)};
        if (!fl_strings_add(&out->names, name))
            return false;
        at += name.size + 1;
    }
    fl_strings_shrink(&out->names);
    return out->revisions && at == stored.size && out->names.count == header.count;
}

typedef struct listing {
    const char *prefix;
    fl_progress_fn progress;
    void *user;
    fl_objects *out;
} listing;

/* One that ended during this call is fresh, whatever the clocks say. An empty one is not taken,
 * since the data may have been on its way, unless nothing can be asked. */
static fl_status read_listing(void *user, const fl_cache_entry *entry, fl_error *err) {
    (void)err;
    listing *self = user;
    stored_header header = {0};
    memcpy(&header, entry->content.data, FL_MIN(sizeof header, entry->content.size));
    uint64_t age_ns = (uint64_t)fl_wall_ns() - header.began_ns; /* huge, if in the future */
    fl_uri uri = fl_uri_split(self->prefix);
    if ((entry->is_new || age_ns < (uint64_t)fl_remote_listing_ns(self->prefix)) &&
        fl_objects_parse(entry->content, self->out) &&
        (self->out->names.count || fl_repository_is_offline(&uri)))
        return FL_OK;
    fl_objects_free(self->out);
    return FL_END;
}

static fl_status build_listing(void *user, const fl_index_request *request, fl_error *err) {
    listing *self = user;
    fl_objects *out = self->out;
    stored_header header = {VERSION, 0, (uint64_t)fl_wall_ns()};
    FL_TRY(fl_remote_list(self->prefix, self->progress, self->user, out, err));
    fl_repository_remember(self->prefix, out);
    /* An empty one is written too, to replace what was there. */
    header.count = out->names.count;
    const fl_bytes parts[] = {
        {(const uint8_t *)&header, sizeof header},
        {(const uint8_t *)out->revisions, out->names.count * sizeof *out->revisions},
        {(const uint8_t *)out->names.bytes, fl_strings_text_bytes(&out->names)},
    };
    fl_index_store(request, parts, out->names.count ? FL_COUNT(parts) : 1);
    return FL_OK;
}

fl_status fl_remote_list_cached(const char *prefix, bool refresh, fl_progress_fn progress,
                                void *user, fl_objects *out, fl_error *err) {
    *out = (fl_objects){0};
    FL_TRY(fl_remote_await_account(prefix, err));
    fl_index_request request = {.kind = {"object-listings", VERSION},
                                .key = fl_remote_identity(prefix),
                                .read = read_listing,
                                .build = build_listing,
                                .user = &(listing){prefix, progress, user, out}};
    if (refresh)
        return build_listing(request.user, &request, err);
    fl_cache_entry entry;
    fl_status status = fl_cached_index(&request, &entry, err);
    fl_cache_release(&entry);
    return status;
}
