/* A stored listing is one entry of the cache, which adds a checksum. Its key is the identity of the
 * prefix. All numbers are little-endian u64. Version 1 holds, end to end:
 *
 *     the version, the count of objects, and the time of the listing in seconds since 1970
 *     an fl_revision for each object
 *     the names, each with a zero after it */
#include "storage/net/listed.h"

#include "storage/cache/entry.h"
#include "storage/net/uri.h"

#include <string.h>
#include <time.h>

enum {
    VERSION = 1,
    DAY_SECONDS = 86400
};

typedef struct stored_header {
    uint64_t version, count, listed_at;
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

/* Objects that were added since would otherwise be missed in silence. */
static void note_age(const char *prefix, fl_bytes stored) {
    stored_header header;
    memcpy(&header, stored.data, sizeof header);
    uint64_t now = (uint64_t)time(NULL);
    if (now > header.listed_at + DAY_SECONDS)
        fl_notice("%s: using the listing from %.1f days ago; if objects have come or gone "
                  "since, pass refresh=True",
                  prefix, (double)(now - header.listed_at) / DAY_SECONDS);
}

fl_status fl_remote_list_cached(const char *prefix, bool refresh, fl_progress_fn progress,
                                void *user, fl_objects *out, fl_error *err) {
    *out = (fl_objects){0};
    fl_hash128 key = fl_remote_identity(prefix);
    fl_cache_entry entry;
    /* A URI with keys in it is refused, whatever the cache holds. */
    if (!refresh && !fl_uri_split(prefix).user.size && fl_cache_read(cache_kind, key, &entry)) {
        bool is_kept = fl_objects_parse(entry.content, out) && out->names.count;
        if (is_kept)
            note_age(prefix, entry.content);
        fl_cache_release(&entry);
        if (is_kept)
            return FL_OK;
        fl_objects_free(out);
    }
    FL_TRY(fl_remote_list(prefix, progress, user, out, err));
    /* An empty one is written too, to replace what was there. */
    stored_header header = {VERSION, out->names.count, (uint64_t)time(NULL)};
    const fl_bytes parts[] = {
        {(const uint8_t *)&header, sizeof header},
        {(const uint8_t *)out->revisions, out->names.count * sizeof *out->revisions},
        {(const uint8_t *)out->names.bytes, fl_strings_text_bytes(&out->names)},
    };
    fl_cache_write(cache_kind, key, parts, out->names.count ? FL_COUNT(parts) : 1);
    return FL_OK;
}
