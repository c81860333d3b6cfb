/* Reads COCO's JSON piece by piece, with its keys in any order, and keeps only what samples need.
 * Errors give the id to blame, and not the file. */
#ifndef FL_SOURCES_COCO_READER_H
#define FL_SOURCES_COCO_READER_H

#include "data/roles.h"
#include "sources/coco/index.h"
#include "sources/coco/shapes.h"
#include "sources/json.h"

typedef struct fl_coco_annotation {
    int64_t id; /* for messages. Where it is no number, INT64_MIN plus its place in the list */
    int64_t image_id, category_id;
    float box[4];
    uint64_t shape, shape_end;
    int32_t runs_width, runs_height; /* 0 unless its shape is runs */
    bool is_crowd;
    uint32_t point_count;
    uint64_t points; /* where its keypoints start in the numbers */
} fl_coco_annotation;

/* What a file holds, in its order. */
typedef struct fl_coco_found {
    fl_coco_image *images;
    fl_coco_category *categories;
    fl_coco_annotation *annotations;
    char *names;
    size_t image_count, category_count, annotation_count, name_bytes;
    size_t image_capacity, category_capacity, annotation_capacity, name_capacity;
    fl_shape_writer shapes;
    fl_string_set texts; /* the ids that are texts. Each is INT64_MIN plus its number here */
    size_t empty_count;  /* of annotations with neither a box nor an outline */
    float *numbers;      /* of keypoints */
    size_t number_count, number_capacity;
    size_t point_count;  /* the most that an annotation has */
    fl_flip_index twins; /* as all the categories that name keypoints have them */
    bool has_named_points;
    size_t bad_points_count, caption_count, url_count; /* these are as in the index */
    int64_t bad_points_id;
} fl_coco_found;

/* False if memory ran out. */
bool fl_coco_add_name(fl_coco_found *found, fl_slice text, uint64_t *offset);
void fl_coco_found_free(fl_coco_found *found);

/* The object of one of the three lists that is being read. */
typedef struct fl_coco_item {
    int key, inner_key;
    unsigned seen; /* a bit for each key whose value was good */
    int64_t id, image_id, category_id, width, height, is_crowd;
    uint64_t name, shape, points;
    double bbox[4];
    int64_t size[2];
    size_t bbox_count, finite_count, size_count;
    bool is_runs, has_counts, has_outline, has_bad_points;
    const char *fault; /* the first, which waits for the id */
    int64_t limit;     /* that the fault is past, or 0 */
} fl_coco_item;

/* It starts zeroed, but for `with_shapes`. */
typedef struct fl_coco_reader {
    bool with_shapes;
    fl_coco_found found;
    fl_arena arena;
    fl_json_parser *parser;
    uint64_t fed_bytes, event_end; /* the parser holds what lies between them */
    int list;
    unsigned seen_lists;
    fl_coco_item item;
    fl_strings texts; /* of the item: its coco_url, its caption, or the names of its keypoints */
} fl_coco_reader;

typedef struct fl_coco_shown_id {
    char text[128];
} fl_coco_shown_id;

/* As messages show them. `text` is the id's, or NULL if it is a number. */
fl_coco_shown_id fl_coco_show_id(int64_t id, const char *text);
fl_coco_shown_id fl_coco_show_annotation(int64_t id);

/* The first piece has at least three bytes, unless it is the whole file. */
fl_status fl_coco_reader_feed(fl_coco_reader *reader, fl_bytes piece, fl_error *err);
/* Fills in an empty index, which needs freeing even if this fails. */
fl_status fl_coco_reader_finish(fl_coco_reader *reader, fl_coco_index *out, fl_error *err);
void fl_coco_reader_free(fl_coco_reader *reader);

/* The last part of fl_coco_reader_finish(). It reorders `found`, with scratch from `arena`. */
fl_status fl_coco_assemble(fl_coco_found *found, fl_arena *arena, fl_coco_index *out,
                           fl_error *err);

#endif
