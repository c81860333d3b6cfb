/* Keeps the fields of a sample from coming apart as its images are cropped, flipped and warped. */
#ifndef FL_PIPELINE_ALIGNMENT_H
#define FL_PIPELINE_ALIGNMENT_H

#include "pipeline/plan.h"

/* Refuses `added` as the operation after `base`, if it would misalign two images. */
fl_status fl_check_alignment(const fl_plan *base, const fl_op *added, fl_error *err);
/* Refuses `added` as an operation on batches of the plan's samples, if it would mix one of several
 * images that together() has kept aligned. */
fl_status fl_check_mixing(const fl_plan *plan, const fl_op *added, fl_error *err);
/* Whether it decodes an image and is set to apply the EXIF orientation. */
bool fl_turns_image(const fl_plan_op *entry);
/* Has each mask and depth map turned by its own EXIF data where its image is by its own. */
void fl_orient_maps(fl_plan *plan);
/* Whether samples with this schema may have a field for fl_check_left_behind() to find. */
bool fl_may_leave_behind(const fl_schema *schema);
/* Refuses a sample in which a mask, boxes or the like would not follow the view that starts at
 * `first`, as they have no role. It takes the view as it is opened. */
fl_status fl_check_left_behind(const fl_plan *plan, const fl_plan_op *first,
                               const fl_sample *sample, const fl_view *view, fl_error *err);
/* Before an operation of together(): refuses an image that its draw would cut at
 * another place than the first image, as its size differs, or does not fit their scales. */
fl_status fl_check_shared_size(const fl_plan_op *entry, fl_sample *sample, const fl_view *view,
                               fl_error *err);

#endif
