/* A folder of images and COCO's file about them. */

#include "sources/coco/table.h"

#include "io/providers/uri.h"
#include "io/store.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/files/images.h"
#include "sources/slices.h"

#include <inttypes.h>
#include <string.h>

#define MOST_MASK_BYTES ((uint64_t)2 << 30)

static int64_t count_boxes(const fl_coco_table *table, int64_t row) {
    return (int64_t)(table->index.images[row].end_box -
                     fl_coco_first_box(&table->index, (size_t)row));
}

static const int64_t *find_labels(const fl_coco_table *table, const int64_t *ids, int64_t count,
                                  fl_arena *arena) {
    if (!table->labels.by_category)
        return ids;
    int64_t *labels = fl_arena_alloc(arena, (size_t)count, sizeof *labels);
    for (int64_t i = 0; labels && i < count; i++) {
        const fl_coco_category *category = fl_coco_find_category(&table->index, ids[i]);
        labels[i] = category ? table->labels.by_category[category - table->index.categories] : -1;
    }
    return labels;
}

/* Numbers sort after texts, so the first image tells. */
static bool has_text_ids(const fl_coco_table *table) {
    return fl_coco_id_text(&table->index, table->index.images->id) != NULL;
}

static fl_coco_shown_id show_image(const fl_coco_table *table, const fl_coco_image *image) {
    return fl_coco_show_id(image->id, fl_coco_id_text(&table->index, image->id));
}

/* Its data is NULL if memory ran out. */
static fl_value id_value(const fl_coco_table *table, const fl_coco_image *image, fl_arena *arena) {
    if (!has_text_ids(table))
        return fl_array_value(FL_INT64, 0, NULL, &image->id);
    const char *text = fl_coco_id_text(&table->index, image->id);
    if (!text)
        text = fl_arena_print(arena, "%" PRId64, image->id);
    return fl_bytes_value(FL_KIND_TEXT, text, text ? strlen(text) : 0);
}

/* NULL if memory ran out. */
static const char *path_of(const fl_coco_table *table, const fl_coco_image *image,
                           fl_arena *arena) {
    const char *name = table->index.names + image->name;
    if (table->drops_folders)
        return name + fl_folder_of(fl_slice_of(name)).size;
    if (!table->has_backslashes)
        return name;
    char *path = fl_arena_copy(arena, name, strlen(name));
    for (char *at = path; at && (at = strchr(at, '\\'));)
        *at = '/';
    while (path && path[0] == '.' && path[1] == '/' && path[2] != '/')
        path += 2;
    return path;
}

fl_status fl_coco_load_file(const fl_coco_table *table, size_t image, fl_sample *sample,
                            fl_error *err) {
    const char *name = path_of(table, &table->index.images[image], sample->arena);
    if (!name)
        return fl_fail_memory(err);
    const fl_slice parts[] = {table->root, fl_slice_of(name)};
    bool is_absolute = name[0] == '/' && !fl_is_remote(table->root.data);
    return fl_sample_append_image(sample, parts + is_absolute, 2 - is_absolute, err);
}

static fl_value pair_of(const int64_t *numbers) {
    return fl_array_value(FL_INT64, 1, (const int64_t[]){2}, numbers);
}

fl_status fl_coco_load_facts(const fl_coco_table *table, size_t image, fl_sample *sample,
                             fl_error *err) {
    const fl_coco_image *own = &table->index.images[image];
    fl_value id = id_value(table, own, sample->arena);
    int64_t *size = fl_arena_alloc(sample->arena, 2, sizeof *size);
    if (!id.data || !size)
        return fl_fail_memory(err);
    size[0] = own->height;
    size[1] = own->width;
    FL_TRY(fl_sample_append(sample, "image_id", id, err));
    return fl_sample_append(sample, "orig_size", pair_of(size), err);
}

