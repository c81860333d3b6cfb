#include "codec/jpeg/stream.h"

enum {
    FIRST_RESTART = 0xD0,
    END_OF_IMAGE = 0xD9,
    PADDING_BYTES = FL_JPEG_BURST_ROUNDS * FL_JPEG_ROUND_BYTES + 64,
    MAX_STREAM_BYTES = 1 << 28, /* so that a bit's position fits in 32 bits, with room to spare */
};

/* Steps over a marker and the fill bytes before it. */
static bool take_marker(const uint8_t **at, const uint8_t *end, uint32_t expected) {
    while (*at < end && **at == 0xFF)
        ++*at;
    return *at < end && *(*at)++ == expected;
}

bool fl_jpeg_read_stream(fl_jpeg_stream *stream, const fl_jpeg_frame *frame, uint32_t wanted_bits,
                         const fl_jpeg_kernels *kernels, fl_arena *arena) {
    /* A block has two bits or more, so what is allocated for blocks is bounded by the file. */
    if (frame->scan.size > MAX_STREAM_BYTES ||
        frame->mcu_count * frame->phases / 4 > frame->scan.size)
        return false;
    size_t wanted_bytes = (size_t)wanted_bits / 8 + 1;
    uint32_t intervals = (frame->mcu_count - 1) / frame->interval_mcus + 1;
    uint32_t *ends = fl_arena_alloc(arena, intervals, sizeof *ends);
    uint8_t *data = fl_arena_alloc(arena, frame->scan.size + PADDING_BYTES, 1);
    if (!ends || !data)
        return false;
    memset(ends, 0xFF, intervals * sizeof *ends);

    const uint8_t *at = frame->scan.data, *end = at + frame->scan.size;
    size_t size_bytes = 0;
    for (uint32_t interval = 0; interval < intervals && size_bytes < wanted_bytes;) {
        /* The extra byte keeps a stuffed pair together. */
        size_t most_bytes = FL_MIN((size_t)(end - at), wanted_bytes - size_bytes + 1);
        size_t added_bytes = kernels->unstuff(&at, at + most_bytes, data + size_bytes);
        size_bytes += added_bytes;
        if (end - at < 2)
            return false;
        if (at[0] != 0xFF || at[1] == 0)
            continue;
        ends[interval] = (uint32_t)size_bytes * 8;
        bool is_last = interval + 1 == intervals;
        if (!take_marker(&at, end, is_last ? END_OF_IMAGE : FIRST_RESTART + interval % 8))
            return false;
        interval++;
    }
    memset(data + size_bytes, 0, PADDING_BYTES);
    *stream = (fl_jpeg_stream){data, (uint32_t)size_bytes * 8, ends};
    return true;
}
