/* A sample's file, read in ranges, and the index that the cache folder keeps of it. */
#ifndef MEDIA_AUDIO_BASE_FILE_H
#define MEDIA_AUDIO_BASE_FILE_H

#include "common/api.h"

#include <string.h>

typedef struct audio_bytes {
    const uint8_t *data;
    size_t size;
} audio_bytes;

/* Bytes that grow at their end, in the call's scratch memory. */
typedef struct audio_buffer {
    uint8_t *data;
    size_t size, capacity;
} audio_buffer;

fl_status audio_append(fl_plugin_call *call, audio_buffer *buffer, const void *data,
                       size_t size_bytes);

typedef struct audio_file {
    fl_plugin_call *call;
    const char *field;
    fl_plugin_file opened;
    /* The ranges that were found in this round. They can be read again even after the result has
     * replaced the file's field, as it does for a Hugging Face column named "audio". */
    audio_buffer *found;
} audio_file;

fl_status audio_open_file(fl_plugin_call *call, const char *field, audio_file *out);

/* Gives those bytes, less any that lie past the file's end. If they have yet to be read, it asks
 * for them and gives FL_PENDING. Every round starts over, so what a caller concludes depends only
 * on what it asks for, and never on what happens to be in memory. */
fl_status audio_read(const audio_file *file, uint64_t offset, uint64_t size_bytes,
                     audio_bytes *out);
/* The same for a header. It reads further, as others may follow. */
fl_status audio_peek(const audio_file *file, uint64_t offset, uint64_t size_bytes,
                     audio_bytes *out);

/* The index is aligned for any type, and lasts for the call. */
bool audio_load_index(const audio_file *file, audio_bytes *out);
void audio_store_index(const audio_file *file, audio_bytes index);

fl_status audio_fail_memory(fl_plugin_call *call);
fl_status audio_fail_cut_short(fl_plugin_call *call);

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

/* Whether the bytes have that string literal at `offset`. */
#define HAS_TEXT(bytes, offset, text)                                                              \
    ((bytes).size >= (offset) + sizeof(text) - 1 &&                                                \
     !memcmp((bytes).data + (offset), text, sizeof(text) - 1))

static inline audio_bytes audio_bytes_from(audio_bytes bytes, size_t offset) {
    offset = LESSER(offset, bytes.size);
    return (audio_bytes){bytes.data + offset, bytes.size - offset};
}

static inline uint64_t little_endian(const uint8_t *data, int size_bytes) {
    uint64_t value = 0;
    for (int i = 0; i < size_bytes; i++)
        value |= (uint64_t)data[i] << 8 * i;
    return value;
}

static inline uint64_t big_endian(const uint8_t *data, int size_bytes) {
    uint64_t value = 0;
    for (int i = 0; i < size_bytes; i++)
        value = value << 8 | data[i];
    return value;
}

#endif
