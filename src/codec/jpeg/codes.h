/* The codes of a Huffman table, one by one, for those who build look-up tables from them. */
#ifndef FL_CODEC_JPEG_CODES_H
#define FL_CODEC_JPEG_CODES_H

#include "codec/jpeg/frame.h"

#define FL_JPEG_ZERO_RUN 0xF0

/* Goes through the codes of a table in order. Zeroed, it stands before the first. */
typedef struct fl_jpeg_code_cursor {
    uint32_t word, bits; /* the code and its length */
    uint32_t next_word, left, index;
    uint8_t symbol;
} fl_jpeg_code_cursor;

static inline bool fl_jpeg_next_code(const fl_jpeg_code *code, fl_jpeg_code_cursor *at,
                                     uint32_t most_bits) {
    while (at->left == 0) {
        if (at->bits >= most_bits)
            return false;
        at->left = code->counts[at->bits++];
        at->next_word *= 2;
    }
    at->left--;
    at->word = at->next_word++;
    at->symbol = code->symbols[at->index++];
    return true;
}

/* As in libjpeg, any symbol with no magnitude but the run of 16 zeros ends the block. */
static inline fl_jpeg_step fl_jpeg_step_of(const fl_jpeg_code *code, uint32_t code_bits,
                                           uint8_t symbol) {
    uint32_t size = symbol & 15;
    bool is_end = !code->is_dc && size == 0 && symbol != FL_JPEG_ZERO_RUN;
    return (fl_jpeg_step){(uint8_t)(code_bits + size), is_end ? FL_JPEG_ENDED : symbol / 16 + 1};
}

static inline bool fl_jpeg_share_codes(const fl_jpeg_component *a, const fl_jpeg_component *b) {
    return a->dc.counts == b->dc.counts && a->ac.counts == b->ac.counts;
}

#endif
