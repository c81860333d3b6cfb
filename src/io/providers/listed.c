/* A stored listing is one entry of the cache, which adds a checksum. Its key is the identity of the
 * prefix. All numbers are little-endian u64. Version 2 holds, end to end:
 *
 *     the version, the count of objects, and when the listing began, in nanoseconds since 1970
 *     an fl_revision for each object
 *     the names, each with a zero after it */
#include "io/providers/remote.h"

#include "cache/epoch_tracker.h"
#include "cache/turn.h"
#include "io/providers/uri.h"

#include <string.h>

enum {
    VERSION = 2
};

typedef struct stored_header {
    uint64_t version, count, began_ns;
} stored_header;

static const fl_cache_kind cache_kind = {"object-listings", VERSION};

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

/* When the stored listing began, or 0 if there is none. */
static uint64_t read_stored(fl_hash128 key, fl_cache_entry *entry) {
    stored_header header = {0};
    if (fl_cache_read(cache_kind, key, entry) && entry->content.size >= sizeof header)
        memcpy(&header, entry->content.data, sizeof header);
    return header.began_ns;
}

/* An empty listing is not taken, since the data may have been on its way. */
static bool take(const fl_cache_entry *entry, fl_objects *out) {
    if (fl_objects_parse(entry->content, out) && out->names.count)
        return true;
    fl_objects_free(out);
    return false;
}

static fl_status list_and_store(const char *prefix, fl_hash128 key, fl_progress_fn progress,
                                void *user, fl_objects *out, fl_error *err) {
    stored_header header = {VERSION, 0, (uint64_t)fl_wall_ns()};
    FL_TRY(fl_remote_list(prefix, progress, user, out, err));
    /* An empty one is written too, to replace what was there. */
    header.count = out->names.count;
    const fl_bytes parts[] = {
        {(const uint8_t *)&header, sizeof header},
        {(const uint8_t *)out->revisions, out->names.count * sizeof *out->revisions},
        {(const uint8_t *)out->names.bytes, fl_strings_text_bytes(&out->names)},
    };
    fl_cache_write(cache_kind, key, parts, out->names.count ? FL_COUNT(parts) : 1);
    return FL_OK;
}

fl_status fl_remote_list_cached(const char *prefix, bool refresh, fl_progress_fn progress,
                                void *user, fl_objects *out, fl_error *err) {
    *out = (fl_objects){0};
    FL_TRY(fl_remote_await_account(prefix, err));
    fl_hash128 key = fl_remote_identity(prefix);
    if (refresh)
        return list_and_store(prefix, key, progress, user, out, err);

    fl_cache_entry entry;
    uint64_t before_ns = read_stored(key, &entry);
    uint64_t age_ns = (uint64_t)fl_wall_ns() - before_ns; /* huge, if that lies in the future */
    bool is_taken = age_ns < (uint64_t)fl_remote_listing_ns(prefix) && take(&entry, out);
    fl_cache_release(&entry);
    if (is_taken)
        return FL_OK;

    /* A listing that has replaced the one above ended during this call, whatever the clocks say. */
    fl_turn turn;
    FL_TRY(fl_turn_await(cache_kind, key, &turn, err));
    bool is_new = read_stored(key, &entry) != before_ns;
    if (is_new)
        fl_turn_end(&turn); /* so that the others need not wait while this one copies it */
    is_taken = is_new && take(&entry, out);
    fl_cache_release(&entry);
    fl_status status = is_taken ? FL_OK : list_and_store(prefix, key, progress, user, out, err);
    fl_turn_end(&turn);
    return status;
}
