#include "kernels/axis.h"

#include <math.h>
#include <stdlib.h>

/* Pillow adds up its steps, and their rounding errors decide which pixel is the nearest. */
static void place_nearest(fl_axis *axis) {
    double centre = axis->box_start + axis->scale * 0.5;
    for (int32_t i = -axis->start; i < axis->count; i++) {
        if (i >= 0)
            axis->first[axis->is_reversed ? axis->count - 1 - i : i] =
                FL_MIN((int32_t)centre, axis->source_size - 1);
        centre += axis->scale;
    }
    int32_t one_end = axis->first[0], other_end = axis->first[axis->count - 1];
    axis->input_start = FL_MIN(one_end, other_end);
    axis->input_size = FL_MAX(one_end, other_end) + 1 - axis->input_start;
    axis->taps = 1;
}

/* The pixels [*begin, *end) of the source, which the filter covers around `centre`. */
static inline void find_reach(const fl_axis *axis, double centre, int32_t *begin, int32_t *end) {
    static const double supports[] = {[FL_FILTER_BILINEAR] = 1,
                                      [FL_FILTER_BICUBIC] = 2,
                                      [FL_FILTER_LANCZOS] = 3,
                                      [FL_FILTER_BOX] = 0.5,
                                      [FL_FILTER_HAMMING] = 1};
    double support = axis->stretch * supports[axis->filter];
    *begin = FL_MAX((int32_t)(centre - support + 0.5), 0);
    *end = FL_MIN((int32_t)(centre + support + 0.5), axis->source_size);
}

static void place_filter(fl_axis *axis) {
    const fl_axis wanted = *axis;
    int32_t input_start = INT32_MAX, input_end = 0, taps = 0;
    for (int32_t i = 0; i < wanted.count; i++) {
        int32_t begin, end;
        find_reach(&wanted, fl_axis_centre(&wanted, i), &begin, &end);
        /* A box filter can round its way off every pixel. It then has one tap, of no weight. */
        begin = FL_MIN(begin, wanted.source_size - 1);
        end = FL_MAX(end, begin + 1);
        wanted.first[i] = begin;
        input_start = FL_MIN(input_start, begin);
        input_end = FL_MAX(input_end, end);
        taps = FL_MAX(taps, end - begin);
    }
    axis->input_start = input_start;
    axis->input_size = input_end - input_start;
    axis->taps = taps;
}

bool fl_axis_place(fl_axis *axis, fl_arena *arena) {
    double size = axis->box_size > 0 ? axis->box_size : axis->source_size;
    if (size == axis->resized_size && axis->box_start == floor(axis->box_start))
        axis->filter = FL_FILTER_NEAREST;
    axis->scale = size / axis->resized_size;
    axis->stretch = FL_MAX(axis->scale, 1);
    axis->blocks = (axis->count + FL_AXIS_BLOCK - 1) / FL_AXIS_BLOCK;
    int32_t count = axis->count, outputs = axis->blocks * FL_AXIS_BLOCK;
    int32_t *first = axis->first = fl_arena_alloc(arena, (size_t)outputs, sizeof *first);
    if (!first)
        return false;
    if (axis->filter == FL_FILTER_NEAREST)
        place_nearest(axis);
    else
        place_filter(axis);

    /* An output with fewer taps than the rest takes in neighbours, where the filter is zero. */
    int32_t origin = axis->input_start, latest = axis->input_size - axis->taps;
    for (int32_t i = 0; i < count; i++)
        first[i] = FL_MIN(first[i] - origin, latest);
    for (int32_t i = count; i < outputs; i++)
        first[i] = first[count - 1];
    axis->weights = fl_arena_alloc(arena, (size_t)outputs * (size_t)axis->taps, sizeof(int32_t));
    return axis->weights != NULL;
}

