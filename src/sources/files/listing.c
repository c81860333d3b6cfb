/* A stored listing is one entry of the cache, which adds a checksum. Its key is the root's absolute
 * path. All numbers are little-endian u64. It holds, end to end:
 *
 *     stored_header
 *     fl_listed_folder     for each folder
 *     offsets of paths     one a folder, and the end
 *     offsets of names     one an image, and the end
 *     paths, then names    each with a zero after it
 *
 * A listing with no image is never stored. */
#include "sources/files/listing.h"

#include "base/parallel.h"
#include "cache/index.h"
#include "io/providers/remote.h"
#include "io/providers/uri.h"

#include <errno.h>
#include <string.h>

typedef struct stored_header {
    uint64_t version;
    uint64_t folder_count;
    uint64_t file_count;
    fl_listing_summary summary;
} stored_header;

static void store(const fl_listing *listing, const fl_index_request *request) {
    const fl_strings *paths = &listing->paths, *names = &listing->names;
    stored_header header = {FL_LISTING_VERSION, paths->count, names->count, listing->summary};
    const fl_bytes parts[] = {
        {(const uint8_t *)&header, sizeof header},
        {(const uint8_t *)listing->folders, paths->count * sizeof *listing->folders},
        {(const uint8_t *)paths->offsets, (paths->count + 1) * sizeof(uint64_t)},
        {(const uint8_t *)names->offsets, (names->count + 1) * sizeof(uint64_t)},
        {(const uint8_t *)paths->bytes, fl_strings_text_bytes(paths)},
        {(const uint8_t *)names->bytes, fl_strings_text_bytes(names)},
    };
    fl_index_store(request, parts, FL_COUNT(parts));
}

/* The next `count` items, or NULL if fewer are left. */
static void *take(fl_bytes *left, uint64_t count, size_t item_bytes) {
    if (count > left->size / item_bytes)
        return NULL;
    const uint8_t *items = left->data;
    *left = (fl_bytes){items + count * item_bytes, left->size - count * item_bytes};
    return (void *)items;
}

static bool take_offsets(fl_bytes *left, uint64_t count, fl_strings *strings) {
    if (!count || count == UINT64_MAX)
        return false;
    strings->count = count;
    strings->offsets = take(left, count + 1, sizeof(uint64_t));
    if (!strings->offsets)
        return false;
    bool rises = strings->offsets[0] == 0;
    for (size_t i = 0; i < count; i++)
        rises &= strings->offsets[i] < strings->offsets[i + 1];
    return rises;
}

static bool take_text(fl_bytes *left, fl_strings *strings) {
    size_t size_bytes = fl_strings_text_bytes(strings);
    strings->bytes = take(left, size_bytes, 1);
    return strings->bytes && strings->bytes[size_bytes - 1] == '\0';
}

static bool folders_are_valid(const fl_listing *listing) {
    uint64_t end_file = 0;
    bool has_class = false;
    for (size_t i = 0; i < listing->paths.count; i++) {
        const fl_listed_folder *folder = &listing->folders[i];
        has_class |= folder->role == FL_FOLDER_CLASS;
        if (folder->role > FL_FOLDER_NESTED || folder->end_file < end_file ||
            (!has_class && folder->end_file))
            return false;
        end_file = folder->end_file;
    }
    return end_file == listing->names.count;
}

bool fl_listing_parse(fl_bytes stored, fl_listing *out) {
    const stored_header *header = take(&stored, 1, sizeof *header);
    if (!header || header->version != FL_LISTING_VERSION ||
        !memchr(header->summary.note, 0, sizeof header->summary.note))
        return false;
    out->is_view = true;
    out->summary = header->summary;
    out->folders = take(&stored, header->folder_count, sizeof *out->folders);
    return out->folders && take_offsets(&stored, header->folder_count, &out->paths) &&
           take_offsets(&stored, header->file_count, &out->names) &&
           take_text(&stored, &out->paths) && take_text(&stored, &out->names) && !stored.size &&
           folders_are_valid(out);
}

/* ---- Checking for changes -------------------------------------------------------------------- */

typedef struct change_check {
    const char *root;
    const fl_listing *listing;
    fl_progress *progress;
    size_t first;
} change_check;

static fl_status check_folder(void *user, size_t index, fl_error *err) {
    const change_check *check = user;
    size_t i = check->first + index;
    return fl_folder_is_unchanged(check->root, fl_strings_get(&check->listing->paths, i).data,
                                  check->listing->folders[i].revision)
               ? FL_OK
               : fl_fail(err, FL_ERR_CHANGED, "a folder has changed");
}

