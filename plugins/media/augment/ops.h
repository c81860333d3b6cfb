/* The augmentations. Saved states depend on the order of their draws. */
#ifndef MEDIA_AUGMENT_OPS_H
#define MEDIA_AUGMENT_OPS_H

#include "common/api.h"

extern const fl_plugin_type spec_augment_type, gain_type, speed_perturbation_type, add_noise_type;

#endif