static fl_value points_of(const fl_coco_index *index, int64_t count, const float *numbers) {
    const int64_t shape[] = {count, (int64_t)index->header->point_count, 3};
    return fl_array_value(FL_FLOAT32, 3, shape, numbers);
}

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const fl_coco_table *table = (const fl_coco_table *)base;
    const fl_coco_index *index = &table->index;
    const fl_coco_image *image = &index->images[row];
    FL_TRY(fl_coco_load_file(table, (size_t)row, sample, err));

    size_t first = fl_coco_first_box(index, (size_t)row);
    const int64_t shape[] = {count_boxes(table, row), 4};
    const int64_t *labels =
        find_labels(table, index->category_ids + first, shape[0], sample->arena);
    fl_stated_size *stated = fl_arena_alloc(sample->arena, 1, sizeof *stated);
    if (!labels || !stated)
        return fl_fail_memory(err);
    *stated = (fl_stated_size){image->width, image->height, image->id, base->location};
    sample->stated_size = stated;
    FL_TRY(fl_sample_append(sample, "boxes",
                            fl_array_value(FL_FLOAT32, 2, shape, index->boxes + 4 * first), err));
    FL_TRY(fl_sample_append(sample, "labels", fl_array_value(FL_INT64, 1, shape, labels), err));
    FL_TRY(fl_sample_append(sample, "iscrowd",
                            fl_array_value(FL_INT64, 1, shape, index->crowds + first), err));
    FL_TRY(fl_coco_load_facts(table, (size_t)row, sample, err));
    if (table->has_keypoints) {
        const float *points = index->points + 3 * index->header->point_count * first;
        FL_TRY(fl_sample_append(sample, "keypoints", points_of(index, shape[0], points), err));
    }
    if (!base->ops->unpack)
        return FL_OK;
    /* The shapes stand for the masks until those are drawn, so a cache sees if they change. */
    const uint64_t *ends = index->shape_ends;
    uint64_t start = first ? ends[first - 1] : 0, end = shape[0] ? ends[image->end_box - 1] : start;
    return fl_sample_append(sample, "masks",
                            fl_bytes_value(FL_KIND_BYTES, index->shapes + start, end - start), err);
}

/* An empty mask would teach that the object in this box is background. It does no harm for a box of
 * no area, or for a crowd, which losses ignore. */
static bool lacks_mask(const fl_coco_index *index, size_t box) {
    const float *sides = index->boxes + 4 * box;
    return !fl_coco_shape(index, box).size && sides[2] > sides[0] && sides[3] > sides[1] &&
           !index->crowds[box];
}

/* Drawing is slow, so it runs as `unpack`, on a compute thread. */
static fl_status draw_masks(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const fl_coco_table *table = (const fl_coco_table *)base;
    const fl_coco_image *image = &table->index.images[row];
    const int64_t shape[] = {count_boxes(table, row), image->height, image->width};
    size_t count = (size_t)shape[0], area = (size_t)image->height * (size_t)image->width;
    if (count > MOST_MASK_BYTES / area)
        return fl_fail(err, FL_ERR_LIMIT,
                       "%s: image %s: %zu masks of %d x %d pixels are past the limit of 2 GiB",
                       base->location, show_image(table, image).text, count, image->width,
                       image->height);
    size_t scratch_bytes = count ? area + (size_t)image->width : 0;
    uint8_t *masks = fl_arena_alloc(sample->arena, count, area);
    uint8_t *scratch = fl_arena_alloc(sample->arena, scratch_bytes, 1);
    if (!masks || !scratch)
        return fl_fail_memory(err);
    memset(scratch, 0, scratch_bytes);
    size_t first = fl_coco_first_box(&table->index, (size_t)row);
    for (size_t i = 0; i < count; i++)
        if (lacks_mask(&table->index, first + i))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "%s: image %s has a box with no segmentation; give it one, remove it, "
                           "or pass over such images with on_error=\"skip\"",
                           base->location, show_image(table, image).text);
    for (size_t i = 0; i < count; i++)
        if (!fl_shape_draw(fl_coco_shape(&table->index, first + i), image->width, image->height,
                           scratch, memset(masks + i * area, 0, area)))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "%s: image %s: the index is damaged; clear the cache folder",
                           base->location, show_image(table, image).text);
    return fl_sample_put(sample, "masks", fl_array_value(FL_UINT8, 3, shape, masks), err);
}

