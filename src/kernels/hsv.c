#include "kernels/hsv.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

#define CIRCLE (6 * FL_HUE_SECTOR)

static uint16_t fixed_gain(double gain) {
    return (uint16_t)fmin(rint(gain * (1 << 14)), UINT16_MAX);
}

fl_hsv_change fl_hsv_change_of(double turn, double saturation, double value) {
    return (fl_hsv_change){(uint16_t)((int32_t)rint((turn + 1) * CIRCLE) % CIRCLE),
                           fixed_gain(saturation), fixed_gain(value)};
}

/* A channel is at the value while the hue is within a sector of its own, and a chroma lower from
 * two sectors on. `value` is in 64ths of a level, and `chroma` in 256ths. */
static inline uint8_t level_at(int32_t distance, int32_t value, int32_t chroma) {
    int32_t fall = FL_MIN(FL_MAX(distance - FL_HUE_SECTOR, 0), FL_HUE_SECTOR);
    return (uint8_t)((value + 32 - (chroma * fall >> 14)) >> 6);
}

/* The specification. It has no branches, so that the compiler can vectorise it. */
static void change_pixels(uint8_t *red, uint8_t *green, uint8_t *blue, size_t count,
                          fl_hsv_change change) {
    const float gain = 4.0F * change.saturation;
    for (size_t i = 0; i < count; i++) {
        int32_t r = red[i], g = green[i], b = blue[i];
        int32_t high = FL_MAX(FL_MAX(r, g), b), spread = high - FL_MIN(FL_MIN(r, g), b);
        int32_t offset = r == high ? g - b : g == high ? b - r : r - g;
        int32_t primary = r == high ? CIRCLE : g == high ? 2 * FL_HUE_SECTOR : 4 * FL_HUE_SECTOR;
        /* Both quotients come from one division. */
        float share = 1 / (float)FL_MAX(high * spread, 1);
        int32_t saturation = (int32_t)((float)(spread * spread) * share * gain);
        int32_t hue = (int32_t)((float)(offset * high) * share * FL_HUE_SECTOR);
        hue += primary + change.turn;
        hue -= hue >= CIRCLE ? CIRCLE : 0;
        hue -= hue >= CIRCLE ? CIRCLE : 0;
        int32_t value = FL_MIN(high * change.value >> 8, 255 << 6);
        int32_t chroma =
            (int32_t)((uint32_t)(4 * value) * (uint32_t)FL_MIN(saturation, UINT16_MAX) >> 16);
        red[i] = level_at(FL_MIN(hue, CIRCLE - hue), value, chroma);
        green[i] = level_at(abs(hue - 2 * FL_HUE_SECTOR), value, chroma);
        blue[i] = level_at(abs(hue - 4 * FL_HUE_SECTOR), value, chroma);
    }
}

void fl_change_hsv(fl_isa isa, uint8_t *const planes[3], size_t count, fl_hsv_change change) {
    size_t done = 0;
#if defined(__x86_64__)
    if (fl_isa_has_avx2(isa))
        done = fl_change_hsv_avx2(planes, count, change);
#else
    (void)isa;
#endif
    change_pixels(planes[0] + done, planes[1] + done, planes[2] + done, count - done, change);
}
