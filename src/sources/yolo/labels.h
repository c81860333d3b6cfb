/* YOLO's label files. Each line is one object: its class, and then one of
 *
 *     the centre, the width and the height of its box
 *     that, and x, y and perhaps a visibility for each of its keypoints
 *     x and y for each of three or more points of its outline
 *
 * with all coordinates as shares of the image's sides. */
#ifndef FL_SOURCES_YOLO_LABELS_H
#define FL_SOURCES_YOLO_LABELS_H

#include "sources/coco/reader.h"

typedef struct fl_yolo_layout {
    size_t class_count;                 /* 0 allows any class */
    int32_t point_count, point_numbers; /* kpt_shape, or zeros */
    bool with_shapes;
} fl_yolo_layout;

/* A pose with no visibilities has as many numbers as a polygon, so only many lines can tell which
 * they are. This counts those that were read as polygons. */
typedef struct fl_yolo_tally {
    size_t polygon_count;
    size_t pose_count;   /* of those that look like a box with keypoints */
    size_t number_count; /* on each line, or SIZE_MAX if they differ */
} fl_yolo_tally;

/* Refuses polygons that all have one length, and most of which look like poses. */
fl_status fl_yolo_refuse_poses(const fl_yolo_tally *tally, fl_error *err);

/* Adds the objects of a file to `found`, in pixels, as those of its last image. Errors start with
 * the line, and do not name the file. */
fl_status fl_yolo_read_labels(fl_bytes file, const fl_yolo_layout *layout, fl_coco_found *found,
                              fl_yolo_tally *tally, fl_error *err);

/* Calls `visit` with each line of a text file that is not blank, without the spaces around it.
 * It puts the line's number before an error's message. */
fl_status fl_visit_lines(fl_bytes file,
                         fl_status (*visit)(void *user, fl_slice line, fl_error *err), void *user,
                         fl_error *err);

#endif