static int64_t measure_field(const fl_table *base, int64_t row, size_t index) {
    bool is_per_box = fl_roles_is_per_box(&base->schema.roles, base->schema.fields[index].name);
    return is_per_box ? count_boxes((const fl_coco_table *)base, row) : -1;
}

static void close_table(fl_table *base) {
    fl_coco_table *table = (fl_coco_table *)base;
    fl_arena_free(&table->arena);
    fl_coco_index_free(&table->index);
    fl_coco_labels_free(&table->labels);
}

fl_coco_table *fl_coco_table_create(const char *name, bool has_masks) {
    static const fl_table_ops ops = {
        .load = load_row, .close = close_table, .measure = measure_field};
    fl_coco_table *table = fl_table_create(&ops, sizeof *table);
    if (!table)
        return NULL;
    table->ops = ops;
    table->ops.name = name;
    table->ops.unpack = has_masks ? draw_masks : NULL;
    table->base.ops = &table->ops;
    return table;
}

void fl_coco_count_rows(fl_coco_table *table) {
    table->base.rows = (int64_t)table->index.header->image_count;
    table->base.index_bytes = table->index.size_bytes;
    table->base.fingerprint = table->index.header->fingerprint;
}

static fl_status add_per_box(fl_schema *schema, const char *name, fl_value type, fl_role role,
                             fl_error *err) {
    FL_TRY(fl_schema_add_ragged(schema, name, type, err));
    return fl_roles_set(&schema->roles, "image", name, role, 0, err);
}

fl_status fl_coco_add_facts(fl_coco_table *table, fl_error *err) {
    FL_TRY(fl_schema_add(&table->base.schema, "image_id",
                         has_text_ids(table) ? fl_bytes_value(FL_KIND_TEXT, NULL, 0)
                                             : fl_array_value(FL_INT64, 0, NULL, NULL),
                         err));
    return fl_schema_add(&table->base.schema, "orig_size", pair_of(NULL), err);
}

fl_status fl_coco_add_fields(fl_coco_table *table, fl_error *err) {
    fl_schema *schema = &table->base.schema;
    static const int64_t boxes[] = {FL_FREE_DIM, 4};
    static const int64_t masks[] = {FL_FREE_DIM, FL_FREE_DIM, FL_FREE_DIM};
    fl_value numbers = fl_array_value(FL_INT64, 1, boxes, NULL);
    FL_TRY(fl_schema_add(schema, "image", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err));
    FL_TRY(add_per_box(schema, "boxes", fl_array_value(FL_FLOAT32, 2, boxes, NULL), FL_ROLE_BOXES,
                       err));
    FL_TRY(add_per_box(schema, "labels", numbers, FL_ROLE_PER_BOX, err));
    FL_TRY(add_per_box(schema, "iscrowd", numbers, FL_ROLE_PER_BOX, err));
    FL_TRY(fl_coco_add_facts(table, err));
    if (table->has_keypoints) {
        const fl_coco_index *index = &table->index;
        fl_flip_index *twins = &schema->roles.flip_index;
        FL_TRY(add_per_box(schema, "keypoints", points_of(index, FL_FREE_DIM, NULL),
                           FL_ROLE_KEYPOINTS, err));
        twins->count = index->header->twin_count;
        memcpy(twins->at, index->twins, twins->count * sizeof *twins->at);
    }
    if (!table->ops.unpack)
        return FL_OK;
    FL_TRY(add_per_box(schema, "masks", fl_array_value(FL_UINT8, 3, masks, NULL), FL_ROLE_BOX_MASKS,
                       err));
    schema->fields[schema->count - 1].source_index = -1;
    return FL_OK;
}

