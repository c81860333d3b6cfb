/* Finds the images of a YOLO dataset, and the label file of each. That has the image's name with
 * ".txt", and lies in the folder "labels" in place of the last "images", or else beside it. */
#ifndef FL_SOURCES_YOLO_PAIRS_H
#define FL_SOURCES_YOLO_PAIRS_H

#include "data/extent.h"
#include "sources/progress.h"

typedef struct fl_yolo_file {
    const char *uri; /* NULL for the labels of an image that has none */
    fl_revision revision;
} fl_yolo_file;

typedef struct fl_yolo_pair {
    fl_yolo_file image, labels;
    bool is_listed; /* so its label file may not exist */
} fl_yolo_pair;

/* A zeroed struct is empty. */
typedef struct fl_yolo_pairs {
    fl_yolo_pair *at;
    size_t count, capacity;
    fl_arena arena;
} fl_yolo_pairs;

/* Each place is a folder, or a ".txt" file that lists images. It refuses a folder's label file that
 * has no image, and images that have no label file among them all. On failure too, *out needs
 * freeing. */
fl_status fl_yolo_find_pairs(const char *const *places, size_t count, fl_yolo_pairs *out,
                             fl_error *err);
void fl_yolo_pairs_free(fl_yolo_pairs *pairs);

/* Passes `status` on, and puts the file's name before a failure's message. */
fl_status fl_yolo_blame(const char *uri, fl_status status, fl_error *err);

#endif
