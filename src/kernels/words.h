/* Four levels in a 32-bit word. A loop that takes them apart with shifts and masks is vectorised
 * without the shuffles that widening and narrowing bytes would take. */
#ifndef FL_KERNELS_WORDS_H
#define FL_KERNELS_WORDS_H

#include <stdint.h>
#include <string.h>

#define FL_WORD_BYTES ((size_t)4)

static inline uint32_t fl_load_word(const uint8_t *levels) {
    uint32_t word;
    memcpy(&word, levels, sizeof word);
    return word;
}

static inline void fl_store_word(uint8_t *levels, uint32_t word) {
    memcpy(levels, &word, sizeof word);
}

#endif