static fl_status check_shapes(const fl_coco_table *table, fl_error *err) {
    const fl_coco_header *header = table->index.header;
    if (header->shapeless_count && header->shapeless_count == header->box_count)
        return fl_fail(err, FL_ERR_ARGUMENT, "no annotation has a segmentation; leave masks out");
    size_t lacking = 0;
    for (size_t i = 0; header->shapeless_count && i < header->box_count; i++)
        lacking += lacks_mask(&table->index, i);
    if (lacking)
        fl_notice("%s: the images of boxes with no segmentation are bad samples. Such boxes: %zu. "
                  "The first annotation with no segmentation: %s",
                  table->base.location, lacking,
                  fl_coco_show_annotation(header->shapeless_id).text);
    return FL_OK;
}

/* Backslashes separate folders, unless the first name that has one exists as it is written. */
static fl_status examine_paths(fl_coco_table *table, fl_error *err) {
    const fl_coco_index *index = &table->index;
    for (size_t i = 0; i < index->header->image_count; i++) {
        const char *name = index->names + index->images[i].name;
        bool has_drive = name[0] && name[1] == ':' && (name[2] == '\\' || name[2] == '/');
        if (!has_drive && !strchr(name, '\\'))
            continue;
        table->has_backslashes = !fl_path_exists(table->root.data, name);
        if (table->has_backslashes && (has_drive || strncmp(name, "\\\\", 2) == 0))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "image %s: '%s' is a place on a Windows machine; write each file_name "
                           "relative to the folder of images",
                           show_image(table, &index->images[i]).text, name);
        break;
    }
    return FL_OK;
}

/* *out lies in the arena, and has no slash at its end. */
static fl_status resolve(const char *path, fl_arena *arena, fl_slice *out, fl_error *err) {
    char *absolute = NULL;
    if (fl_is_remote(path))
        FL_TRY(fl_store_check(path, err));
    else
        FL_TRY(fl_absolute_path(path, &absolute, err));
    fl_slice text = fl_slice_of(absolute ? absolute : path);
    text.size -= text.data[text.size - 1] == '/';
    *out = (fl_slice){fl_arena_copy(arena, text.data, text.size), text.size};
    fl_free(absolute);
    return out->data ? FL_OK : fl_fail_memory(err);
}

/* LVIS's names start with a folder, such as train2017. `root` may be the one above that, one such
 * folder itself, or a folder with the files of them all. */
static void examine_urls(fl_coco_table *table) {
    const char *name = table->index.names + table->index.images->name;
    char *root = (char *)table->root.data;
    if (table->index.header->url_count < table->index.header->image_count ||
        fl_path_exists(root, name))
        return;
    size_t parent = fl_folder_of(table->root).size;
    if (parent > 1) {
        root[parent - 1] = '\0';
        if (fl_path_exists(root, name)) {
            table->root.size = parent - 1;
            return;
        }
        root[parent - 1] = '/';
    }
    table->drops_folders = fl_path_exists(root, name + fl_folder_of(fl_slice_of(name)).size);
}

typedef struct coco_params {
    const char *images, *annotations;
    fl_coco_options options;
    bool keypoints;
    fl_caption_choice captions;
} coco_params;

static fl_status describe_boxes(fl_coco_table *table, const char *uri, const coco_params *params,
                                fl_progress *progress, fl_error *err) {
    const fl_coco_header *header = table->index.header;
    if (params->captions)
        return fl_fail(err, FL_ERR_ARGUMENT, "it has no captions; leave that argument out");
    if (params->keypoints && header->bad_points_count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "annotation %s: its keypoints are not x, y and a visibility, as finite "
                       "numbers, for up to %d points; correct them, or pass keypoints=False",
                       fl_coco_show_annotation(header->bad_points_id).text, FL_MAX_KEYPOINTS);
    table->has_keypoints = params->keypoints && header->point_count;
    FL_TRY(
        fl_coco_labels_choose(&table->labels, &table->index, uri, &params->options, progress, err));
    table->base.classes = table->labels.names;
    table->base.class_count = table->labels.count;
    if (table->labels.hash) /* another machine may lack the training set */
        table->base.fingerprint = fl_hash_add(table->base.fingerprint, table->labels.hash);
    if (params->options.masks)
        FL_TRY(check_shapes(table, err));
    return fl_coco_add_fields(table, err);
}

