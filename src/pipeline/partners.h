/* Other rows that an operation combines a sample with, as a mosaic does. The sample's random key
 * draws them from the dataset that the operation was added to, so they are of its rows alone,
 * follow its weights, and go through the operations that come before. They are read together with
 * the sample. */
#ifndef FL_PIPELINE_PARTNERS_H
#define FL_PIPELINE_PARTNERS_H

#include "pipeline/dataset.h"

/* Gives an operation that takes partners the dataset that it is about to be added to. */
fl_status fl_offer_partners(const fl_dataset *data, fl_op *op, fl_error *err);
/* Refuses, in the name of `call`, a dataset whose samples have partners already. */
fl_status fl_refuse_partners(const fl_dataset *data, const char *call, fl_error *err);

/* These are for a plan that has a `partnered` operation. */
/* Draws the partners, and plans their reads. */
fl_status fl_start_partners(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                            fl_error *err);
/* Takes them as far as their last view. FL_PENDING if one needs more reads. */
fl_status fl_run_partners(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                          const fl_op_env *env, fl_error *err);
/* Makes those views, with their work still to be done, the partners of the sample's own. */
fl_status fl_open_partners(const fl_plan *plan, const fl_ticket *ticket, fl_view *view,
                           fl_error *err);

#endif
