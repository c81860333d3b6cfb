#include "sources/yolo/pairs.h"

#include "base/parallel.h"
#include "io/providers/uri.h"
#include "io/store.h"
#include "io/whole.h"
#include "sources/files/listing.h"
#include "sources/files/names.h"
#include "sources/shards/patterns.h"
#include "sources/slices.h"
#include "sources/yolo/labels.h"

#include <errno.h>

static const char *const TEXT_SUFFIX[] = {".txt", NULL};
static const char IMAGES[] = "/images/", LABELS[] = "/labels/";

fl_status fl_yolo_blame(const char *uri, fl_status status, fl_error *err) {
    if (status != FL_OK)
        fl_name_uri(err, uri);
    return status;
}

static fl_slice without_extension(const char *uri) {
    const char *dot = strrchr(uri, '.');
    return (fl_slice){uri, dot && !strchr(dot, '/') ? (size_t)(dot - uri) : strlen(uri)};
}

/* A copy with `suffix` after it, and "labels" for its last folder "images". NULL if memory ran out.
 */
static char *in_labels(fl_slice path, const char *suffix, fl_arena *arena) {
    char *copy = fl_arena_print(arena, "%.*s%s", (int)path.size, path.data, suffix), *last = NULL;
    for (char *at = copy; at && (at = strstr(at, IMAGES)); at++)
        last = at;
    if (last)
        memcpy(last, LABELS, sizeof LABELS - 1);
    return copy;
}

static const char *keep(fl_yolo_pairs *pairs, const char *uri) {
    return fl_arena_copy(&pairs->arena, uri, strlen(uri));
}

static fl_status add_pair(fl_yolo_pairs *pairs, fl_yolo_pair pair, fl_error *err) {
    if (!fl_reserve(&pairs->at, &pairs->capacity, pairs->count + 1, sizeof pair))
        return fl_fail_memory(err);
    pairs->at[pairs->count++] = pair;
    return FL_OK;
}

/* ---- A folder -------------------------------------------------------------------------------- */

typedef struct folder_search {
    fl_shard_list files, mirrored; /* under the folder, and under its twin "labels" */
    fl_string_set stems;           /* of the label files */
    const fl_shard **labels;       /* by those; NULL once an image has it */
    const fl_shard **all_labels;
    fl_arena scratch;
} folder_search;

/* `folder` ends with a slash. One that is empty or absent gives nothing. */
static fl_status list_files(const char *folder, fl_arena *scratch, fl_shard_list *out,
                            fl_error *err) {
    char *pattern = fl_arena_alloc(scratch, 2 * strlen(folder) + sizeof "**", 1), *end = pattern;
    if (!pattern)
        return fl_fail_memory(err);
    for (const char *at = folder; *at; *end++ = *at++)
        if (strchr("\\*?[]{}", *at) || (at[0] == ':' && at[1] == ':'))
            *end++ = '\\';
    memcpy(end, "**", sizeof "**");
    fl_error cause;
    fl_status status = fl_find_all_files((const char *const[]){pattern}, 1, out, &cause);
    if (status == FL_OK || (status == FL_ERR_IO && cause.os_error == ENOENT && !out->count))
        return FL_OK;
    if (err)
        *err = cause;
    return status;
}

static fl_status collect_labels(folder_search *self, const fl_shard_list *list, fl_error *err) {
    self->labels =
        (const fl_shard **)fl_arena_alloc(&self->scratch, list->count, 2 * sizeof(void *));
    if (!self->labels)
        return fl_fail_memory(err);
    self->all_labels = self->labels + list->count;
    for (const fl_shard *file = list->shards; file < list->shards + list->count; file++) {
        fl_slice stem = fl_slice_of(file->uri);
        if (!fl_take_suffix(&stem, TEXT_SUFFIX))
            continue;
        int64_t number = fl_string_set_add(&self->stems, stem);
        if (number < 0)
            return fl_fail_memory(err);
        self->labels[number] = self->all_labels[number] = file;
    }
    return FL_OK;
}

static fl_status pair_image(folder_search *self, const fl_shard *image, fl_yolo_pairs *pairs,
                            fl_error *err) {
    fl_slice beside = without_extension(image->uri);
    const char *apart = in_labels(beside, "", &self->scratch);
    fl_yolo_pair pair = {.image = {keep(pairs, image->uri), image->revision}};
    if (!apart || !pair.image.uri)
        return fl_fail_memory(err);
    int64_t number = fl_string_set_find(&self->stems, fl_slice_of(apart));
    if (number < 0 && (number = fl_string_set_find(&self->stems, beside)) < 0)
        return add_pair(pairs, pair, err);
    const fl_shard *labels = self->all_labels[number];
    self->labels[number] = NULL;
    pair.labels = (fl_yolo_file){keep(pairs, labels->uri), labels->revision};
    return pair.labels.uri ? add_pair(pairs, pair, err) : fl_fail_memory(err);
}

