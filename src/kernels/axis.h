/* Which source pixels make each resized pixel along one axis, and with what weights.
 *
 * The weights are Pillow's, to the last of their 22 bits. Fewer bits would do but for ties: from
 * 192 to 224 pixels, one sum in 14 falls on a half, and the weights' own rounding decides it. */
#ifndef FL_KERNELS_AXIS_H
#define FL_KERNELS_AXIS_H

#include "kernels/render.h"

#define FL_WEIGHT_BITS 22
/* Outputs are stored in blocks of this many. The last output is repeated to fill its block. */
#define FL_AXIS_BLOCK 8
#define FL_LOAD_TAPS 4
#define FL_LOAD_BYTES 16
/* The shuffle that widens byte 0. Adding n to it picks byte n. */
#define FL_PICK_BYTE UINT32_C(0x80808000)

typedef struct fl_axis_digits fl_axis_digits;

typedef struct fl_axis {
    /* What is wanted: the places [start, start + count) of the resized axis. */
    fl_filter filter;
    int32_t source_size, resized_size;
    int32_t start, count;
    bool is_reversed;
    double box_start, box_size; /* the part of the source that is resized; both 0 for all of it */

    /* Output i is the sum over t < taps of input[first[i] + t] * fl_axis_weights(axis, i)[t *
     * FL_AXIS_BLOCK]. No tap lies outside the input, which is a run of the source. */
    int32_t input_start, input_size;
    int32_t taps;
    int32_t blocks;
    int32_t *first;
    int32_t *weights;

    double scale;   /* source pixels to a resized one */
    double stretch; /* of the filter, which antialiases a reduction */

    /* For vector kernels. A group is a block, half of one, or one output: the most that find
     * FL_LOAD_TAPS taps in one load, which starts at the tap of the group's output `leftmost`.
     * picks[block][tap][output] is the byte shuffle that widens a pixel from there to 32 bits. */
    int32_t group, leftmost;
    uint32_t *picks;
    const fl_axis_digits *digits; /* what AVX-512 has instead, or NULL */
} fl_axis;

/* Fills in the taps, all but the values of their weights. False if memory ran out.
 * An axis that only copies pixels becomes FL_FILTER_NEAREST. */
bool fl_axis_place(fl_axis *axis, fl_arena *arena);
void fl_axis_weigh(fl_axis *axis);
/* The same for the block that starts at this output, with a filter after FL_FILTER_BICUBIC. */
void fl_axis_weigh_block(const fl_axis *axis, int32_t block);
/* Fills in the groups of a placed axis. False if memory ran out. */
bool fl_axis_group(fl_axis *axis, fl_arena *arena);

/* In source pixels. */
static inline double fl_axis_centre(const fl_axis *axis, int32_t output) {
    int32_t last = axis->count - 1;
    output = FL_MIN(output, last);
    return axis->box_start +
           (axis->start + (axis->is_reversed ? last - output : output) + 0.5) * axis->scale;
}

static inline int32_t *fl_axis_weights(const fl_axis *axis, int32_t output) {
    size_t lane = (size_t)output % FL_AXIS_BLOCK;
    return axis->weights + ((size_t)output - lane) * (size_t)axis->taps + lane;
}

static inline uint32_t *fl_axis_picks(const fl_axis *axis, int32_t output) {
    size_t lane = (size_t)output % FL_AXIS_BLOCK;
    return axis->picks + ((size_t)output - lane) * FL_LOAD_TAPS + lane;
}

#endif
