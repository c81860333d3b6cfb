/* The changes that policies choose from, and the sub-policies of AutoAugment. */
#ifndef FL_OPS_AUGMENT_SUB_POLICIES_H
#define FL_OPS_AUGMENT_SUB_POLICIES_H

#include <stddef.h>
#include <stdint.h>

/* Saved states depend on this order. */
typedef enum fl_change {
    FL_CHANGE_IDENTITY,
    FL_CHANGE_SHEAR_X,
    FL_CHANGE_SHEAR_Y,
    FL_CHANGE_TRANSLATE_X,
    FL_CHANGE_TRANSLATE_Y,
    FL_CHANGE_ROTATE,
    FL_CHANGE_BRIGHTNESS,
    FL_CHANGE_COLOR,
    FL_CHANGE_CONTRAST,
    FL_CHANGE_SHARPNESS,
    FL_CHANGE_POSTERIZE,
    FL_CHANGE_SOLARIZE,
    FL_CHANGE_AUTOCONTRAST,
    FL_CHANGE_EQUALIZE,
    FL_CHANGE_INVERT, /* torchvision's RandAugment has those before it */
    /* Only timm has these. */
    FL_CHANGE_SOLARIZE_ADD,
    FL_CHANGE_DESATURATE,
    FL_CHANGE_BLUR,
    FL_CHANGE_RANDOM_BLUR,
} fl_change;

typedef struct fl_policy_change {
    fl_change change;
    uint8_t tenths; /* of a probability */
    uint8_t magnitude;
} fl_policy_change;

/* An image gets the two changes of one sub-policy. */
typedef struct fl_sub_policies {
    const fl_policy_change (*at)[2];
    size_t count;
} fl_sub_policies;

/* From Cubuk et al., "AutoAugment: Learning Augmentation Strategies from Data" (2019). */
extern const fl_sub_policies fl_imagenet_policies, fl_cifar10_policies, fl_svhn_policies;
/* EfficientNet's, and the 3-Augment of Touvron et al., "DeiT III" (2022), with timm's figures. */
extern const fl_sub_policies fl_v0_policies, fl_three_augment_policies;

#endif