/* What labelling tools and people leave among the label files. */
static bool is_note(fl_slice stem) {
    static const char *const notes[] = {"classes", "labels", "names", "notes",   "train",
                                        "val",     "valid",  "test",  "license", NULL};
    size_t folder = fl_folder_of(stem).size;
    fl_slice name = {stem.data + folder, stem.size - folder};
    return fl_slice_matches_any(name, notes) ||
           fl_slice_matches((fl_slice){name.data, FL_MIN(name.size, strlen("readme"))}, "readme");
}

static fl_status refuse_orphans(const folder_search *self, fl_error *err) {
    const fl_shard *first = NULL;
    size_t count = 0;
    for (size_t i = self->stems.strings.count; i-- > 0;) {
        if (self->labels[i] && !is_note(fl_strings_get(&self->stems.strings, i))) {
            first = self->labels[i];
            count++;
        }
    }
    if (!first)
        return FL_OK;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "%s: no image has this label file's name; restore the image, or remove the "
                   "file. Such files: %zu",
                   first->name, count);
}

static fl_status search_folder(folder_search *self, const char *place, fl_yolo_pairs *pairs,
                               fl_error *err) {
    const char *folder = fl_arena_print(&self->scratch, "%s/", place);
    const char *twin = folder ? in_labels(fl_slice_of(folder), "", &self->scratch) : NULL;
    if (!twin)
        return fl_fail_memory(err);
    FL_TRY(list_files(folder, &self->scratch, &self->files, err));
    if (strcmp(twin, folder) != 0)
        FL_TRY(list_files(twin, &self->scratch, &self->mirrored, err));
    FL_TRY(collect_labels(self, &self->mirrored, err));
    if (!self->stems.strings.count)
        FL_TRY(collect_labels(self, &self->files, err));
    size_t before = pairs->count;
    for (size_t i = 0; i < self->files.count; i++)
        if (fl_is_image_name(fl_slice_of(self->files.shards[i].uri)))
            FL_TRY(pair_image(self, &self->files.shards[i], pairs, err));
    if (pairs->count == before)
        return fl_yolo_blame(place, fl_fail(err, FL_ERR_ARGUMENT, "it is no folder of images"),
                             err);
    return refuse_orphans(self, err);
}

static fl_status add_folder(const char *place, fl_yolo_pairs *pairs, fl_error *err) {
    folder_search search = {0};
    fl_status status = search_folder(&search, place, pairs, err);
    fl_shard_list_free(&search.files);
    fl_shard_list_free(&search.mirrored);
    fl_string_set_free(&search.stems);
    fl_arena_free(&search.scratch);
    return status;
}

/* ---- A list ---------------------------------------------------------------------------------- */

typedef struct list_reader {
    fl_yolo_pairs *pairs;
    fl_slice folder; /* of the list, with its slash */
} list_reader;

static fl_status add_listed(void *user, fl_slice line, fl_error *err) {
    const list_reader *self = user;
    fl_arena *arena = &self->pairs->arena;
    if (!fl_is_image_name(line) || memchr(line.data, 0, line.size) ||
        line.size > FL_MAX_PATTERN_BYTES)
        return fl_fail(err, FL_ERR_CORRUPT, "'%.*s' is not the path of an image", FL_SHOWN(line));
    char *path = fl_arena_copy(arena, line.data, line.size);
    for (char *at = path; at && (at = strchr(at, '\\'));)
        *at = '/';
    if (path && path[0] != '/' && !fl_is_remote(path))
        path = fl_arena_print(arena, "%.*s%s", (int)self->folder.size, self->folder.data,
                              path + (path[0] == '.' && path[1] == '/' ? 2 : 0));
    const char *labels = path ? in_labels(without_extension(path), ".txt", arena) : NULL;
    if (!labels)
        return fl_fail_memory(err);
    return add_pair(self->pairs, (fl_yolo_pair){{.uri = path}, {.uri = labels}, true}, err);
}

static fl_status add_list(const char *place, fl_yolo_pairs *pairs, fl_error *err) {
    char *text;
    size_t size_bytes, before = pairs->count;
    FL_TRY(fl_read_file(place, NULL, NULL, &text, &size_bytes, err));
    list_reader reader = {pairs, fl_folder_of(fl_slice_of(place))};
    fl_status status =
        fl_visit_lines((fl_bytes){(const uint8_t *)text, size_bytes}, add_listed, &reader, err);
    fl_free(text);
    if (status == FL_OK && pairs->count == before)
        status = fl_fail(err, FL_ERR_CORRUPT, "it lists no images");
    return fl_yolo_blame(place, status, err);
}

