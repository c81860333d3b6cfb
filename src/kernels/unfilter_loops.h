/* The vector form of fl_unfilter(), for each instruction set's file to include.
 *
 * A byte depends on the one to its left, so a row cannot be spread over a vector. Instead each lane
 * takes a row, one pixel behind the lane before it. The result of a step is then the next step's
 * left neighbour as it is, and its upper neighbour when moved up by a lane. Blocks of 16 steps are
 * transposed on their way in and out.
 *
 * The including file defines LANES, the type `lanes` of so many bytes, and these functions:
 *   least, most, minus     the minimum, the maximum, and a difference that stops at 0
 *   mean                   rounded down
 *   choose(mask, a, b)     a where the mask is set
 *   move_up(v, first)      lane i to lane i + 1, and a byte from memory into lane 0
 *   zip_low, zip_high      interleave the halves of each 16 bytes
 *   load_rows, store_rows  vector i holds 16 bytes of row i, then of row i + 16 if there is room.
 *                          The last row is stored first */
#include "base/memory.h"
#include "kernels/unfilter.h"

#define STEPS 16
#define KEPT FL_UNFILTER_MOST_PIXEL_BYTES
#define INLINE __attribute__((always_inline)) static inline

/* Which neighbours each row's filter uses. */
typedef struct filter_masks {
    lanes left, up, corner, is_average;
} filter_masks;

INLINE lanes at_most(lanes a, lanes b) {
    return (lanes)(least(a, b) == a);
}

/* Paeth's predictor is the higher of left and up if the corner is at most a third of the way from
 * the lower to it, the lower from two thirds on, and the corner in between. With the neighbours
 * that a filter ignores set to 0, that gives every filter but the average. */
INLINE lanes predict(const filter_masks *masks, lanes left, lanes up, lanes corner) {
    left &= masks->left;
    up &= masks->up;
    corner &= masks->corner;
    lanes low = least(left, up), high = most(left, up);
    lanes over = minus(corner, low), under = minus(high, corner);
    lanes paeth = choose(at_most(under, minus(over, under)), low, corner);
    paeth = choose(at_most(over, minus(under, over)), high, paeth);
    return choose(masks->is_average, mean(left, up), paeth);
}

INLINE void transpose(lanes block[STEPS]) {
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        lanes zipped[STEPS];
#pragma GCC unroll 8
        for (int i = 0; i < STEPS / 2; i++) {
            zipped[2 * i] = zip_low(block[i], block[i + STEPS / 2]);
            zipped[2 * i + 1] = zip_high(block[i], block[i + STEPS / 2]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < STEPS; i++)
            block[i] = zipped[i];
    }
}

/* Lanes past the last row repeat it, and what they store is then overwritten. */
typedef struct lane_plan {
    size_t in[LANES], out[LANES];
    lanes numbers;
    filter_masks masks;
} lane_plan;

static void plan_lanes(const fl_unfilter_band *band, lane_plan *plan) {
    lanes filters = {0};
    for (size_t lane = 0; lane < LANES; lane++) {
        size_t row = FL_MIN(lane, band->rows - 1);
        plan->in[lane] = row * (band->in_stride_bytes - band->pixel_bytes) + 1;
        plan->out[lane] = row * (band->out_stride_bytes - band->pixel_bytes);
        plan->numbers[lane] = (uint8_t)lane;
        filters[lane] = band->in[row * band->in_stride_bytes];
    }
    plan->masks = (filter_masks){
        .left = (lanes)((filters != FL_ROW_FILTER_NONE) & (filters != FL_ROW_FILTER_UP)),
        .up = (lanes)(filters >= FL_ROW_FILTER_UP),
        .corner = (lanes)(filters == FL_ROW_FILTER_PAETH),
        .is_average = (lanes)(filters == FL_ROW_FILTER_AVERAGE)};
}

/* For at most LANES rows. `back` is the size of a pixel. */
INLINE void unfilter_lanes(const fl_unfilter_band *band, const lane_plan *plan, size_t back) {
    /* The steps of this block, after the last ones of the block before. */
    lanes done[KEPT + STEPS] = {0}, up[KEPT + STEPS] = {0};
    size_t lag = (band->rows - 1) * back, end = band->row_bytes + lag;
    for (size_t at = 0; at < end; at += STEPS) {
        lanes block[STEPS];
        load_rows(band->in + at, plan->in, block);
        transpose(block);
        /* A lane that has yet to reach its row takes zeros, and so gives zeros. */
        if (at < lag)
            for (size_t i = 0; i < STEPS; i++)
                block[i] &= (lanes)(plan->numbers <= (uint8_t)((at + i) / back));
#pragma GCC unroll 16
        for (size_t i = KEPT; i < KEPT + STEPS; i++) {
            up[i] = move_up(done[i - back], band->above + at + i - KEPT);
            block[i - KEPT] += predict(&plan->masks, done[i - back], up[i], up[i - back]);
            done[i] = block[i - KEPT];
        }
#pragma GCC unroll 8
        for (size_t i = KEPT - back; i < KEPT; i++) {
            done[i] = done[STEPS + i];
            up[i] = up[STEPS + i];
        }
        transpose(block);
        store_rows(block, band->out + at, plan->out);
    }
}

static void unfilter(const fl_unfilter_band *whole) {
    fl_unfilter_band band = *whole;
    for (size_t first = 0; first < whole->rows; first += LANES) {
        band.in = whole->in + first * band.in_stride_bytes;
        band.out = whole->out + first * band.out_stride_bytes;
        band.above = first ? band.out - band.out_stride_bytes : whole->above;
        band.rows = FL_MIN(LANES, whole->rows - first);
        lane_plan plan;
        plan_lanes(&band, &plan);
        if (band.pixel_bytes == 1)
            unfilter_lanes(&band, &plan, 1);
        else if (band.pixel_bytes == 3)
            unfilter_lanes(&band, &plan, 3);
        else if (band.pixel_bytes == 4)
            unfilter_lanes(&band, &plan, 4);
        else
            unfilter_lanes(&band, &plan, band.pixel_bytes);
    }
}