static fl_status report_check(void *user, fl_error *err) {
    return fl_progress_report(((change_check *)user)->progress, 0, err);
}

/* FL_ERR_CHANGED if any has. A local disk answers for a thousand folders before threads would have
 * paid for themselves, so they start only once the check has proved slow. */
static fl_status check_folders(const char *root, const fl_listing *listing, fl_progress *progress,
                               fl_error *err) {
    change_check check = {root, listing, progress, 0};
    int64_t slow_ns = fl_now_ns() + 10 * FL_NS_PER_MS;
    for (; check.first < listing->paths.count && fl_now_ns() < slow_ns; check.first++)
        FL_TRY(check_folder(&check, 0, err));
    size_t left = listing->paths.count - check.first;
    return fl_parallel_for(&(fl_loop){left, FL_LISTING_THREADS, check_folder, report_check, &check},
                           err);
}

/* ---- The listing ----------------------------------------------------------------------------- */

typedef struct opening {
    const fl_file_kind *kind;
    const char *root;
    fl_progress *progress;
    fl_listing *out;
} opening;

static fl_status read_listing(void *user, const fl_cache_entry *entry, fl_error *err) {
    opening *self = user;
    fl_listing found = {.entry = *entry};
    if (!fl_listing_parse(entry->content, &found))
        return FL_END;
    fl_status status = check_folders(self->root, &found, self->progress, err);
    if (status == FL_OK)
        *self->out = found;
    return status == FL_ERR_CHANGED ? FL_END : status;
}

static fl_status build_listing(void *user, const fl_index_request *request, fl_error *err) {
    opening *self = user;
    FL_TRY(fl_listing_walk(self->kind, self->root, self->progress, self->out, err));
    if (self->out->is_settled && self->out->names.count)
        store(self->out, request);
    return FL_OK;
}

/* It is copied, not mapped, so nothing that happens to its file later can reach the rows. */
fl_status fl_listing_open(const fl_file_kind *kind, const char *root, fl_progress *progress,
                          fl_listing *out, fl_error *err) {
    *out = (fl_listing){0};
    struct stat info;
    bool can_check = stat(root, &info) == 0 && fl_stamp_follows_entries(root, &info);
    uint64_t seed = fl_hash_text(0, kind->name);
    fl_index_request request = {.kind = {"listings", FL_LISTING_VERSION},
                                .key = can_check ? fl_hash_bytes128(seed, root, strlen(root))
                                                 : FL_NO_INDEX_KEY,
                                .read = read_listing,
                                .build = build_listing,
                                .user = &(opening){kind, root, progress, out}};
    return fl_cached_index(&request, &out->entry, err);
}

fl_status fl_listing_open_remote(const fl_file_kind *kind, const char *root, bool refresh,
                                 fl_progress *progress, fl_listing *out, fl_error *err) {
    *out = (fl_listing){0};
    fl_arena arena = {0};
    fl_objects objects = {0};
    const char *prefix = fl_arena_print(&arena, "%s/", root);
    fl_status status = prefix ? fl_remote_list_cached(prefix, refresh, progress->report,
                                                      progress->user, &objects, err)
                              : fl_fail_memory(err);
    if (status == FL_OK && !objects.names.count)
        status = fl_fail(err, FL_ERR_IO, "there are no objects under this prefix");
    if (status == FL_ERR_IO && err)
        err->os_error = ENOENT;
    if (status != FL_OK)
        fl_name_uri(err, root);
    else if (!fl_listing_from_objects(kind, &objects, out))
        status = fl_fail_memory(err);
    fl_objects_free(&objects);
    fl_arena_free(&arena);
    return status;
}

void fl_listing_free(fl_listing *listing) {
    fl_free(listing->revisions);
    if (!listing->is_view) {
        fl_free(listing->folders);
        fl_strings_free(&listing->paths);
        fl_strings_free(&listing->names);
    }
    fl_cache_release(&listing->entry);
    *listing = (fl_listing){0};
}

size_t fl_listing_folder_of(const fl_listing *listing, size_t file) {
    size_t first = 0;
    for (size_t count = listing->paths.count; count > 1; count -= count / 2)
        first += listing->folders[first + count / 2 - 1].end_file <= file ? count / 2 : 0;
    return first;
}

size_t fl_listing_memory_bytes(const fl_listing *listing) {
    if (listing->is_view)
        return listing->entry.content.size;
    return listing->paths.count * sizeof *listing->folders +
           (listing->revisions ? listing->names.count * sizeof *listing->revisions : 0) +
           fl_strings_memory_bytes(&listing->paths) + fl_strings_memory_bytes(&listing->names);
}
