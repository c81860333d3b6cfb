/* Joins what a COCO file lists into an index, and refuses what does not fit together. */
#include "sources/coco/reader.h"
#include "sources/unicode.h"

#include <stdlib.h>
#include <string.h>

static fl_coco_shown_id show_id(const fl_coco_found *found, int64_t id) {
    return fl_coco_show_id(id, id < FL_COCO_LEAST_NUMBER ? found->names + (id - INT64_MIN) : NULL);
}

static void renumber(int64_t *id, const int64_t *ids) {
    if (*id < FL_COCO_LEAST_NUMBER)
        *id = ids[*id - INT64_MIN];
}

/* Moves the ids that are texts to the end of the names, so that they sort as their texts do. */
static fl_status place_texts(fl_coco_found *found, fl_error *err) {
    const fl_strings *texts = &found->texts.strings;
    const char **sorted = fl_sorted_names(texts);
    int64_t *ids = fl_alloc(texts->count, sizeof *ids);
    bool has_memory = sorted && ids &&
                      fl_reserve(&found->names, &found->name_capacity,
                                 found->name_bytes + fl_strings_text_bytes(texts), 1);
    if (has_memory) {
        for (size_t i = 0; i < texts->count; i++) {
            fl_slice text = fl_slice_of(sorted[i]);
            ids[fl_string_set_find(&found->texts, text)] = INT64_MIN + (int64_t)found->name_bytes;
            memcpy(found->names + found->name_bytes, text.data, text.size + 1);
            found->name_bytes += text.size + 1;
        }
        for (size_t i = 0; i < found->image_count; i++)
            renumber(&found->images[i].id, ids);
        for (size_t i = 0; i < found->category_count; i++)
            renumber(&found->categories[i].id, ids);
        for (size_t i = 0; i < found->annotation_count; i++) {
            renumber(&found->annotations[i].image_id, ids);
            renumber(&found->annotations[i].category_id, ids);
        }
    }
    fl_free((void *)sorted);
    fl_free(ids);
    return has_memory ? FL_OK : fl_fail_memory(err);
}

static fl_status sort_by_id(const fl_coco_found *found, void *items, size_t count,
                            size_t item_bytes, const char *what, fl_error *err) {
    if (count)
        qsort(items, count, item_bytes, fl_coco_compare_ids);
    for (size_t i = 1; i < count; i++) {
        const char *item = (const char *)items + i * item_bytes;
        if (fl_coco_compare_ids(item - item_bytes, item) == 0)
            return fl_fail(err, FL_ERR_CORRUPT, "two %s have the id %s", what,
                           show_id(found, *(const int64_t *)item).text);
    }
    return FL_OK;
}

static fl_coco_image *image_of(const fl_coco_found *found, const fl_coco_annotation *annotation) {
    return bsearch(&annotation->image_id, found->images, found->image_count, sizeof *found->images,
                   fl_coco_compare_ids);
}

/* Counts each image's boxes in its `end_box`. */
static fl_status count_boxes(fl_coco_found *found, fl_coco_header *header, fl_error *err) {
    for (size_t i = 0; i < found->annotation_count; i++) {
        const fl_coco_annotation *each = &found->annotations[i];
        fl_coco_image *image = image_of(found, each);
        if (!image)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "annotation %s: it is of image %s, which \"images\" does not list",
                           fl_coco_show_annotation(each->id).text,
                           show_id(found, each->image_id).text);
        if (each->runs_width &&
            (each->runs_width != image->width || each->runs_height != image->height))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "annotation %s: its mask is %d x %d pixels, but image %s is %d x %d",
                           fl_coco_show_annotation(each->id).text, each->runs_width,
                           each->runs_height, show_id(found, image->id).text, image->width,
                           image->height);
        image->end_box++;
        fl_coco_category *category =
            found->categories
                ? bsearch(&each->category_id, found->categories, found->category_count,
                          sizeof *category, fl_coco_compare_ids)
                : NULL;
        if (category)
            category->box_count++;
        else if (!header->unlisted_count++)
            header->unlisted_id = each->id;
        if (each->shape == each->shape_end && !header->shapeless_count++)
            header->shapeless_id = each->id;
    }
    return FL_OK;
}

/* Lists the annotations by image, and gives each image its end. */
static void order_boxes(fl_coco_found *found, int64_t *order) {
    uint64_t start = 0;
    for (size_t i = 0; i < found->image_count; i++) {
        uint64_t count = found->images[i].end_box;
        found->images[i].end_box = start;
        start += count;
    }
    for (size_t i = 0; i < found->annotation_count; i++)
        order[image_of(found, &found->annotations[i])->end_box++] = (int64_t)i;
}

