/* What the operations that mix the samples of a batch share: their checks, and the labels. */
#ifndef FL_OPS_AUGMENT_MIXING_H
#define FL_OPS_AUGMENT_MIXING_H

#include "ops/op.h"

typedef enum fl_mix_layout {
    FL_MIX_CHW,
    FL_MIX_HWC,
    FL_MIX_UNKNOWN
} fl_mix_layout;

/* Such an operation's parameters start with these. */
typedef struct fl_mix_options {
    const char *labels;
    int32_t class_count; /* 0 if it was not given */
    double smoothing;
    bool is_multi_label; /* each label is a yes or no of its own, and is smoothed towards 0.5 */
    fl_mix_layout layout;
    /* What the operation may do: */
    bool blends, pastes;
    bool blends_levels; /* of uint8 too */
    bool takes_shares;  /* as labels that it smooths */
} fl_mix_options;

#define FL_MIX_PARAMS                                                                              \
    FL_OP_FIELD,                                                                                   \
        {"num_classes", fl_param_integer, FL_AT(fl_mix_options, class_count), 1, 1 << 24},         \
        {"label_smoothing", fl_param_number, FL_AT(fl_mix_options, smoothing), 0, 1}, {            \
        "labels", fl_param_field, FL_AT(fl_mix_options, labels)                                    \
    }
#define FL_MIX_LAYOUT_PARAM                                                                        \
    { "layout", fl_param_choice, FL_AT(fl_mix_options, layout), FL_CHOICES("chw", "hwc") }
#define FL_MIX_DEFAULTS .labels = "label", .layout = FL_MIX_UNKNOWN

/* For an operation's `parse` and `check`. */
fl_status fl_mix_parse(fl_op *op, const fl_args *args, fl_error *err);
fl_status fl_mix_check(const fl_op *op, fl_schema *schema, fl_error *err);

/* A stacked field. Each sample is planes of rows of pixels; unless something is pasted into it, it
 * counts as one row of single items. */
typedef struct fl_mix_field {
    fl_value type; /* of one */
    uint8_t *data;
    size_t planes, height, width, pixel_bytes;
} fl_mix_field;

/* Checks the batch, and makes its labels smoothed float32 shares of the classes. */
fl_status fl_mix_open(const fl_op *op, fl_batch_call *call, fl_mix_field *images,
                      fl_mix_field *labels, fl_error *err);

/* A sample's share of its blend. A very small one changes no float, and its subnormal products
 * would be very slow, so it is 0. */
double fl_mix_draw_share(fl_rng *rng, double alpha);

#endif
