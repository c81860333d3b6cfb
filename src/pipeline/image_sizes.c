#include "pipeline/image_sizes.h"

#include "io/store.h"
#include "ops/image/decode.h"
#include "pipeline/alignment.h"
#include "pipeline/scan.h"

#include <string.h>

/* ---- One image ---- */

/* The second has room for a camera's EXIF data with its thumbnail. */
static const uint64_t START_BYTES[] = {(uint64_t)16 << 10, (uint64_t)128 << 10, FL_WHOLE_OBJECT};

static fl_status measure_extent(const fl_extent *extent, const fl_decode_options *options,
                                fl_arena *arena, fl_image *image, fl_error *err) {
    fl_extent part = *extent;
    uint64_t size_bytes = extent->size_bytes;
    if (size_bytes == FL_WHOLE_OBJECT) {
        if (!part.revision.tag)
            FL_TRY(fl_store_stat(part.uri, &part.revision, err));
        size_bytes = part.revision.size_bytes;
    }
    fl_status status = FL_PENDING;
    for (size_t i = 0; status == FL_PENDING && i < FL_COUNT(START_BYTES); i++) {
        bool is_whole = size_bytes <= START_BYTES[i];
        fl_bytes start;
        part.size_bytes = START_BYTES[i];
        FL_TRY(fl_store_read(is_whole ? extent : &part, true, arena, &start, NULL, err));
        status = fl_image_measure(image, start, is_whole, options, arena, err);
    }
    return status;
}

fl_status fl_read_image_size(fl_field *field, const fl_decode_options *options, fl_arena *arena,
                             fl_size *out, fl_error *err) {
    const fl_value *value = &field->value;
    if (value->kind == FL_KIND_ARRAY && value->ndim > 1) {
        FL_TRY(fl_check_image_type(value, field->name, err));
        *out = (fl_size){(int32_t)value->shape[0], (int32_t)value->shape[1]};
        return FL_OK;
    }
    fl_image image = {0};
    fl_bytes file = {0};
    fl_status status = field->extent.uri ? FL_PENDING : fl_encoded_file(field, arena, &file, err);
    fl_decode_options own = *options;
    own.apply_exif_orientation |= field->is_upright;
    if (status == FL_PENDING)
        status = measure_extent(&field->extent, &own, arena, &image, err);
    else if (status == FL_OK)
        status = fl_image_measure(&image, file, true, &own, arena, err);
    *out = (fl_size){image.height, image.width};
    return status;
}

/* ---- All the rows of one plan. A size is the number height << 32 | width, or 0 if the image is
 * bad. ---- */

/* Where the images are measured. */
typedef struct origin {
    size_t op_count; /* the operations that run first */
    fl_names fields; /* alternatives */
    fl_decode_options options;
} origin;

static uint64_t pack_size(int64_t height, int64_t width) {
    return (uint64_t)height << 32 | (uint64_t)width;
}

static origin origin_of_decoding(const fl_plan *plan, size_t index) {
    const fl_op *op = plan->ops[index].op;
    fl_decode_options options = fl_decode_options_of(op);
    options.apply_exif_orientation = fl_turns_image(&plan->ops[index]);
    return (origin){index, fl_decode_inputs_of(op), options};
}

/* The earliest place from which the sizes at `last` follow, with no look at any pixel. */
static origin find_origin(const fl_plan *plan, const fl_plan_op *last) {
    const char *field = last->op->field;
    size_t count = (size_t)(last - plan->ops);
    for (; count; count--) {
        const fl_op *op = plan->ops[count - 1].op;
        bool is_own = strcmp(op->field, field) == 0;
        if (is_own && op->type == &fl_op_decode_image)
            return origin_of_decoding(plan, count - 1);
        const char *after = is_own && op->type->adjust ? field : fl_op_follow(op, field);
        if (!after || strcmp(after, field) != 0)
            break;
    }
    return (origin){count, {1, &last->op->field}, {0}};
}

