/* Keeps the recordings of one sample in step, where their decoders draw a part of each. */
#ifndef FL_PIPELINE_RECORDINGS_H
#define FL_PIPELINE_RECORDINGS_H

#include "pipeline/plan.h"

/* For the plan's last operation. Decoders of one kind make the same draws on different files, such
 * as two cameras, and their own on the same file. Those of two kinds cannot share a draw, and are
 * refused. */
fl_status fl_align_recordings(fl_plan *plan, fl_error *err);

#endif
