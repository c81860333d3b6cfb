#include "audio/base/file.h"

#include <stdalign.h>
#include <stddef.h>

#define PEEK_BYTES ((uint64_t)8 << 10)
#define INDEX_VERSION 2

typedef struct range {
    uint64_t offset;
    audio_bytes bytes;
} range;

fl_status audio_open_file(fl_plugin_call *call, const char *field, audio_file *out) {
    *out = (audio_file){call, field, FL_PLUGIN_FILE_INIT, fl->scratch(call, sizeof *out->found)};
    if (!out->found)
        return FL_ERR_MEMORY;
    *out->found = (audio_buffer){0};
    return fl->open_file(call, field, &out->opened);
}

static const uint8_t *find_again(const audio_file *file, uint64_t offset, uint64_t size_bytes) {
    if (file->opened.data)
        return file->opened.data + offset;
    const range *ranges = (const void *)file->found->data;
    for (size_t i = file->found->size / sizeof *ranges; i--;)
        if (offset >= ranges[i].offset &&
            offset + size_bytes <= ranges[i].offset + ranges[i].bytes.size)
            return ranges[i].bytes.data + (offset - ranges[i].offset);
    return NULL;
}

static fl_status read_ahead(const audio_file *file, uint64_t offset, uint64_t size_bytes,
                            uint64_t ahead_bytes, audio_bytes *out) {
    *out = (audio_bytes){(const uint8_t *)"", 0};
    if (offset >= file->opened.size_bytes || !size_bytes)
        return FL_OK;
    uint64_t left_bytes = file->opened.size_bytes - offset;
    size_bytes = LESSER(size_bytes, left_bytes);
    range found = {offset, {find_again(file, offset, size_bytes), size_bytes}};
    bool is_new = !found.bytes.data;
    if (is_new)
        found.bytes.data = fl->find_range(file->call, file->field, offset, &found.bytes.size);
    if (found.bytes.data && found.bytes.size >= size_bytes) {
        *out = (audio_bytes){found.bytes.data, size_bytes};
        return is_new ? audio_append(file->call, file->found, &found, sizeof found) : FL_OK;
    }
    ahead_bytes = LESSER(GREATER(ahead_bytes, size_bytes), left_bytes);
    TRY(fl->request_range(file->call, file->field, offset, ahead_bytes));
    return FL_PENDING;
}

fl_status audio_read(const audio_file *file, uint64_t offset, uint64_t size_bytes,
                     audio_bytes *out) {
    return read_ahead(file, offset, size_bytes, 0, out);
}

fl_status audio_peek(const audio_file *file, uint64_t offset, uint64_t size_bytes,
                     audio_bytes *out) {
    /* After a few rounds the reads double, so that any chain of headers ends in time. */
    int32_t late_rounds = GREATER(fl->round(file->call) - 3, 0);
    return read_ahead(file, offset, size_bytes, PEEK_BYTES << LESSER(late_rounds, 40), out);
}

fl_status audio_append(fl_plugin_call *call, audio_buffer *buffer, const void *data,
                       size_t size_bytes) {
    if (!size_bytes)
        return FL_OK;
    if (size_bytes > buffer->capacity - buffer->size) {
        size_t capacity = 2 * buffer->capacity + size_bytes + 1024;
        uint8_t *larger = fl->scratch(call, capacity);
        if (!larger)
            return FL_ERR_MEMORY;
        if (buffer->size)
            memcpy(larger, buffer->data, buffer->size);
        buffer->data = larger;
        buffer->capacity = capacity;
    }
    memcpy(buffer->data + buffer->size, data, size_bytes);
    buffer->size += size_bytes;
    return FL_OK;
}

static void make_key(const audio_file *file, uint64_t key[3]) {
    fl->file_key(file->call, file->field, key);
    key[2] = INDEX_VERSION;
}

bool audio_load_index(const audio_file *file, audio_bytes *out) {
    uint64_t key[3];
    fl_value record;
    make_key(file, key);
    if (!fl->get_record(file->call, key, sizeof key, &record))
        return false;
    *out = (audio_bytes){record.data, record.size_bytes};
    if ((uintptr_t)record.data % alignof(max_align_t)) {
        void *aligned = fl->scratch(file->call, record.size_bytes);
        if (!aligned)
            return false;
        out->data = memcpy(aligned, record.data, record.size_bytes);
    }
    return true;
}

void audio_store_index(const audio_file *file, audio_bytes index) {
    uint64_t key[3];
    make_key(file, key);
    fl->put_record(file->call, key, sizeof key, index.data, index.size);
}

fl_status audio_fail_memory(fl_plugin_call *call) {
    return fl->fail(call, FL_ERR_MEMORY, "out of memory");
}

fl_status audio_fail_cut_short(fl_plugin_call *call) {
    return fl->fail(call, FL_ERR_CORRUPT, "the file ends early; was the copy cut short?");
}
