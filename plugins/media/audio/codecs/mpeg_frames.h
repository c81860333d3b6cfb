/* The framing of MP3 (with layers I and II) and of AAC in ADTS: headers, and the tags between. */
#ifndef MEDIA_AUDIO_CODECS_MPEG_FRAMES_H
#define MEDIA_AUDIO_CODECS_MPEG_FRAMES_H

#include "audio/base/file.h"

#define MPEG_HEADER_BYTES 7
#define MPEG_LAYER_ADTS 4

typedef struct mpeg_header {
    int32_t layer, rate, channels;
    int32_t frames;       /* of audio; for ADTS, its blocks times 1024 */
    uint32_t size_bytes;  /* with the header */
    uint32_t data_offset; /* in layer III, of what follows the side information, with no checksum */
} mpeg_header;

/* False unless the bytes start with a header. The rest of its packet may be missing. */
bool mpeg_parse_header(audio_bytes bytes, mpeg_header *out);
bool mpeg_is_same_stream(const mpeg_header *a, const mpeg_header *b);

/* The size of the ID3v2 tag at the start, which may exceed the bytes; or 0. */
size_t id3v2_bytes(audio_bytes bytes);
/* The bytes without the tags and zeros at their start. */
audio_bytes mpeg_skip_tags(audio_bytes bytes);

#endif
