/* A scan's entropy-coded data with no stuffed bytes and no markers, so that any bit of it can be
 * read with one load. Every position in this folder is a bit of this stream. */
#ifndef FL_CODEC_JPEG_STREAM_H
#define FL_CODEC_JPEG_STREAM_H

#include "codec/jpeg/frame.h"

#include <string.h>

/* Lanes are checked against the stream's end after this many rounds at the most. */
#define FL_JPEG_BURST_ROUNDS 256

/* Zeros follow the data, enough for a burst and then for a careful step. */
typedef struct fl_jpeg_stream {
    const uint8_t *data;
    uint32_t size_bits;
    /* The bit at which each restart interval ends. UINT32_MAX past what was asked for. */
    const uint32_t *interval_ends;
} fl_jpeg_stream;

/* Makes the stream as far as `wanted_bits`, or all of it for UINT32_MAX. False if a marker is out
 * of place or memory ran out. */
bool fl_jpeg_read_stream(fl_jpeg_stream *stream, const fl_jpeg_frame *frame, uint32_t wanted_bits,
                         const fl_jpeg_kernels *kernels, fl_arena *arena);

/* The next 57 bits or more, from the top down. */
static inline uint64_t fl_jpeg_peek(const fl_jpeg_stream *stream, uint32_t bit) {
    uint64_t word;
    memcpy(&word, stream->data + bit / 8, sizeof word);
    return __builtin_bswap64(word) << bit % 8;
}

/* Whether only the padding of its last byte lies between `bit` and an interval's end. */
static inline bool fl_jpeg_is_at_end(uint32_t bit, uint32_t end_bit) {
    return bit <= end_bit && end_bit - bit < 8;
}

#endif