static fl_status measure_row(void *user, const fl_visited *visited, uint64_t *out, fl_error *err) {
    const origin *from = user;
    *out = 0;
    if (visited->failure)
        return FL_OK;
    fl_field *field = visited->field;
    for (size_t i = 0; !field && i < from->fields.count; i++)
        field = fl_sample_find(visited->sample, from->fields.at[i]);
    if (!field)
        return fl_sample_fail_missing(visited->sample, from->fields.at[0], err);
    fl_size size;
    bool was_planned = field->extent.uri;
    fl_status status =
        fl_read_image_size(field, &from->options, visited->sample->arena, &size, err);
    if (field->extent.uri && !was_planned) /* it held only a file's path */
        FL_TRY(fl_sample_add_later_file(visited->sample, 0, err));
    FL_TRY(status);
    *out = pack_size(size.height, size.width);
    return FL_OK;
}

/* The sizes of the plan's rows, in turn. */
static fl_status scan_sizes(const fl_dataset *data, const fl_plan *plan, origin from,
                            uint64_t *sizes, fl_error *err) {
    fl_dataset *part;
    FL_TRY(fl_dataset_take_part(data, plan, from.op_count, NULL, &part, err));
    fl_scan scan = {.field = from.fields.count == 1 ? from.fields.at[0] : NULL,
                    .takes_extent = true,
                    .takes_failures = true,
                    .measure = measure_row,
                    .user = &from};
    uint64_t variant = fl_hash_add(from.options.apply_exif_orientation, from.options.mode);
    for (size_t i = 0; i < from.fields.count; i++)
        variant = fl_hash_text(variant, from.fields.at[i]);
    fl_status status =
        fl_dataset_scan_cached(part, &scan, (fl_cache_kind){"image-sizes", 2}, variant, sizes, err);
    fl_dataset_release(part);
    return status;
}

/* ---- Groups ---- */

#define NO_GROUP UINT64_MAX

/* One of eight groups, by the bounds of torchvision's detection recipe: 2 to the power of -1, -2/3
 * and so on up to 1. */
static uint64_t range_of(int64_t height, int64_t width) {
    static const double bounds[] = {
        0.5, 0.6299605249474366, 0.7937005259840998, 1, 1.2599210498948732, 1.5874010519681994, 2};
    uint64_t range = 0;
    while (range < FL_COUNT(bounds) && bounds[range] * (double)height <= (double)width)
        range++;
    return range;
}

static fl_status read_stated_range(const fl_dataset *data, fl_sample *sample, fl_keyed_row *item,
                                   fl_error *err) {
    FL_TRY(fl_dataset_load_source(data, item->row, sample, err));
    const fl_value *size = fl_sample_get(sample, "orig_size");
    int64_t sides[2];
    if (!size || size->kind != FL_KIND_ARRAY || size->dtype != FL_INT64 ||
        size->size_bytes != sizeof sides)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "it needs images, in the field 'image' or from decode_image(), or a source "
                       "whose index has 'orig_size', the height and the width as int64");
    memcpy(sides, size->data, sizeof sides);
    item->key = range_of(sides[0], sides[1]);
    return FL_OK;
}

/* Whether it is a choice among operations, one of which changes the size. */
static bool may_resize(const fl_op *op) {
    bool may = false;
    for (size_t i = 0; i < op->held_count; i++)
        may |= (op->held[i]->geometry && op->held[i]->type->reshape) || may_resize(op->held[i]);
    return may;
}

/* Takes a size through the operations from `entry` to `last`, which gives that of its bucket. */
static fl_status find_bucket(const fl_plan_op *entry, const fl_plan_op *last, uint64_t size,
                             uint64_t *key, fl_error *err) {
    const int64_t shape[] = {(int64_t)(size >> 32), (uint32_t)size, FL_FREE_DIM};
    fl_value type = fl_array_value(FL_UINT8, 3, shape, NULL);
    for (; entry <= last; entry++) {
        const fl_op *op = entry->op;
        if (!op->geometry || strcmp(op->field, last->op->field) != 0)
            continue;
        if (fl_op_reshape(op, &type, NULL) != FL_OK) /* it will fail as a sample */
            return FL_OK;
        if (!may_resize(op) && type.shape[0] > 0 && type.shape[1] > 0)
            continue;
        if (op->scale > 1) /* likewise */
            return FL_OK;
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "an image's bucket would depend on the draws of %s; put that after %s",
                       op->name, last->op->name);
    }
    *key = pack_size(type.shape[0], type.shape[1]);
    return FL_OK;
}

