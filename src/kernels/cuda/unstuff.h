/* The kernel `unstuff`: takes the stuffed bytes and the markers out of a scan, which gives the
 * stream of codec/jpeg/stream.h. A warp takes a chunk, and the host has said where each goes. */
#ifndef FL_KERNELS_CUDA_UNSTUFF_H
#define FL_KERNELS_CUDA_UNSTUFF_H

#include "kernels/cuda/layout.h"

typedef struct fl_cuda_piece {
    FL_ALIGNED(16) uint8_t bytes[32];
} fl_cuda_piece;

/* For each piece of a tile's chunks, a bit for each byte that stays. */
typedef struct fl_cuda_masks {
    uint32_t kept[FL_CUDA_TILE_CHUNKS][32];
} fl_cuda_masks;

/* 0xFF stays only before a zero, and any other byte unless it comes after 0xFF. */
FL_DEVICE uint32_t fl_cuda_kept_in(const uint8_t *bytes) {
    const fl_cuda_piece piece = *(const fl_cuda_piece *)bytes;
    uint32_t ones = 0, zeros = 0;
    FL_UNROLL
    for (int i = 0; i < 32; i++) {
        ones |= (uint32_t)(piece.bytes[i] == 0xFF) << i;
        zeros |= (uint32_t)(piece.bytes[i] == 0) << i;
    }
    uint32_t after_ones = ones << 1 | (bytes[-1] == 0xFF);
    uint32_t before_zeros = zeros >> 1 | (uint32_t)(bytes[32] == 0) << 31;
    return (ones & before_zeros) | (~ones & ~after_ones);
}

/* A thread moves one byte of each piece. Past the end of the scan, the host's count may be short.
 */
FL_DEVICE void fl_cuda_move_kept(const uint8_t *bytes, const uint32_t *kept, uint32_t lane,
                                 const uint32_t *starts, uint8_t *stream) {
    uint32_t start = starts[0], end = starts[1];
    for (uint32_t piece = 0; piece < 32; piece++) {
        uint32_t at = start + FL_COUNT_ONES(kept[piece] & ((1U << lane) - 1));
        uint8_t byte = bytes[piece * 32 + lane];
        if (kept[piece] >> lane & 1 && at < end)
            stream[at] = byte;
        start += FL_COUNT_ONES(kept[piece]);
    }
}

FL_DEVICE void fl_cuda_unstuff(const fl_cuda_block *block) {
    FL_SHARED(fl_cuda_masks, masks);
    const fl_cuda_scan *scan = &block->job->scan;
    const uint8_t *bytes = FL_CUDA_AT(uint8_t, block->job, scan->bytes_at);
    const uint32_t *starts = FL_CUDA_AT(uint32_t, block->job, scan->starts_at);
    uint32_t chunks = scan->chunks;
    FL_EACH_TILE(block) {
        FL_EACH_THREAD(block) {
            uint32_t chunk = tile * FL_CUDA_TILE_CHUNKS + thread / 32;
            if (chunk < chunks)
                masks.kept[thread / 32][thread % 32] =
                    fl_cuda_kept_in(bytes + chunk * FL_CUDA_CHUNK_BYTES + thread % 32 * 32);
        }
        FL_EACH_THREAD(block) {
            uint32_t chunk = tile * FL_CUDA_TILE_CHUNKS + thread / 32;
            if (chunk < chunks)
                fl_cuda_move_kept(bytes + chunk * FL_CUDA_CHUNK_BYTES, masks.kept[thread / 32],
                                  thread % 32, starts + chunk, block->scratch + scan->stream_at);
        }
    }
}

#endif
