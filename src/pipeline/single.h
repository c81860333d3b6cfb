/* Operations on one image at a time, which the caller hands in. It is for language bindings. */
#ifndef FL_PIPELINE_SINGLE_H
#define FL_PIPELINE_SINGLE_H

#include "pipeline/dataset.h"

/* A dataset with no rows, for operations to be added to. Its one field is "image": a file's bytes
 * if `channels` is 0, or else uint8[?, ?, channels]. */
fl_status fl_dataset_blank(int64_t channels, fl_dataset **out, fl_error *err);

/* Takes `image`, or if that is NULL the file at `path`, through the operations of a blank dataset.
 * `sample` is empty, with its arena set, and the result may point into `image`. `entry_points` may
 * be NULL. Any thread. */
fl_status fl_dataset_apply(const fl_dataset *blank, const fl_value *image, const char *path,
                           uint64_t random_key, fl_keyed *entry_points, fl_sample *sample,
                           fl_error *err);

#endif
