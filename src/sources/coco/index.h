/* A COCO file as flat arrays. It is stored as one entry of the cache, which adds a checksum. All
 * numbers are little-endian. Version 2 holds, end to end:
 *
 *     fl_coco_header
 *     fl_coco_image       for each image, by id
 *     fl_coco_category    for each category, by id
 *     float32[4]          for each box: by image, and then in the file's order
 *     int64, int64, u64   for each box, as three arrays: its category, iscrowd, its shape's end
 *     float32[K][3]       for each box: x, y and the visibility of its keypoints
 *     u16[K]              each keypoint's twin in a mirror, if those are known
 *     names               of files and categories, captions, and then the ids that are texts,
 * sorted, each with a zero after it shapes              as in shapes.h
 *
 * A caption is a box of zeros, whose category is the offset of its text in the names. */
#ifndef FL_SOURCES_COCO_INDEX_H
#define FL_SOURCES_COCO_INDEX_H

#include "cache/entry.h"
#include "sources/progress.h"

#define FL_COCO_INDEX_VERSION 2

/* An id below this is a text. In an index, it lies in the names, at the id less INT64_MIN. */
#define FL_COCO_LEAST_NUMBER (INT64_MIN / 2)

typedef struct fl_coco_header {
    uint64_t version;
    uint64_t image_count, category_count, box_count, name_bytes, shape_bytes;
    uint64_t fingerprint;
    /* Annotations with no segmentation, if shapes were read, and with a category that the file does
     * not list. The ids are those of one each. */
    uint64_t shapeless_count, unlisted_count;
    int64_t shapeless_id, unlisted_id;
    uint64_t point_count, twin_count; /* K, or 0 */
    uint64_t bad_points_count;        /* of annotations whose keypoints could not be read */
    int64_t bad_points_id;
    uint64_t caption_count; /* 0, or all the boxes */
    uint64_t url_count;     /* of images that are named by the end of their coco_url */
} fl_coco_header;

typedef struct fl_coco_image {
    int64_t id;
    uint64_t name;    /* an offset into the names */
    uint64_t end_box; /* its boxes run from the end of the image before it to here */
    int32_t width, height;
} fl_coco_image;

typedef struct fl_coco_category {
    int64_t id;
    uint64_t name;
    uint64_t box_count;
} fl_coco_category;

/* A zeroed struct is empty. */
typedef struct fl_coco_index {
    const fl_coco_header *header;
    const fl_coco_image *images;
    const fl_coco_category *categories;
    const float *boxes;
    const int64_t *category_ids, *crowds;
    const uint64_t *shape_ends;
    const float *points;
    const uint16_t *twins;
    const char *names;
    const uint8_t *shapes;
    size_t size_bytes;

    void *memory; /* holds it all, unless `entry` does */
    fl_cache_entry entry;
} fl_coco_index;

/* Takes the cached index if the file has not changed. Otherwise it reads the file, and caches the
 * result. `uri` is absolute. Errors do not name it. On failure too, *out needs freeing. */
fl_status fl_coco_index_open(const char *uri, bool with_shapes, fl_progress *progress,
                             fl_coco_index *out, fl_error *err);
void fl_coco_index_free(fl_coco_index *index);

/* The size of an index with this header's counts, which are below 2^48, or within
 * FL_MAX_KEYPOINTS. */
size_t fl_coco_index_bytes(const fl_coco_header *header);
/* Points the arrays into bytes of that size, which start with the header and are aligned to 8. */
void fl_coco_index_place(const void *stored, fl_coco_index *out);
/* The same for bytes that may be anything. False if they break the format. */
bool fl_coco_index_parse(fl_bytes stored, fl_coco_index *out);

/* For qsort() and bsearch(), on structs that start with their id. */
int fl_coco_compare_ids(const void *a, const void *b);
/* The category with this id, or NULL. */
const fl_coco_category *fl_coco_find_category(const fl_coco_index *index, int64_t id);

/* NULL for an id that is a number. */
static inline const char *fl_coco_id_text(const fl_coco_index *index, int64_t id) {
    uint64_t offset = (uint64_t)id - (uint64_t)INT64_MIN;
    return offset < index->header->name_bytes ? index->names + offset : NULL;
}

static inline uint64_t fl_coco_first_box(const fl_coco_index *index, size_t image) {
    return image ? index->images[image - 1].end_box : 0;
}

static inline fl_bytes fl_coco_shape(const fl_coco_index *index, size_t box) {
    uint64_t start = box ? index->shape_ends[box - 1] : 0;
    return (fl_bytes){index->shapes + start, index->shape_ends[box] - start};
}

#endif
