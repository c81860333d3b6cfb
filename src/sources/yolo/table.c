/* Images with YOLO's label files. They are read into the index of a COCO file, once for as long as
 * no image or label file changes. Labels are shares of an image's sides, so its header is read too.
 */
#include "sources/coco/table.h"
#include "base/parallel.h"
#include "cache/index.h"
#include "codec/image.h"
#include "io/providers/uri.h"
#include "io/store.h"
#include "sources/files/listing.h"
#include "sources/slices.h"
#include "sources/yolo/labels.h"
#include "sources/yolo/pairs.h"

/* Raise this when the same files give another index. */
#define READER_VERSION 2
/* The label files that are held at once. */
#define BLOCK_FILES ((size_t)1024)
#define HEAD_BYTES ((uint64_t)16 << 10)
/* Fewer are read as fast as their index. */
#define LEAST_CACHED_FILES 256

typedef struct yolo_params {
    const char **places, **classes;
    size_t place_count, class_count;
    fl_numbers point_shape;
    const double *twins;
    size_t twin_count;
    bool masks;
} yolo_params;

/* What was read for one image. */
typedef struct image_files {
    int32_t width, height;
    bool lacks_decoder;
    uint8_t *labels;
    size_t label_bytes;
} image_files;

typedef struct indexing {
    fl_yolo_layout layout;
    fl_yolo_pairs pairs;
    fl_coco_table *table;
    fl_progress *progress;
    fl_coco_found found;
    fl_yolo_tally tally;
    image_files *block; /* those of the pairs from found.image_count on */
    bool lacks_decoder;
} indexing;

static fl_status read_start(const fl_yolo_file *file, uint64_t most_bytes, fl_arena *arena,
                            fl_bytes *out, fl_error *err) {
    fl_extent extent = {.uri = file->uri,
                        .size_bytes = FL_MIN(file->revision.size_bytes, most_bytes),
                        .revision = file->revision};
    *out = (fl_bytes){(const uint8_t *)"", 0};
    if (!extent.size_bytes)
        return FL_OK;
    return fl_yolo_blame(file->uri, fl_store_read(&extent, true, arena, out, NULL, err), err);
}

/* An image that has no size counts as one pixel. It is a bad sample once it is decoded. */
static fl_status measure(const fl_yolo_file *file, fl_arena *arena, image_files *out,
                         fl_error *err) {
    static const fl_decode_options upright = {.apply_exif_orientation = true};
    fl_image image = {0};
    fl_status status = FL_PENDING;
    for (uint64_t most_bytes = HEAD_BYTES; status == FL_PENDING; most_bytes = UINT64_MAX) {
        fl_bytes head;
        FL_TRY(read_start(file, most_bytes, arena, &head, err));
        status = fl_image_measure(&image, head, head.size == file->revision.size_bytes, &upright,
                                  arena, err);
    }
    out->width = image.width;
    out->height = image.height;
    if (status != FL_ERR_CORRUPT && status != FL_ERR_UNSUPPORTED && status != FL_ERR_LIMIT)
        return fl_yolo_blame(file->uri, status, err);
    out->width = out->height = 1;
    out->lacks_decoder = status == FL_ERR_UNSUPPORTED;
    return FL_OK;
}

static fl_status read_files(void *user, size_t index, fl_error *err) {
    const indexing *self = user;
    const fl_yolo_pair *pair = &self->pairs.at[self->found.image_count + index];
    image_files *out = &self->block[index];
    fl_arena arena = {0};
    fl_bytes labels;
    fl_status status = measure(&pair->image, &arena, out, err);
    if (status == FL_OK)
        status = read_start(&pair->labels, UINT64_MAX, &arena, &labels, err);
    if (status == FL_OK &&
        !(out->labels = fl_clone(labels.data, out->label_bytes = labels.size, 1)))
        status = fl_fail_memory(err);
    fl_arena_free(&arena);
    return status;
}

static fl_status add_image(indexing *self, const image_files *files, fl_error *err) {
    fl_coco_found *found = &self->found;
    const fl_yolo_pair *pair = &self->pairs.at[found->image_count];
    fl_coco_image image = {(int64_t)found->image_count, 0, 0, files->width, files->height};
    if (!fl_coco_add_name(found, fl_slice_of(pair->image.uri + self->table->root.size + 1),
                          &image.name) ||
        !fl_reserve(&found->images, &found->image_capacity, found->image_count + 1, sizeof image))
        return fl_fail_memory(err);
    found->images[found->image_count++] = image;
    self->lacks_decoder |= files->lacks_decoder;
    fl_bytes labels = {files->labels, files->label_bytes};
    return fl_yolo_blame(pair->labels.uri,
                         fl_yolo_read_labels(labels, &self->layout, found, &self->tally, err), err);
}

static fl_status read_block(indexing *self, fl_error *err) {
    size_t count = FL_MIN(BLOCK_FILES, self->pairs.count - self->found.image_count);
    FL_TRY(fl_progress_report(self->progress, (int64_t)self->found.image_count, err));
    if (!(self->block = fl_alloc_zeroed(count, sizeof *self->block)))
        return fl_fail_memory(err);
    fl_status status =
        fl_parallel_for(&(fl_loop){count, FL_LISTING_THREADS, read_files, .user = self}, err);
    for (size_t i = 0; i < count; i++) {
        if (status == FL_OK)
            status = add_image(self, &self->block[i], err);
        fl_free(self->block[i].labels);
    }
    fl_free(self->block);
    return status;
}

