/* Finds FLAC's frames without decoding them. Each header has its own position, so a crop needs no
 * index. To keep "frame" for one sample of each channel, they are called blocks here. */
#ifndef MEDIA_AUDIO_FORMATS_FLAC_FRAMES_H
#define MEDIA_AUDIO_FORMATS_FLAC_FRAMES_H

#include "audio/base/file.h"
#include "audio/base/resample.h"

#define FLAC_INFO_BYTES 34

/* The start of a block. Positions are as the headers have them, and need not start at 0. */
typedef struct flac_point {
    uint64_t offset;
    int64_t position;
} flac_point;

typedef struct flac_stream {
    uint8_t info[FLAC_INFO_BYTES]; /* STREAMINFO */
    int32_t rate, channels, bits;
    int32_t fixed_block_frames; /* or 0 */
    uint64_t probe_bytes;       /* enough to hold two blocks' headers, wherever it starts */
    int64_t stated_frames;      /* or 0 */
    flac_point first, end;
} flac_stream;

/* Reads STREAMINFO, which follows "fLaC" at `offset`. */
fl_status flac_read_info(const audio_file *file, uint64_t offset, flac_stream *out);
/* Then passes over the other metadata, and sets `first` and `end`. */
fl_status flac_find_ends(const audio_file *file, uint64_t offset, flac_stream *stream);
/* Reads the blocks that hold a span, which counts from the first block, and gives their position.
 */
fl_status flac_read_blocks(const audio_file *file, const flac_stream *stream, audio_span span,
                           audio_bytes *out, int64_t *position);

#endif
