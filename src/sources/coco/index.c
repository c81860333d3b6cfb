#include "sources/coco/index.h"

#include "data/pixels.h"
#include "io/providers/remote.h"
#include "io/store.h"
#include "sources/coco/reader.h"

#include <string.h>

#define PIECE_BYTES ((uint64_t)4 << 20)
/* A smaller file is read as fast as its index. */
#define LEAST_CACHED_BYTES ((uint64_t)1 << 20)

static const fl_cache_kind cache_kind = {"coco", FL_COCO_INDEX_VERSION};

size_t fl_coco_index_bytes(const fl_coco_header *header) {
    return sizeof *header + header->image_count * sizeof(fl_coco_image) +
           header->category_count * sizeof(fl_coco_category) +
           header->box_count * (4 * sizeof(float) + 3 * sizeof(int64_t)) + header->name_bytes +
           header->shape_bytes;
}

void fl_coco_index_place(const void *stored, fl_coco_index *out) {
    const fl_coco_header *header = out->header = stored;
    out->images = (const fl_coco_image *)(header + 1);
    out->categories = (const fl_coco_category *)(out->images + header->image_count);
    out->boxes = (const float *)(out->categories + header->category_count);
    out->category_ids = (const int64_t *)(out->boxes + 4 * header->box_count);
    out->crowds = out->category_ids + header->box_count;
    out->shape_ends = (const uint64_t *)(out->crowds + header->box_count);
    out->names = (const char *)(out->shape_ends + header->box_count);
    out->shapes = (const uint8_t *)(out->names + header->name_bytes);
    out->size_bytes = fl_coco_index_bytes(header);
}

static bool has_valid_rows(const fl_coco_index *index) {
    const fl_coco_header *header = index->header;
    bool is_valid = header->image_count && header->name_bytes &&
                    index->names[header->name_bytes - 1] == '\0' &&
                    index->images[header->image_count - 1].end_box == header->box_count;
    for (size_t i = 0; i < header->image_count; i++) {
        const fl_coco_image *image = &index->images[i];
        is_valid &= image->name < header->name_bytes &&
                    image->end_box >= fl_coco_first_box(index, i) && image->width > 0 &&
                    image->height > 0 && (int64_t)image->width * image->height <= FL_MAX_PIXELS;
    }
    for (size_t i = 0; i < header->category_count; i++)
        is_valid &= index->categories[i].name < header->name_bytes &&
                    (i == 0 || index->categories[i - 1].id < index->categories[i].id);
    uint64_t end = 0;
    for (size_t i = 0; i < header->box_count; end = index->shape_ends[i++])
        is_valid &= index->shape_ends[i] >= end;
    return is_valid && end == header->shape_bytes;
}

bool fl_coco_index_parse(fl_bytes stored, fl_coco_index *out) {
    const fl_coco_header *header = (const fl_coco_header *)stored.data;
    if (stored.size < sizeof *header || header->version != FL_COCO_INDEX_VERSION ||
        (header->image_count | header->category_count | header->box_count | header->name_bytes |
         header->shape_bytes) >>
            48 ||
        fl_coco_index_bytes(header) != stored.size)
        return false;
    fl_coco_index_place(header, out);
    return has_valid_rows(out);
}

const fl_coco_category *fl_coco_find_category(const fl_coco_index *index, int64_t id) {
    size_t low = 0, high = index->header->category_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (index->categories[middle].id == id)
            return &index->categories[middle];
        if (index->categories[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static fl_status read_pieces(const char *uri, fl_revision revision, fl_progress *progress,
                             fl_coco_reader *reader, fl_error *err) {
    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (uint64_t at = 0; status == FL_OK && at < revision.size_bytes; at += PIECE_BYTES) {
        uint64_t left = revision.size_bytes - at;
        fl_extent extent = {uri, at, FL_MIN(left, PIECE_BYTES), revision, true};
        fl_bytes piece;
        fl_arena_reset(&arena);
        status = fl_progress_report(progress, (int64_t)reader->found.image_count, err);
        if (status == FL_OK)
            status = fl_store_read(&extent, true, &arena, &piece, NULL, err);
        if (status == FL_OK)
            status = fl_coco_reader_feed(reader, piece, err);
    }
    fl_arena_free(&arena);
    return status;
}

static bool read_cached(fl_hash128 key, fl_coco_index *out) {
    *out = (fl_coco_index){0};
    if (fl_cache_read(cache_kind, key, &out->entry) && fl_coco_index_parse(out->entry.content, out))
        return true;
    fl_coco_index_free(out);
    return false;
}

fl_status fl_coco_index_open(const char *uri, bool with_shapes, fl_progress *progress,
                             fl_coco_index *out, fl_error *err) {
    *out = (fl_coco_index){0};
    fl_revision revision;
    FL_TRY(fl_store_stat(uri, &revision, err));
    fl_hash128 name =
        fl_is_remote(uri) ? fl_remote_identity(uri) : fl_hash_bytes128(0, uri, strlen(uri));
    const uint64_t parts[] = {name.low, name.high, revision.size_bytes, revision.tag, with_shapes};
    fl_hash128 key = fl_hash_bytes128(0, parts, sizeof parts);
    bool is_cached = revision.tag && revision.size_bytes >= LEAST_CACHED_BYTES;
    if (is_cached && read_cached(key, out))
        return FL_OK;

    fl_coco_reader reader = {.with_shapes = with_shapes};
    fl_status status = read_pieces(uri, revision, progress, &reader, err);
    if (status == FL_OK)
        status = fl_coco_reader_finish(&reader, out, err);
    fl_coco_reader_free(&reader);
    if (status == FL_OK && is_cached)
        fl_cache_write(cache_kind, key, &(fl_bytes){out->memory, out->size_bytes}, 1);
    return status;
}

void fl_coco_index_free(fl_coco_index *index) {
    fl_free(index->memory);
    fl_cache_release(&index->entry);
    *index = (fl_coco_index){0};
}