const fl_plan_op *fl_plan_bucket_op(const fl_plan *plan) {
    for (const fl_plan_op *entry = plan->ops; entry < plan->ops + plan->op_count; entry++)
        if (entry->op->type == &fl_op_resize_to_bucket)
            return entry;
    return NULL;
}

/* False if the plan's sizes are not to be taken from images. */
static bool choose_origin(const fl_plan *plan, origin *out) {
    static const char *image = "image";
    const fl_plan_op *bucket = fl_plan_bucket_op(plan);
    size_t decoding = 0;
    while (decoding < plan->op_count && plan->ops[decoding].op->type != &fl_op_decode_image)
        decoding++;
    if (bucket)
        *out = find_origin(plan, bucket);
    else if (fl_schema_find(&plan->table->schema, "orig_size"))
        return false;
    else if (decoding < plan->op_count)
        *out = origin_of_decoding(plan, decoding);
    else if (fl_schema_find(&plan->table->schema, image))
        *out = (origin){0, {1, &image}, {0}};
    else
        return false;
    return true;
}

/* Sets the keys of one plan's rows. `sizes` is scratch. */
static fl_status key_plan(const fl_dataset *data, const fl_plan *plan, uint64_t *sizes,
                          fl_keyed_row *items, fl_error *err) {
    const fl_plan_op *bucket = fl_plan_bucket_op(plan);
    origin from;
    bool has_images = choose_origin(plan, &from);
    if (has_images)
        FL_TRY(scan_sizes(data, plan, from, sizes, err));
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    fl_status status = FL_OK;
    for (int64_t row = 0; status == FL_OK && row < data->rows; row++) {
        if (fl_dataset_plan(data, fl_dataset_id(data, row)) != plan)
            continue;
        uint64_t size = has_images ? *sizes++ : 0;
        items[row] = (fl_keyed_row){NO_GROUP, row};
        if (!has_images)
            status = read_stated_range(data, &sample, &items[row], err);
        else if (size && bucket)
            status = find_bucket(plan->ops + from.op_count, bucket, size, &items[row].key, err);
        else if (size)
            items[row].key = range_of((int64_t)(size >> 32), (uint32_t)size);
    }
    fl_arena_free(&arena);
    return status;
}

/* A bad image meets on_error when its turn comes. It waits in the largest group, which has the most
 * rows to replace it with. */
static void place_bad_images(fl_keyed_row *items, int64_t count) {
    fl_sort_keyed_rows(items, count);
    uint64_t largest = 0;
    int64_t end = 0;
    for (int64_t first = 0, most = 0; end < count && items[end].key != NO_GROUP; end++) {
        first = items[end].key == items[first].key ? first : end;
        largest = end - first >= most ? items[end].key : largest;
        most = FL_MAX(most, end - first + 1);
    }
    for (; end < count; end++)
        items[end].key = largest;
}

fl_status fl_dataset_group_shapes(const fl_dataset *data, fl_groups *groups, fl_error *err) {
    fl_keyed_row *items = fl_alloc((size_t)data->rows, sizeof *items);
    uint64_t *sizes = fl_alloc((size_t)data->rows, sizeof *sizes);
    fl_status status = items && sizes ? FL_OK : fl_fail_memory(err);
    for (size_t i = 0; status == FL_OK && i < data->plan_count; i++)
        status = key_plan(data, &data->plans[i], sizes, items, err);
    if (status == FL_OK) {
        place_bad_images(items, data->rows);
        status = fl_groups_build(groups, items, data->rows, err);
    } else {
        fl_error_prefix(err, "batch(group_by='aspect_ratio'): ");
    }
    fl_free(sizes);
    fl_free(items);
    return status;
}
