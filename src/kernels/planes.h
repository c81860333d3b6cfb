/* Pillow's operations on whole images, with exactly its bytes. Each channel is worked on alone.
 * Nothing outside an image is touched, and `out` is apart from `in` unless a function says so. */
#ifndef FL_KERNELS_PLANES_H
#define FL_KERNELS_PLANES_H

#include "base/arena.h"
#include "base/cpu.h"

/* Packed planes of 8-bit levels, of 1 to FL_MAX_PIXELS each. */
typedef struct fl_planes {
    uint8_t *levels;
    int32_t width, height, channels;
} fl_planes;

static inline size_t fl_planes_area(fl_planes image) {
    return (size_t)image.width * (size_t)image.height;
}

static inline uint8_t *fl_planes_at(fl_planes image, int32_t channel) {
    return image.levels + (size_t)channel * fl_planes_area(image);
}

/* `out` may be `in`. */
void fl_look_up(const uint8_t *in, size_t count, const uint8_t table[256], uint8_t *out);
/* `count` fits 32 bits. */
void fl_count_levels(const uint8_t *levels, size_t count, uint32_t counts[256]);

/* Writes `width` rows of `height` levels. */
void fl_transpose_planes(fl_planes in, uint8_t *out);
/* ImageFilter.SMOOTH, which leaves the outermost pixels as they are. `isa` must be supported. */
void fl_smooth_planes(fl_isa isa, fl_planes in, uint8_t *out);

#define FL_MAX_REDUCTION 2048

/* Image.reduce(): the mean of each block, of which the last ones may be cut short. The sizes of
 * `out` are those of `in` over the factors, rounded up. False if memory ran out. */
bool fl_reduce_planes(fl_planes in, int32_t factor_x, int32_t factor_y, fl_planes out,
                      fl_arena *arena);

/* Copies a plane to rows that are 2 * border_x longer, with border_y more above and below. */
void fl_surround_plane(fl_planes in, int32_t channel, size_t border_x, size_t border_y,
                       uint8_t *out);
/* Makes the border of such a copy repeat the nearest pixel again. */
void fl_repeat_edges(uint8_t *surrounded, size_t width, size_t height, size_t border_x,
                     size_t border_y);

#endif
