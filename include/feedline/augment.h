/* Operations that hold other operations. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_AUGMENT_H
#define FEEDLINE_AUGMENT_H

/* An operation as fl_dataset_map() takes it, with those that it holds. */
typedef struct fl_op_spec {
    const char *name;
    const fl_arg *args;
    size_t arg_count;
    const struct fl_op_spec *ops;
    size_t op_count;
} fl_op_spec;

/* As fl_dataset_map(), for any operation. Nothing that `op` points to is kept. These hold others,
 * at most 16 deep:
 * - "compose" runs them one after another;
 * - "random_apply" does so with probability `p`;
 * - "random_choice" runs one, by the weights `p`;
 * - "views" runs each on the image `field`, and puts its result in the field of that place in
 *   `names`. */
FL_API fl_status fl_dataset_map_nested(const fl_dataset *data, const fl_op_spec *op,
                                       fl_dataset **out, fl_error *err);

#endif
