/* Huffman decoding, for threads that each read a stream of their own with the block's tables.
 * The host has found the scan clean. Even so, no bits can make this leave its buffers. */
#ifndef FL_KERNELS_CUDA_HUFFMAN_H
#define FL_KERNELS_CUDA_HUFFMAN_H

#include "kernels/cuda/layout.h"

enum {
    FL_CUDA_SHORT_BITS = 9, /* a code of up to so many takes one look-up */
    FL_CUDA_CODE_BITS = 16,
};

typedef struct fl_cuda_huffman {
    /* By length less one: where those codes end, as 16 bits, and what turns one into its index. */
    uint32_t ends[FL_CUDA_CODE_BITS], offsets[FL_CUDA_CODE_BITS];
    uint16_t short_codes[1 << FL_CUDA_SHORT_BITS]; /* length * 256 + symbol, or 0 */
    uint8_t symbols[256];
} fl_cuda_huffman;

FL_DEVICE void fl_cuda_measure_codes(fl_cuda_huffman *table, const fl_cuda_code *code) {
    uint32_t word = 0, index = 0;
    FL_UNROLL
    for (uint32_t i = 0; i < FL_CUDA_CODE_BITS; i++) {
        table->offsets[i] = index - word;
        index += code->counts[i];
        word += code->counts[i];
        table->ends[i] = word << (FL_CUDA_CODE_BITS - 1 - i);
        word *= 2;
    }
}

/* The code that `window` starts with, as length * 256 + symbol, if its length is in the range. */
FL_DEVICE uint32_t fl_cuda_search_code(const fl_cuda_huffman *table, uint32_t window,
                                       uint32_t least, uint32_t most) {
    uint32_t length = least;
    FL_UNROLL
    for (uint32_t i = least; i < most; i++)
        length += window >> 16 >= table->ends[i - 1];
    return length << 8 |
           table->symbols[(table->offsets[length - 1] + (window >> (32 - length))) % 256];
}

FL_DEVICE void fl_cuda_fill_short_code(fl_cuda_huffman *table, uint32_t index) {
    uint32_t window = index << (32 - FL_CUDA_SHORT_BITS);
    uint32_t code = fl_cuda_search_code(table, window, 1, FL_CUDA_SHORT_BITS + 1);
    table->short_codes[index] = (uint16_t)(code >> 8 <= FL_CUDA_SHORT_BITS ? code : 0);
}

/* It loads a word ahead of those in use, so that the load is not waited for. */
typedef struct fl_cuda_bits {
    const uint32_t *words;
    uint32_t next, last;
    uint32_t high, low, ahead;
    uint32_t used; /* of `high` */
} fl_cuda_bits;

FL_DEVICE void fl_cuda_take_word(fl_cuda_bits *bits) {
    bits->high = bits->low;
    bits->low = FL_SWAP_BYTES(bits->ahead);
    bits->ahead = bits->words[FL_MIN(bits->next, bits->last)];
    bits->next++;
}

FL_DEVICE fl_cuda_bits fl_cuda_bits_at(const fl_cuda_block *block, uint32_t bit) {
    const fl_cuda_scan *scan = &block->job->scan;
    uint32_t last = scan->chunks * (FL_CUDA_CHUNK_BYTES / 4) - 1;
    fl_cuda_bits bits = {
        FL_CUDA_AT(uint32_t, block->scratch, scan->stream_at), bit / 32, last, 0, 0, 0, bit % 32};
    FL_UNROLL
    for (int i = 0; i < 3; i++)
        fl_cuda_take_word(&bits);
    return bits;
}

/* Fewer than 32. */
FL_DEVICE void fl_cuda_skip_bits(fl_cuda_bits *bits, uint32_t count) {
    bits->used += count;
    if (bits->used >= 32)
        fl_cuda_take_word(bits);
    bits->used %= 32;
}

/* Reads a code and the magnitude after it, which have 31 bits at most, and returns the symbol. */
FL_DEVICE uint32_t fl_cuda_read_symbol(const fl_cuda_huffman *table, fl_cuda_bits *bits,
                                       int32_t *value) {
    uint32_t window = (uint32_t)(((uint64_t)bits->high << 32 | bits->low) << bits->used >> 32);
    uint32_t code = table->short_codes[window >> (32 - FL_CUDA_SHORT_BITS)];
    if (!code)
        code = fl_cuda_search_code(table, window, FL_CUDA_SHORT_BITS + 1, FL_CUDA_CODE_BITS);
    uint32_t length = code >> 8, size = code % 16;
    window <<= length;
    /* A magnitude that starts with 0 stands for itself less 2^size - 1. */
    *value = (int32_t)(window >> 1 >> (31 - size)) - (window >> 31 ? 0 : (1 << size) - 1);
    fl_cuda_skip_bits(bits, length + size);
    return code % 256;
}

#endif
