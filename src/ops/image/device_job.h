/* Describes the work that is left in a view as a job for a device.
 * kernels/cuda/layout.h has the form. The view has three channels of 8 bits. */
#ifndef FL_OPS_IMAGE_DEVICE_JOB_H
#define FL_OPS_IMAGE_DEVICE_JOB_H

#include "ops/view.h"

/* A clean baseline JPEG is left to the device. Any other image is decoded here, with its errors,
 * and only its conversion is left. With `adds_digest`, a JPEG is decoded here as well, so that the
 * device's result can be compared. The job is appended to `stacks`, which may be NULL, if they have
 * room. */
fl_status fl_device_job_of(fl_view *view, bool adds_digest, fl_stacks *stacks, fl_bytes *job,
                           fl_error *err);

#endif
