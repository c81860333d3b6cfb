/* What the host sends to a device. A job is the work on one image, and a batch holds jobs. Neither
 * has pointers: a member that ends in `_at` counts bytes from the start of its job or its batch.
 * They are never stored. */
#ifndef FL_KERNELS_CUDA_LAYOUT_H
#define FL_KERNELS_CUDA_LAYOUT_H

#include "kernels/cuda/dialect.h"

/* The kernels, in the order of their launches. */
#define FL_CUDA_EACH_KERNEL(apply)                                                                 \
    apply(weigh) apply(unstuff) apply(decode) apply(color) apply(first_pass) apply(second_pass)
#define FL_CUDA_NUMBER(name) FL_CUDA_KERNEL_##name,

enum {
    FL_CUDA_EACH_KERNEL(FL_CUDA_NUMBER) FL_CUDA_KERNELS
};

enum {
    FL_CUDA_TILE_SIDE = 32,        /* of the pixels that a block takes at a time */
    FL_CUDA_CHUNK_BYTES = 32 * 32, /* of a scan, which a warp unstuffs */
    FL_CUDA_TILE_CHUNKS = FL_CUDA_THREADS / 32,
    FL_CUDA_ALIGNMENT = 16, /* of a batch, a job and their parts */
};

/* As fl_axis. */
typedef struct fl_cuda_axis {
    double scale;
    int32_t filter;
    int32_t start, count, is_reversed;
    int32_t input_start, input_size, taps;
    uint32_t first_at;
    uint32_t given_at;   /* the weights, if they take sines, which differ on a device; or 0 */
    uint32_t weights_at; /* in the scratch memory, as int32_t[taps][count] */
} fl_cuda_axis;

/* Whole chunks of a scan as the file has them, and entry points as fl_jpeg_packed_entries has. */
typedef struct fl_cuda_scan {
    uint32_t bytes_at, chunks; /* with the byte before and the byte after */
    uint32_t stream_at;        /* in the scratch memory: those, unstuffed */
    uint32_t starts_at;        /* where each chunk starts in that, and where the last ends */
    uint32_t row_bits_at;      /* where the first span of each row of the window does */
    uint32_t entries_at, skipped_bits;
    uint8_t widths[4];
    int16_t least[3];
} fl_cuda_scan;

/* The window of MCUs that is decoded. Its samples lie at the start of the scratch memory, in blocks
 * of 8 x 8, in the order of the scan. A span is the MCUs from one entry point to the next. */
typedef struct fl_cuda_window {
    uint32_t first_mcu, columns, rows;
    uint32_t mcus_across, interval_mcus, spacing_mcus;
    uint32_t row_spans; /* the most that a row has */
    uint32_t components, phases;
    uint32_t is_halved_across, is_halved_down, is_smoothed; /* its chroma */
    int32_t last_chroma_x, last_chroma_y;                   /* the image's, from its corner */
    /* Where the first pixel that the resize takes lies in it, and the steps to the right and down,
     * which follow from the EXIF orientation. */
    int32_t origin_x, origin_y, right_x, right_y, down_x, down_y;
} fl_cuda_window;

typedef struct fl_cuda_code {
    uint8_t counts[16], symbols[256];
} fl_cuda_code;

typedef struct fl_cuda_tables {
    fl_cuda_code codes[6]; /* DC and AC for each component */
    int16_t quant[3][64];  /* row by row */
} fl_cuda_tables;

/* As fl_levels, and the layout. */
typedef struct fl_cuda_format {
    int32_t dtype, is_planar;
    float high[3], low[3], bias[3];
} fl_cuda_format;

typedef struct fl_cuda_job {
    FL_ALIGNED(FL_CUDA_ALIGNMENT) uint32_t tiles[FL_CUDA_KERNELS];
    uint32_t width, height;
    fl_cuda_format format;
    uint32_t pixels_at; /* of an image that the CPU made, as uint8_t[height][width][3]; or 0 */
    uint32_t has_digest;
    uint64_t digest; /* of the CPU's result */

    /* The rest is for a JPEG. */
    uint32_t flip_y, is_down_first;
    fl_cuda_axis across, down;
    fl_cuda_window window;
    fl_cuda_scan scan;
    uint32_t tables_at;
    uint32_t scratch_bytes;
    uint32_t rgb_at,
        half_at; /* in that: the pixels before and after the first pass, 4 bytes each */
} fl_cuda_job;

