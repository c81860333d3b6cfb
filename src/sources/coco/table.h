/* The table over an fl_coco_index, which other formats of boxes share. */
#ifndef FL_SOURCES_COCO_TABLE_H
#define FL_SOURCES_COCO_TABLE_H

#include "sources/coco/labels.h"
#include "sources/coco/reader.h"
#include "sources/table.h"

typedef struct fl_coco_table {
    fl_table base;
    fl_table_ops ops;
    fl_arena arena; /* holds the texts */
    fl_slice root;  /* of the images' names, with no slash at its end */
    fl_coco_index index;
    fl_coco_labels labels;
    bool has_backslashes; /* between folders, in the names of the images */
    bool drops_folders;   /* of those names, as `root` holds the files themselves */
    bool has_keypoints;
} fl_coco_table;

/* For fl_table_conclude(), or NULL. */
fl_coco_table *fl_coco_table_create(const char *name, bool has_masks);
/* Takes the rows and the fingerprint from the index. */
void fl_coco_count_rows(fl_coco_table *table);
/* Makes the schema that of boxes. The index, the root and the location are set. */
fl_status fl_coco_add_fields(fl_coco_table *table, fl_error *err);

/* An image's own fields: its file, and then "image_id" and "orig_size". */
fl_status fl_coco_load_file(const fl_coco_table *table, size_t image, fl_sample *sample,
                            fl_error *err);
fl_status fl_coco_load_facts(const fl_coco_table *table, size_t image, fl_sample *sample,
                             fl_error *err);
fl_status fl_coco_add_facts(fl_coco_table *table, fl_error *err);

typedef enum fl_caption_choice {
    FL_CAPTIONS_UNSTATED,
    FL_CAPTIONS_ALL,    /* a list in each image's row */
    FL_CAPTIONS_RANDOM, /* one of them */
    FL_CAPTIONS_EACH,   /* a row for each */
} fl_caption_choice;

/* In place of fl_coco_add_fields(), for a file of captions. */
fl_status fl_coco_add_captions(fl_coco_table *table, fl_caption_choice choice, fl_error *err);

#endif
