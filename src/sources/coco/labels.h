/* The label of each category of a COCO file, and the name of each label. */
#ifndef FL_SOURCES_COCO_LABELS_H
#define FL_SOURCES_COCO_LABELS_H

#include "sources/coco/index.h"
#include "sources/files/images.h"

/* It starts zeroed, but for `given`. */
typedef struct fl_coco_labels {
    fl_classes given;     /* the caller's */
    int64_t *by_category; /* NULL gives the ids themselves */
    const char **names;   /* or NULL */
    size_t count;
    uint64_t hash; /* of `by_category`, where that follows a training set; else 0 */
    fl_arena arena;
} fl_coco_labels;

/* `uri` is the index's file. Messages do not name it. The names may point into the index. */
fl_status fl_coco_labels_choose(fl_coco_labels *labels, const fl_coco_index *index, const char *uri,
                                const fl_coco_options *options, fl_progress *progress,
                                fl_error *err);
void fl_coco_labels_free(fl_coco_labels *labels);

#endif