typedef struct fl_cuda_image {
    uint64_t job_at, scratch_at;
} fl_cuda_image;

/* Images that are in the scratch memory together, and so share their launches. */
typedef struct fl_cuda_group {
    uint32_t first, count;
    uint32_t blocks[FL_CUDA_KERNELS]; /* for each image */
} fl_cuda_group;

/* An fl_cuda_image for each image follows it. */
typedef struct fl_cuda_batch {
    FL_ALIGNED(FL_CUDA_ALIGNMENT) uint64_t size_bytes;
    uint64_t scratch_bytes, image_bytes, groups_at;
    uint32_t count, jpeg_count, group_count;
    uint32_t width, height, item_bytes;
    fl_cuda_format format;
    uint32_t items[3][256]; /* the bits that are written for each level of each channel */
} fl_cuda_batch;

/* Every kernel's argument. */
typedef struct fl_cuda_launch {
    const uint8_t *batch;
    uint8_t *scratch;
    uint8_t *out; /* the image `first` */
    uint32_t first;
} fl_cuda_launch;

/* A block takes the tiles first_tile, first_tile + tile_step and so on of one image. */
typedef struct fl_cuda_block {
    const fl_cuda_batch *batch;
    const fl_cuda_job *job;
    uint8_t *scratch, *out; /* the image's own */
    uint32_t first_tile, tile_step, tiles;
    const uint8_t *order; /* of the threads, on the host */
} fl_cuda_block;

#define FL_CUDA_AT(type, base, offset) ((const type *)((const uint8_t *)(base) + (offset)))
#define FL_EACH_TILE(block)                                                                        \
    for (uint32_t tile = (block)->first_tile; tile < (block)->tiles; tile += (block)->tile_step)

FL_DEVICE uint32_t fl_cuda_tiles_along(uint32_t pixels) {
    return (pixels + FL_CUDA_TILE_SIDE - 1) / FL_CUDA_TILE_SIDE;
}

/* The block (x, y) of a grid that is `grid_width` wide. */
FL_DEVICE fl_cuda_block fl_cuda_block_at(fl_cuda_launch launch, int kernel, uint32_t x, uint32_t y,
                                         uint32_t grid_width) {
    fl_cuda_block block;
    block.batch = FL_CUDA_AT(fl_cuda_batch, launch.batch, 0);
    const fl_cuda_image *image =
        FL_CUDA_AT(fl_cuda_image, launch.batch, sizeof(fl_cuda_batch)) + launch.first + y;
    block.job = FL_CUDA_AT(fl_cuda_job, launch.batch, image->job_at);
    block.scratch = launch.scratch + image->scratch_at;
    block.out = launch.out + y * block.batch->image_bytes;
    block.first_tile = x;
    block.tile_step = grid_width;
    block.tiles = block.job->tiles[kernel];
    block.order = 0;
    return block;
}

/* A thread's part of a tile: some rows of a column, so that a warp takes a row at a time. */
typedef struct fl_cuda_column {
    uint32_t x, y, end_y;
} fl_cuda_column;

FL_DEVICE fl_cuda_column fl_cuda_column_of(uint32_t tile, uint32_t thread, uint32_t width,
                                           uint32_t height) {
    const uint32_t side = FL_CUDA_TILE_SIDE, rows = side * side / FL_CUDA_THREADS;
    uint32_t across = fl_cuda_tiles_along(width);
    fl_cuda_column column;
    column.x = tile % across * side + thread % side;
    column.y = tile / across * side + thread / side * rows;
    column.end_y = column.x < width ? FL_MIN(column.y + rows, height) : 0;
    return column;
}

#endif