static fl_status read_annotations(fl_coco_table *table, const char *uri, const coco_params *params,
                                  fl_error *err) {
    const fl_coco_options *options = &params->options;
    fl_progress progress = {options->progress, options->progress_user, 0};
    FL_TRY(fl_coco_index_open(uri, options->masks, &progress, &table->index, err));
    fl_coco_count_rows(table);
    FL_TRY(examine_paths(table, err));
    examine_urls(table);
    if (!table->index.header->caption_count)
        FL_TRY(describe_boxes(table, uri, params, &progress, err));
    else if (options->masks || options->classes || options->first_label != FL_COCO_IDS)
        return fl_fail(err, FL_ERR_ARGUMENT, "it holds captions, and so no masks and no classes");
    else
        FL_TRY(fl_coco_add_captions(table, params->captions, err));
    return fl_progress_finish(&progress, table->base.rows, err);
}

static fl_status fill_table(fl_coco_table *table, const coco_params *params, fl_error *err) {
    const char *images = params->images, *annotations = params->annotations;
    const fl_coco_options *options = &params->options;
    if (!images || !images[0] || !annotations || !annotations[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "coco needs a folder of images and a JSON file");
    if (options->first_label < FL_COCO_IDS || options->first_label > 1 ||
        (options->classes && options->first_label != FL_COCO_IDS))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "coco: first_label is 0 or 1, and does not go with classes");
    FL_TRY(fl_classes_take(&table->labels.given, options->classes, options->class_count, err));
    fl_slice file;
    FL_TRY(resolve(images, &table->arena, &table->root, err));
    FL_TRY(resolve(annotations, &table->arena, &file, err));
    if (!fl_is_remote(images) && (!fl_path_exists(".", images) || fl_is_file(".", images)))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s is no folder; coco takes the folder of images, and then the JSON file",
                       table->root.data);
    table->base.location = fl_shown_uri(file.data, &table->arena);
    if (!table->base.location)
        return fl_fail_memory(err);
    return fl_error_in(table->base.location, read_annotations(table, file.data, params, err), err);
}

static fl_status open_coco(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    const coco_params *params = given;
    fl_coco_table *table = fl_coco_table_create("coco", params->options.masks);
    fl_status status = table ? fill_table(table, params, err) : fl_fail_memory(err);
    return fl_table_conclude(status, table, out);
}

fl_status fl_table_coco(const char *images, const char *annotations, const fl_coco_options *options,
                        fl_table **out, fl_error *err) {
    return open_coco(&(coco_params){images, annotations, *options, .keypoints = true}, NULL, out,
                     err);
}

static const fl_source_type coco_source = {
    .name = "coco",
    .parameters = FL_PARAMS(
        {"images", fl_param_text, FL_AT(coco_params, images), .is_required = true},
        {"annotations", fl_param_text, FL_AT(coco_params, annotations), .is_required = true},
        {"masks", fl_param_flag, FL_AT(coco_params, options.masks)},
        {"keypoints", fl_param_flag, FL_AT(coco_params, keypoints)},
        {"captions", fl_param_choice, FL_AT(coco_params, captions),
         FL_CHOICES("auto", "all", "random", "each")},
        {"first_label", fl_param_integer, FL_AT(coco_params, options.first_label), 0, 1},
        {"classes", fl_param_classes,
         FL_LIST_AT(coco_params, options.classes, options.class_count)}),
    FL_DEFAULTS(coco_params, .options = FL_COCO_OPTIONS_INIT, .keypoints = true),
    .progress_offset = offsetof(coco_params, options.progress),
    .open = open_coco,
};
FL_REGISTER_SOURCE(coco_source);
