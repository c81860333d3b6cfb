/* Turns the hue of pixels, and scales their saturation and their value, in one pass with no 8-bit
 * HSV in between. The result does not depend on the instruction set. */
#ifndef FL_KERNELS_HSV_H
#define FL_KERNELS_HSV_H

#include "base/cpu.h"

#include <stddef.h>

/* Hues are counted in this many steps to a sixth of the circle. */
#define FL_HUE_SECTOR 4096
/* The gains are less than this. */
#define FL_MAX_HSV_GAIN 4

typedef struct fl_hsv_change {
    uint16_t turn;              /* less than 6 * FL_HUE_SECTOR */
    uint16_t saturation, value; /* the gains, times 2^14 */
} fl_hsv_change;

/* `turn` is a share of the circle, from -1 to 1. */
fl_hsv_change fl_hsv_change_of(double turn, double saturation, double value);

/* In place. The three planes may be one, for grey. `isa` must be supported. */
void fl_change_hsv(fl_isa isa, uint8_t *const planes[3], size_t count, fl_hsv_change change);

/* It does whole vectors, and returns how many pixels those hold. */
size_t fl_change_hsv_avx2(uint8_t *const planes[3], size_t count, fl_hsv_change change);

#endif
