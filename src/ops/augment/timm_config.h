/* timm's strings for a policy, such as "rand-m9-mstd0.5-inc1", and its names for the changes. */
#ifndef FL_OPS_AUGMENT_TIMM_CONFIG_H
#define FL_OPS_AUGMENT_TIMM_CONFIG_H

#include "base/error.h"
#include "ops/augment/sub_policies.h"

#include <stdbool.h>

/* timm has several rules for turning a magnitude into the amount of some changes. */
typedef enum fl_timm_rule {
    FL_TIMM_PLAIN,
    FL_TIMM_INCREASING, /* the change grows with the magnitude */
    FL_TIMM_ORIGINAL,   /* posterizing keeps from 4 to 8 bits */
    FL_TIMM_ABSOLUTE,   /* a shift is in whole pixels of the shorter side at the top magnitude */
} fl_timm_rule;

typedef struct fl_timm_choice {
    fl_change change;
    fl_timm_rule rule;
    double weight;
} fl_timm_choice;

#define FL_TIMM_MAX_CHOICES 64
#define FL_TIMM_MAX_CHAINS 100

typedef struct fl_timm_config {
    enum {
        FL_TIMM_RAND,
        FL_TIMM_AUGMIX,
        FL_TIMM_AUTO
    } kind;
    double magnitude, most_magnitude;
    double deviation; /* of the magnitude; INFINITY draws it evenly from 0 up */
    double chance;    /* of each change that is chosen */

    /* RandAugment and AugMix: */
    double depth; /* how many changes follow each other; in AugMix, 0 draws from 1 to 3 */
    fl_timm_choice choices[FL_TIMM_MAX_CHOICES];
    size_t choice_count;
    bool is_weighted; /* and then no choice is made twice */

    /* AugMix: */
    double width, alpha, is_blended;

    /* AutoAugment: */
    const fl_sub_policies *sub_policies;
    fl_timm_rule posterize_rule;
} fl_timm_config;

/* The caller's own changes, in place of those that a string names. */
typedef struct fl_timm_transforms {
    const char **names; /* or NULL */
    size_t count;
    const double *weights; /* or NULL */
} fl_timm_transforms;

/* It refuses the parts of a string that timm would pass over in silence. */
fl_status fl_timm_config_parse(const char *text, fl_timm_transforms own, fl_timm_config *out,
                               fl_error *err);

#endif