static double filter_at(fl_filter filter, double offset) {
    double x = fabs(offset);
    if (filter == FL_FILTER_NEAREST)
        return 1;
    if (filter == FL_FILTER_BILINEAR)
        return FL_MAX(1 - x, 0);
    /* Keys' cubic with a = -1/2. */
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double window_at(fl_filter filter, double offset) {
    double x = fabs(offset);
    if (filter == FL_FILTER_BOX)
        return offset > -0.5 && offset <= 0.5;
    if (filter == FL_FILTER_LANCZOS)
        return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    /* Pillow's two constants are floats, and do not add up to 1. */
    return x == 0 ? 1 : x < 1 ? sinc(x) * (0.54F + 0.46F * cos(x * M_PI)) : 0;
}

/* Sines are slow, so this many of an output's values are kept until their total is known. */
#define KEPT_TAPS 256

/* Weighs one block of outputs. The box has a step at each end, so taps out of its reach must be
 * left out by their number. */
static void weigh_windowed(const fl_axis axis, int32_t block) {
    double shrink = 1 / axis.stretch, kept[KEPT_TAPS];
    for (int32_t i = block; i < block + FL_AXIS_BLOCK; i++) {
        double centre = fl_axis_centre(&axis, i), total = 0;
        int32_t first = axis.input_start + axis.first[i], begin, end;
        find_reach(&axis, centre, &begin, &end);
        for (int32_t x = begin; x < end; x++) {
            double value = window_at(axis.filter, (x - centre + 0.5) * shrink);
            total += value;
            if (x - begin < KEPT_TAPS)
                kept[x - begin] = value;
        }
        int32_t *weights = fl_axis_weights(&axis, i);
        for (int32_t x = first; x < first + axis.taps; x++, weights += FL_AXIS_BLOCK) {
            double weight = 0;
            if (x >= begin && x < end && total != 0) {
                weight = x - begin < KEPT_TAPS
                             ? kept[x - begin]
                             : window_at(axis.filter, (x - centre + 0.5) * shrink);
                weight = weight / total * (1 << FL_WEIGHT_BITS);
            }
            *weights = (int32_t)(weight + copysign(0.5, weight));
        }
    }
}

void fl_axis_weigh_block(const fl_axis *axis, int32_t block) {
    weigh_windowed(*axis, block);
}

void fl_axis_weigh(fl_axis *axis) {
    const fl_axis placed = *axis;
    if (placed.filter > FL_FILTER_BICUBIC) {
        for (int32_t i = 0; i < placed.blocks * FL_AXIS_BLOCK; i += FL_AXIS_BLOCK)
            weigh_windowed(placed, i);
        return;
    }
    double shrink = 1 / placed.stretch;
    for (int32_t i = 0; i < placed.blocks * FL_AXIS_BLOCK; i++) {
        double centre = fl_axis_centre(&placed, i), total = 0;
        int32_t first = placed.input_start + placed.first[i];
        for (int32_t t = 0; t < placed.taps; t++)
            total += filter_at(placed.filter, (first + t - centre + 0.5) * shrink);
        double unit = (1 << FL_WEIGHT_BITS) / total;
        int32_t *weights = fl_axis_weights(&placed, i);
        for (int32_t t = 0; t < placed.taps; t++) {
            double weight = filter_at(placed.filter, (first + t - centre + 0.5) * shrink) * unit;
            weights[(size_t)t * FL_AXIS_BLOCK] = (int32_t)(weight + copysign(0.5, weight));
        }
    }
}

static int32_t spread_within(const int32_t *first, int32_t outputs, int32_t group) {
    int32_t spread = 0;
    for (int32_t i = 0; i < outputs; i += group)
        spread = FL_MAX(spread, abs(first[i + group - 1] - first[i]));
    return spread;
}

bool fl_axis_group(fl_axis *axis, fl_arena *arena) {
    const int32_t *first = axis->first;
    int32_t outputs = axis->blocks * FL_AXIS_BLOCK;
    int32_t most_spread = FL_LOAD_BYTES - FL_MIN(axis->taps, FL_LOAD_TAPS);
    int32_t group = FL_AXIS_BLOCK;
    if (spread_within(first, outputs, group) > most_spread)
        group = spread_within(first, outputs, group / 2) > most_spread ? 1 : group / 2;
    axis->group = group;
    axis->leftmost = axis->is_reversed ? group - 1 : 0;
    if (group == 1)
        return true;

    axis->picks = fl_arena_alloc(arena, (size_t)outputs, FL_LOAD_TAPS * sizeof *axis->picks);
    if (!axis->picks)
        return false;
    for (int32_t i = 0; i < outputs; i += FL_AXIS_BLOCK / 2) {
        uint32_t *restrict half = fl_axis_picks(axis, i);
        int32_t origin = first[(i & -group) + axis->leftmost];
        for (int32_t t = 0; t < FL_LOAD_TAPS; t++)
            for (int32_t k = 0; k < FL_AXIS_BLOCK / 2; k++)
                half[t * FL_AXIS_BLOCK + k] = FL_PICK_BYTE + (uint32_t)(first[i + k] - origin + t);
    }
    return true;
}
