/* The operations that augment images. */
#ifndef FL_OPS_AUGMENT_FAMILY_H
#define FL_OPS_AUGMENT_FAMILY_H

#include "ops/op.h"

/* Refuses an image that has boxes or masks, for an operation that cannot take them along. */
fl_status fl_refuse_annotated(const fl_schema *schema, const char *field, fl_error *err);

#endif
