/* Written in the compiler's own vectors, which every CPU has at this width. Most anchors are small,
 * so passing over the blocks that a box does not touch saves more than wider vectors would. */
#include "kernels/overlap.h"

#include <string.h>

#define LANES 4
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));

bool fl_anchors_pack(const float *boxes, size_t count, fl_arena *arena, fl_anchors *out) {
    *out = (fl_anchors){NULL, count, (count + FL_ANCHOR_BLOCK - 1) / FL_ANCHOR_BLOCK};
    out->blocks = fl_arena_alloc(arena, out->block_count, sizeof *out->blocks);
    if (!out->blocks)
        return false;
    /* The last anchor fills its block, and its copies never come first. */
    for (size_t i = 0; i < out->block_count * FL_ANCHOR_BLOCK; i++) {
        const float *box = boxes + 4 * FL_MIN(i, count - 1);
        fl_anchor_block *block = &out->blocks[i / FL_ANCHOR_BLOCK];
        size_t lane = i % FL_ANCHOR_BLOCK;
        block->areas[lane] = (box[2] - box[0]) * (box[3] - box[1]);
        for (size_t side = 0; side < 4; side++) {
            block->sides[side][lane] = box[side];
            if (lane == 0 || (box[side] < block->bounds[side]) == (side < 2))
                block->bounds[side] = box[side];
        }
    }
    return true;
}

static floats load(const void *from) {
    floats loaded;
    memcpy(&loaded, from, sizeof loaded);
    return loaded;
}

static ints choose(ints is_first, ints first, ints second) {
    return (is_first & first) | (~is_first & second);
}

static floats larger(floats a, floats b) {
    return (floats)choose(a > b, (ints)a, (ints)b);
}

static floats smaller(floats a, floats b) {
    return (floats)choose(a < b, (ints)a, (ints)b);
}

int32_t fl_anchors_compare(const fl_anchors *anchors, const float box[4], int32_t index,
                           float *best, int32_t *matches) {
    const floats zero = {0};
    const floats left = zero + box[0], top = zero + box[1];
    const floats right = zero + box[2], bottom = zero + box[3];
    const floats area = (right - left) * (bottom - top);
    if (!(box[0] < box[2] && box[1] < box[3]))
        return -1;
    floats most = zero;
    ints most_at = {0};
    for (size_t b = 0; b < anchors->block_count; b++) {
        const fl_anchor_block *block = &anchors->blocks[b];
        if (box[0] >= block->bounds[2] || box[1] >= block->bounds[3] ||
            box[2] <= block->bounds[0] || box[3] <= block->bounds[1])
            continue;
        for (size_t lane = 0; lane < FL_ANCHOR_BLOCK; lane += LANES) {
            size_t at = b * FL_ANCHOR_BLOCK + lane;
            floats width = smaller(right, load(block->sides[2] + lane)) -
                           larger(left, load(block->sides[0] + lane));
            floats height = smaller(bottom, load(block->sides[3] + lane)) -
                            larger(top, load(block->sides[1] + lane));
            floats shared = larger(width, zero) * larger(height, zero);
            floats share = shared / (area + load(block->areas + lane) - shared);
            floats before = load(best + at), after = larger(share, before);
            ints chosen = choose(share > before, (ints){0} + index, (ints)load(matches + at));
            memcpy(best + at, &after, sizeof after);
            memcpy(matches + at, &chosen, sizeof chosen);
            most_at = choose(share > most, (ints){0, 1, 2, 3} + (int32_t)at, most_at);
            most = larger(share, most);
        }
    }
    int winner = 0;
    for (int lane = 1; lane < LANES; lane++)
        if (most[lane] > most[winner] ||
            (most[lane] == most[winner] && most_at[lane] < most_at[winner]))
            winner = lane;
    return most[winner] > 0 ? most_at[winner] : -1;
}
