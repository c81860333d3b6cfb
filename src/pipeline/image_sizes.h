/* The sizes of a table's images, and its rows grouped by their shape. */
#ifndef FL_PIPELINE_IMAGE_SIZES_H
#define FL_PIPELINE_IMAGE_SIZES_H

#include "pipeline/dataset.h"

/* Of a field that holds pixels or an image file. Of an extent, it reads only the start, where that
 * is enough. It may wait. */
fl_status fl_read_image_size(fl_field *field, const fl_decode_options *options, fl_arena *arena,
                             fl_size *out, fl_error *err);
/* The first resize_to_bucket, or NULL. */
const fl_plan_op *fl_plan_bucket_op(const fl_plan *plan);
/* By the buckets of that operation, or with none, by ranges of aspect ratios. */
fl_status fl_dataset_group_shapes(const fl_dataset *data, fl_groups *groups, fl_error *err);

#endif