/* ---- All of them ----------------------------------------------------------------------------- */

static fl_status find_revisions(void *user, size_t index, fl_error *err) {
    fl_yolo_pair *pair = &((fl_yolo_pairs *)user)->at[index];
    if (!pair->image.revision.tag)
        FL_TRY(fl_yolo_blame(pair->image.uri,
                             fl_store_stat(pair->image.uri, &pair->image.revision, err), err));
    if (!pair->labels.uri || pair->labels.revision.tag)
        return FL_OK;
    fl_status status = fl_store_stat(pair->labels.uri, &pair->labels.revision, err);
    if (status != FL_ERR_IO || err->os_error != ENOENT || !pair->is_listed)
        return fl_yolo_blame(pair->labels.uri, status, err);
    pair->labels = (fl_yolo_file){0};
    return FL_OK;
}

static fl_status add_place(const char *place, fl_yolo_pairs *pairs, fl_error *err) {
    char *absolute = NULL;
    FL_TRY(fl_absolute_path(place, &absolute, err));
    fl_slice name = fl_slice_of(absolute);
    fl_status status = fl_take_suffix(&name, TEXT_SUFFIX) ? add_list(absolute, pairs, err)
                                                          : add_folder(absolute, pairs, err);
    fl_free(absolute);
    return status;
}

/* Of the pairs from `first` to `end`, which are those of one folder or list. */
static fl_status refuse_unlabelled(fl_yolo_pairs *pairs, size_t first, size_t end, fl_error *err) {
    for (size_t i = first; i < end; i++)
        if (pairs->at[i].labels.uri)
            return FL_OK;
    const char *wanted =
        in_labels(without_extension(pairs->at[first].image.uri), ".txt", &pairs->arena);
    wanted = wanted ? fl_shown_uri(wanted, &pairs->arena) : NULL;
    if (!wanted)
        return fl_fail_memory(err);
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "none of the %zu images of a folder or list has a label file, such as %s. If "
                   "they are all background, make that an empty file. For images with no labels, "
                   "use files()",
                   end - first, wanted);
}

/* A subfolder with no labels may well be one scene with no objects, so it is only counted. */
static fl_status notice_unlabelled_folders(fl_yolo_pairs *pairs, fl_error *err) {
    const fl_yolo_pair *end = pairs->at + pairs->count, *first = NULL;
    fl_string_set labelled = {0};
    bool has_memory = true;
    for (const fl_yolo_pair *pair = pairs->at; has_memory && pair < end; pair++)
        if (pair->labels.uri)
            has_memory =
                fl_string_set_add(&labelled, fl_folder_of(fl_slice_of(pair->image.uri))) >= 0;
    size_t count = 0;
    for (const fl_yolo_pair *pair = pairs->at; has_memory && pair < end; pair++)
        if (fl_string_set_find(&labelled, fl_folder_of(fl_slice_of(pair->image.uri))) < 0 &&
            !count++)
            first = pair;
    fl_string_set_free(&labelled);
    const char *shown = first ? fl_shown_uri(first->image.uri, &pairs->arena) : NULL;
    if (shown)
        fl_notice("yolo: %zu images, such as %s, are in folders for which there is no label file, "
                  "and count as background",
                  count, shown);
    return has_memory ? FL_OK : fl_fail_memory(err);
}

fl_status fl_yolo_find_pairs(const char *const *places, size_t count, fl_yolo_pairs *out,
                             fl_error *err) {
    *out = (fl_yolo_pairs){0};
    if (!count)
        return fl_fail(err, FL_ERR_ARGUMENT, "yolo needs a folder of images, or a list of them");
    size_t *ends = fl_arena_alloc(&out->arena, count, sizeof *ends);
    if (!ends)
        return fl_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        FL_TRY(add_place(places[i], out, err));
        ends[i] = out->count;
    }
    FL_TRY(fl_parallel_for(&(fl_loop){out->count, FL_LISTING_THREADS, find_revisions, .user = out},
                           err));
    for (size_t i = 0; i < count; i++)
        FL_TRY(refuse_unlabelled(out, i ? ends[i - 1] : 0, ends[i], err));
    return notice_unlabelled_folders(out, err);
}

void fl_yolo_pairs_free(fl_yolo_pairs *pairs) {
    fl_free(pairs->at);
    fl_arena_free(&pairs->arena);
}
