#include "sources/coco/index.h"

#include "cache/index.h"
#include "data/pixels.h"
#include "io/store.h"
#include "sources/coco/reader.h"

#include <stdlib.h>

#define PIECE_BYTES ((uint64_t)4 << 20)
/* A smaller file is read as fast as its index. */
#define LEAST_CACHED_BYTES ((uint64_t)1 << 20)

size_t fl_coco_index_bytes(const fl_coco_header *header) {
    return sizeof *header + header->image_count * sizeof(fl_coco_image) +
           header->category_count * sizeof(fl_coco_category) +
           header->box_count *
               ((4 + 3 * header->point_count) * sizeof(float) + 3 * sizeof(int64_t)) +
           header->twin_count * sizeof(uint16_t) + header->name_bytes + header->shape_bytes;
}

void fl_coco_index_place(const void *stored, fl_coco_index *out) {
    const fl_coco_header *header = out->header = stored;
    out->images = (const fl_coco_image *)(header + 1);
    out->categories = (const fl_coco_category *)(out->images + header->image_count);
    out->boxes = (const float *)(out->categories + header->category_count);
    out->category_ids = (const int64_t *)(out->boxes + 4 * header->box_count);
    out->crowds = out->category_ids + header->box_count;
    out->shape_ends = (const uint64_t *)(out->crowds + header->box_count);
    out->points = (const float *)(out->shape_ends + header->box_count);
    out->twins = (const uint16_t *)(out->points + 3 * header->point_count * header->box_count);
    out->names = (const char *)(out->twins + header->twin_count);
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
    for (size_t i = 0; i < header->twin_count; i++)
        is_valid &= index->twins[i] < header->twin_count;
    for (size_t i = 0; header->caption_count && i < header->box_count; i++)
        is_valid &= (uint64_t)index->category_ids[i] < header->name_bytes;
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
        header->point_count > FL_MAX_KEYPOINTS || header->twin_count > header->point_count ||
        fl_coco_index_bytes(header) != stored.size)
        return false;
    fl_coco_index_place(header, out);
    return has_valid_rows(out);
}

int fl_coco_compare_ids(const void *a, const void *b) {
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

const fl_coco_category *fl_coco_find_category(const fl_coco_index *index, int64_t id) {
    return bsearch(&id, index->categories, index->header->category_count, sizeof *index->categories,
                   fl_coco_compare_ids);
}

typedef struct opening {
    const char *uri;
    fl_revision revision;
    bool with_shapes;
    fl_progress *progress;
    fl_coco_index *out;
} opening;

static fl_status read_index(void *user, const fl_cache_entry *entry, fl_error *err) {
    (void)err;
    return fl_coco_index_parse(entry->content, ((opening *)user)->out) ? FL_OK : FL_END;
}

static fl_status build_index(void *user, const fl_index_request *request, fl_error *err) {
    opening *self = user;
    fl_coco_reader reader = {.with_shapes = self->with_shapes};
    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (uint64_t at = 0; status == FL_OK && at < self->revision.size_bytes; at += PIECE_BYTES) {
        uint64_t left = self->revision.size_bytes - at;
        fl_extent extent = {self->uri, at, FL_MIN(left, PIECE_BYTES), self->revision,
                            .is_sequential = true};
        fl_bytes piece;
        fl_arena_reset(&arena);
        status = fl_progress_report(self->progress, (int64_t)reader.found.image_count, err);
        if (status == FL_OK)
            status = fl_store_read(&extent, true, &arena, &piece, NULL, err);
        if (status == FL_OK)
            status = fl_coco_reader_feed(&reader, piece, err);
    }
    fl_arena_free(&arena);
    if (status == FL_OK)
        status = fl_coco_reader_finish(&reader, self->out, err);
    fl_coco_reader_free(&reader);
    if (status == FL_OK)
        fl_index_store(request, &(fl_bytes){self->out->memory, self->out->size_bytes}, 1);
    return status;
}

fl_status fl_coco_index_open(const char *uri, bool with_shapes, fl_progress *progress,
                             fl_coco_index *out, fl_error *err) {
    *out = (fl_coco_index){0};
    opening self = {.uri = uri, .with_shapes = with_shapes, .progress = progress, .out = out};
    FL_TRY(fl_store_stat(uri, &self.revision, err));
    fl_index_request request = {.kind = {"coco", FL_COCO_INDEX_VERSION},
                                .read = read_index,
                                .build = build_index,
                                .user = &self};
    if (self.revision.size_bytes >= LEAST_CACHED_BYTES)
        request.key = fl_index_key_add(fl_hash_bytes128(0, &with_shapes, sizeof with_shapes),
                                       fl_store_identity(uri), self.revision);
    return fl_cached_index(&request, &out->entry, err);
}

void fl_coco_index_free(fl_coco_index *index) {
    fl_free(index->memory);
    fl_cache_release(&index->entry);
    *index = (fl_coco_index){0};
}
