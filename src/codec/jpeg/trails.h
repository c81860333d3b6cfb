/* The guessing half of the survey. Lanes start anywhere in the scan, guess that an MCU begins
 * there, and leave trails of what they pass. */
#ifndef FL_CODEC_JPEG_TRAILS_H
#define FL_CODEC_JPEG_TRAILS_H

#include "codec/jpeg/huffman.h"

/* Valid MCUs, one after another, if the first starts where the guess had it. Four lanes note where
 * each block starts, and wide lanes write FL_WIDE_MCU_WORDS for each MCU. Either way, every
 * `period`th word, from the first on, is a bit at which an MCU may start. */
typedef struct fl_jpeg_trail {
    struct fl_jpeg_trail *next;
    uint32_t *words;
    uint32_t count;
} fl_jpeg_trail;

typedef struct fl_jpeg_trails {
    fl_jpeg_trail *first; /* the list is roughly in the order of the stream */
    uint32_t period;
    bool is_wide;
} fl_jpeg_trails;

/* They may cover any part of the stream, or none if memory ran out. */
fl_jpeg_trails fl_jpeg_lay_trails(fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                                  const fl_jpeg_kernels *kernels, fl_arena *arena);

/* The place in a trail of the first MCU that starts at `bit` or later, or a place past its end. */
uint32_t fl_jpeg_find_mcu(const fl_jpeg_trail *in, uint32_t period, uint32_t bit);

/* In a flat area, every MCU is the same few bits. This counts the copies of the bits from `start`
 * to `end` that follow them before `limit`, which is inside the stream. It may miss the last few.
 */
uint32_t fl_jpeg_count_repeats(const fl_jpeg_stream *stream, uint32_t start, uint32_t end,
                               uint32_t limit);

static inline uint32_t fl_jpeg_last_mcu(const fl_jpeg_trail *in, uint32_t period) {
    return (in->count - 1) / period * period;
}

#endif
