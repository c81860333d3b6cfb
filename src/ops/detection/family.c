#include "ops/detection/family.h"

const fl_op_type *const fl_detection_ops[] = {
    &fl_op_annotate,
    &fl_op_decode_mask,
    &fl_op_random_vertical_flip,
    &fl_op_random_shortest_size,
    &fl_op_random_iou_crop,
    &fl_op_sanitize_bounding_boxes,
    &fl_op_match_anchors,
    &fl_op_pad_images,
    &fl_op_pad_boxes,
    NULL,
};

fl_status fl_args_one_name(const fl_args *args, const char *name, const char **out, fl_error *err) {
    fl_names names = {1, out};
    FL_TRY(fl_args_names(args, name, &names, err));
    if (names.count != 1)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s takes one name", name);
    *out = names.at[0];
    return FL_OK;
}

fl_status fl_args_list(const fl_args *args, const char *name, size_t most, double low, double high,
                       const double **out, size_t *count, fl_error *err) {
    const fl_arg *arg = fl_args_find(args, name);
    if (!arg)
        return FL_OK;
    if (!arg->numbers || arg->count < 1 || arg->count > most)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s takes 1 to %zu numbers", name, most);
    double *copy = fl_arena_alloc(args->arena, arg->count, sizeof *copy);
    if (!copy)
        return fl_fail_memory(err);
    for (size_t i = 0; i < arg->count; i++) {
        copy[i] = arg->numbers[i];
        if (!(copy[i] >= low && copy[i] <= high))
            return fl_fail(err, FL_ERR_ARGUMENT, "%s must be from %.10g to %.10g, not %.10g", name,
                           low, high, copy[i]);
    }
    *out = copy;
    *count = arg->count;
    return FL_OK;
}
