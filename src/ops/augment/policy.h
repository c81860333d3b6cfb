/* What all policies check: that the image has 1 or 3 channels, and that the fill suits it. */
#ifndef FL_OPS_AUGMENT_POLICY_H
#define FL_OPS_AUGMENT_POLICY_H

#include "ops/augment/affine.h"

/* It refuses with `status`. */
fl_status fl_check_policy_channels(const fl_warp_options *options, int64_t channels,
                                   fl_status status, fl_error *err);
/* The same as the `reshape` of an operation whose parameters start with an fl_warp_options. */
fl_status fl_reshape_policy(const fl_op *op, fl_value *type, fl_error *err);

#endif
