/* Adding operations that hold others. */
#include "pipeline/dataset.h"

/* A sequence never becomes a step: the operations that it holds do. */
static fl_status add_op(const fl_dataset *data, fl_op *op, fl_dataset **out, fl_error *err) {
    if (!op->type->is_sequence) {
        fl_ref(&op->refs);
        return fl_dataset_adopt_op(data, FL_OK, op, out, err);
    }
    fl_status status = FL_OK;
    *out = fl_dataset_retain(data);
    for (size_t i = 0; status == FL_OK && i < op->held_count; i++) {
        fl_dataset *before = *out;
        status = add_op(before, op->held[i], out, err);
        fl_dataset_release(before);
    }
    return status;
}

fl_status fl_dataset_map_nested(const fl_dataset *data, const fl_op_spec *op, fl_dataset **out,
                                fl_error *err) {
    fl_op *made;
    *out = NULL;
    FL_TRY(fl_op_create_nested(op, &made, err));
    fl_status status = add_op(data, made, out, err);
    fl_op_release(made);
    return status;
}