static void copy_bytes(const void *to, const void *from, size_t size_bytes) {
    if (size_bytes)
        memcpy((void *)to, from, size_bytes);
}

static void fill_index(const fl_coco_found *found, const int64_t *order, fl_coco_index *index) {
    copy_bytes(index->images, found->images, found->image_count * sizeof *found->images);
    copy_bytes(index->categories, found->categories,
               found->category_count * sizeof *found->categories);
    copy_bytes(index->names, found->names, found->name_bytes);
    copy_bytes(index->twins, found->twins.at, index->header->twin_count * sizeof *index->twins);
    uint64_t end = 0;
    for (size_t i = 0; i < found->annotation_count; i++) {
        const fl_coco_annotation *each = &found->annotations[order[i]];
        copy_bytes(index->boxes + 4 * i, each->box, sizeof each->box);
        ((int64_t *)index->category_ids)[i] = each->category_id;
        ((int64_t *)index->crowds)[i] = each->is_crowd;
        float *points = (float *)index->points + 3 * found->point_count * i;
        memset(points, 0, 3 * found->point_count * sizeof *points);
        if (each->point_count)
            memcpy(points, found->numbers + each->points, 3 * sizeof *points * each->point_count);
        if (each->shape < each->shape_end)
            copy_bytes(index->shapes + end, found->shapes.bytes + each->shape,
                       each->shape_end - each->shape);
        ((uint64_t *)index->shape_ends)[i] = end += each->shape_end - each->shape;
    }
}

/* Of the images, and how many boxes of which categories each has. */
static uint64_t fingerprint_of(const fl_coco_index *index) {
    uint64_t hash =
        fl_hash_bytes(0, index->category_ids, index->header->box_count * sizeof(int64_t));
    for (size_t i = 0; i < index->header->image_count; i++) {
        const fl_coco_image *image = &index->images[i];
        hash = fl_hash_add(fl_hash_add(hash, (uint64_t)image->id), image->end_box);
        hash = fl_hash_text(hash, index->names + image->name);
    }
    return hash;
}

fl_status fl_coco_assemble(fl_coco_found *found, fl_arena *arena, fl_coco_index *out,
                           fl_error *err) {
    FL_TRY(place_texts(found, err));
    FL_TRY(
        sort_by_id(found, found->images, found->image_count, sizeof *found->images, "images", err));
    FL_TRY(sort_by_id(found, found->categories, found->category_count, sizeof *found->categories,
                      "categories", err));

    fl_coco_header header = {.version = FL_COCO_INDEX_VERSION,
                             .image_count = found->image_count,
                             .category_count = found->category_count,
                             .box_count = found->annotation_count,
                             .name_bytes = found->name_bytes,
                             .shape_bytes = found->shapes.size,
                             .point_count = found->point_count,
                             .twin_count =
                                 found->twins.count == found->point_count ? found->point_count : 0,
                             .bad_points_count = found->bad_points_count,
                             .bad_points_id = found->bad_points_id,
                             .caption_count = found->caption_count,
                             .url_count = found->url_count};
    FL_TRY(count_boxes(found, &header, err));
    int64_t *order = fl_arena_alloc(arena, found->annotation_count, sizeof *order);
    fl_coco_header *stored = out->memory = fl_alloc(fl_coco_index_bytes(&header), 1);
    if (!order || !stored)
        return fl_fail_memory(err);
    order_boxes(found, order);
    *stored = header;
    fl_coco_index_place(stored, out);
    fill_index(found, order, out);
    stored->fingerprint = fingerprint_of(out);
    return FL_OK;
}

bool fl_coco_add_name(fl_coco_found *found, fl_slice text, uint64_t *offset) {
    if (!fl_reserve(&found->names, &found->name_capacity, found->name_bytes + text.size + 1, 1))
        return false;
    *offset = found->name_bytes;
    copy_bytes(found->names + found->name_bytes, text.data, text.size);
    found->name_bytes += text.size;
    found->names[found->name_bytes++] = '\0';
    return true;
}

void fl_coco_found_free(fl_coco_found *found) {
    fl_free(found->images);
    fl_free(found->categories);
    fl_free(found->annotations);
    fl_free(found->names);
    fl_free(found->numbers);
    fl_free(found->shapes.bytes);
    fl_string_set_free(&found->texts);
}