static fl_status build_index(void *user, const fl_index_request *request, fl_error *err) {
    indexing *self = user;
    fl_coco_index *index = &self->table->index;
    if (fl_is_index_key(request->key))
        fl_stamps_settle();
    while (self->found.image_count < self->pairs.count)
        FL_TRY(read_block(self, err));
    FL_TRY(fl_yolo_refuse_poses(&self->tally, err));
    self->found.point_count = (size_t)self->layout.point_count;
    FL_TRY(fl_coco_assemble(&self->found, &self->pairs.arena, index, err));
    if (!self->lacks_decoder) /* which may be installed by the next run */
        fl_index_store(request, &(fl_bytes){index->memory, index->size_bytes}, 1);
    return FL_OK;
}

static fl_status read_index(void *user, const fl_cache_entry *entry, fl_error *err) {
    (void)err;
    return fl_coco_index_parse(entry->content, &((indexing *)user)->table->index) ? FL_OK : FL_END;
}

static fl_hash128 key_of(const indexing *self) {
    const fl_yolo_layout *layout = &self->layout;
    const int64_t options[] = {READER_VERSION, (int64_t)layout->class_count, layout->point_count,
                               layout->point_numbers, layout->with_shapes};
    fl_hash128 key = fl_hash_bytes128(0, options, sizeof options);
    for (const fl_yolo_pair *pair = self->pairs.at; pair < self->pairs.at + self->pairs.count;
         pair++) {
        key = fl_index_key_add(key, fl_store_identity(pair->image.uri), pair->image.revision);
        if (pair->labels.uri)
            key = fl_index_key_add(key, fl_store_identity(pair->labels.uri), pair->labels.revision);
    }
    return key;
}

/* The folder that holds all the images. Their names start there, so that a saved state knows them
 * wherever it lies. */
static fl_status find_root(const fl_yolo_pairs *pairs, fl_coco_table *table, fl_error *err) {
    fl_slice root = fl_folder_of(fl_slice_of(pairs->at->image.uri));
    for (size_t i = 1; i < pairs->count; i++)
        while (root.size && strncmp(pairs->at[i].image.uri, root.data, root.size) != 0)
            root = fl_folder_of((fl_slice){root.data, root.size - 1});
    if (!root.size || fl_ends_with(root, "://") || fl_ends_with(root, ":/"))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "yolo: the images lie in several stores; open each, and concat() them");
    table->root = (fl_slice){fl_arena_copy(&table->arena, root.data, root.size - 1), root.size - 1};
    table->base.location = table->root.data ? fl_shown_uri(table->root.data, &table->arena) : NULL;
    return table->base.location ? FL_OK : fl_fail_memory(err);
}

static fl_status check_points(const yolo_params *params, fl_flip_index *twins, fl_error *err) {
    const fl_numbers *shape = &params->point_shape;
    if (shape->count && (shape->count != 2 || shape->at[1] < 2 || shape->at[1] > 3))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "yolo: kpt_shape is the number of keypoints, and then 2 or 3");
    if (params->twin_count && (double)params->twin_count != shape->at[0])
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "yolo: flip_idx has %zu numbers, but kpt_shape gives %g keypoints",
                       params->twin_count, shape->at[0]);
    return fl_flip_index_set(twins, params->twins, params->twin_count, err);
}

static fl_status fill_table(indexing *self, const yolo_params *params, fl_error *err) {
    fl_coco_table *table = self->table;
    fl_table *base = &table->base;
    fl_flip_index twins = {0};
    FL_TRY(check_points(params, &twins, err));
    FL_TRY(fl_yolo_find_pairs(params->places, params->place_count, &self->pairs, err));
    FL_TRY(find_root(&self->pairs, table, err));
    fl_index_request request = {.kind = {"yolo", FL_COCO_INDEX_VERSION},
                                .read = read_index,
                                .build = build_index,
                                .user = self};
    if (self->pairs.count >= LEAST_CACHED_FILES)
        request.key = key_of(self);
    FL_TRY(fl_cached_index(&request, &table->index.entry, err));
    fl_coco_count_rows(table);
    base->class_count = params->class_count;
    if (!(base->classes = fl_texts_copy(params->classes, params->class_count, &table->arena)))
        return fl_fail_memory(err);
    table->has_keypoints = self->layout.point_count > 0;
    FL_TRY(fl_coco_add_fields(table, err));
    base->schema.roles.flip_index = twins;
    base->schema.roles.is_upright = true; /* as labelling tools show an image */
    return fl_progress_finish(self->progress, base->rows, err);
}

static fl_status open_yolo(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    const yolo_params *params = given;
    indexing self = {.layout = {params->class_count, (int32_t)params->point_shape.at[0],
                                (int32_t)params->point_shape.at[1], params->masks},
                     .table = fl_coco_table_create("yolo", params->masks),
                     .progress = &opening->progress};
    fl_status status = self.table ? fill_table(&self, params, err) : fl_fail_memory(err);
    fl_yolo_pairs_free(&self.pairs);
    fl_coco_found_free(&self.found);
    return fl_table_conclude(status, self.table, out);
}

static const fl_source_type yolo_source = {
    .name = "yolo",
    .parameters =
        FL_PARAMS({"images", fl_param_texts, FL_LIST_AT(yolo_params, places, place_count)},
                  {"classes", fl_param_texts, FL_LIST_AT(yolo_params, classes, class_count)},
                  {"kpt_shape", fl_param_integers, FL_AT(yolo_params, point_shape), 1,
                   FL_MAX_KEYPOINTS, .most = 2},
                  {"flip_idx", fl_param_list, FL_LIST_AT(yolo_params, twins, twin_count),
                   .most = FL_MAX_KEYPOINTS},
                  {"masks", fl_param_flag, FL_AT(yolo_params, masks)}),
    .params_bytes = sizeof(yolo_params),
    .open = open_yolo,
};
FL_REGISTER_SOURCE(yolo_source);
