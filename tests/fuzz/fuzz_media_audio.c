/* The input is two bytes that choose a span, and an audio file. The plug-in's readers run on a
 * table of our own, whose ranges and scratch memory are allocations of their exact size. Reading in
 * ranges, with or without the index, must give what reading from memory does, in few rounds. */
#include "audio/reader.h"

#include <ogg/ogg.h>
#include <stdlib.h>

#define MOST_ROUNDS 64
#define MOST_SAMPLES (1 << 16)

typedef struct block {
    struct block *next;
    uint64_t offset;
    size_t size_bytes;
    int32_t round; /* in which it was asked for */
    uint8_t *data;
} block;

struct fl_plugin_call {
    audio_bytes file;
    bool is_in_memory;
    int32_t round;
    block *scratch, *ranges, *record;
};

static void require(bool holds) {
    if (!holds)
        abort();
}

static block *add_block(block **list, const void *data, size_t size_bytes) {
    block *added = malloc(sizeof *added);
    *added = (block){*list, .size_bytes = size_bytes, .data = calloc(1, size_bytes)};
    if (data)
        memcpy(added->data, data, size_bytes);
    return *list = added;
}

static void free_blocks(block **list) {
    for (block *each; (each = *list); free(each)) {
        *list = each->next;
        free(each->data);
    }
}

static fl_status fail(fl_plugin_call *call, fl_status status, const char *format, ...) {
    (void)call, (void)format;
    require(status == FL_ERR_CORRUPT || status == FL_ERR_UNSUPPORTED || status == FL_ERR_LIMIT);
    return status;
}

static void *scratch(fl_plugin_call *call, size_t size_bytes) {
    return add_block(&call->scratch, NULL, size_bytes)->data;
}

static int32_t round_of(fl_plugin_call *call) {
    return call->round;
}

static fl_status open_file(fl_plugin_call *call, const char *name, fl_plugin_file *out) {
    (void)name;
    out->size_bytes = call->file.size;
    out->data = call->is_in_memory ? call->file.data : NULL;
    return FL_OK;
}

static void file_key(fl_plugin_call *call, const char *name, uint64_t out[2]) {
    (void)call, (void)name;
    out[0] = out[1] = 0;
}

static fl_status request_range(fl_plugin_call *call, const char *name, uint64_t offset,
                               uint64_t size_bytes) {
    (void)name;
    audio_bytes rest = audio_bytes_from(call->file, offset);
    block *range = add_block(&call->ranges, rest.data, LESSER(rest.size, size_bytes));
    range->offset = offset;
    range->round = call->round;
    return FL_OK;
}

static const uint8_t *find_range(fl_plugin_call *call, const char *name, uint64_t offset,
                                 size_t *available_bytes) {
    (void)name;
    const uint8_t *found = NULL;
    *available_bytes = 0;
    for (const block *range = call->ranges; range; range = range->next) {
        uint64_t skipped = offset - range->offset;
        if (range->round < call->round && skipped < range->size_bytes &&
            range->size_bytes - skipped > *available_bytes) {
            *available_bytes = range->size_bytes - skipped;
            found = range->data + skipped;
        }
    }
    return found;
}

static bool get_record(fl_plugin_call *call, const void *key, size_t key_bytes, fl_value *out) {
    (void)key, (void)key_bytes;
    if (call->record)
        *out = (fl_value){.data = call->record->data, .size_bytes = call->record->size_bytes};
    return call->record;
}

static void put_record(fl_plugin_call *call, const void *key, size_t key_bytes, const void *data,
                       size_t size_bytes) {
    (void)key, (void)key_bytes;
    add_block(&call->record, data, size_bytes);
}

typedef struct result {
    fl_status status;
    size_t size_bytes;
    float samples[MOST_SAMPLES];
} result;

static fl_status decode(fl_plugin_call *call, const uint8_t choice[2], result *out) {
    static audio_thread_objects objects; /* kept from input to input, as a thread's are */
    audio_reader reader;
    TRY(audio_reader_open(&reader, call, "data", 0, AUDIO_FOR_PART, &objects));
    int64_t first = reader.frames * choice[0] / 256, channels = reader.recording.channels;
    int64_t most = LESSER(MOST_SAMPLES / channels, 1 + 16 * choice[1]);
    audio_span span = {first, LESSER(reader.frames - first, most)};
    TRY(audio_reader_fetch(&reader, span));
    out->size_bytes = (size_t)(span.count * channels) * sizeof(float);
    fl_status status =
        audio_reader_decode(&reader, false, (audio_rows){out->samples, (size_t)span.count, span});
    require(status != FL_PENDING);
    return status;
}

static void decode_in_rounds(fl_plugin_call *call, const uint8_t choice[2], result *out) {
    out->status = FL_PENDING;
    for (call->round = 0; out->status == FL_PENDING; call->round++) {
        require(call->round < MOST_ROUNDS);
        out->status = decode(call, choice, out);
        free_blocks(&call->scratch);
    }
    require(out->status != FL_END);
    free_blocks(&call->ranges);
}

/* Or else no change to a page would get past libogg. */
static void mend_ogg_checksums(uint8_t *data, size_t size_bytes) {
    while (size_bytes > 27 && !memcmp(data, "OggS", 4) && size_bytes >= 27U + data[26]) {
        ogg_page page = {data, 27 + data[26], data + 27 + data[26], 0};
        for (int i = 0; i < data[26]; i++)
            page.body_len += data[27 + i];
        size_t page_bytes = (size_t)(page.header_len + page.body_len);
        if (page_bytes > size_bytes)
            return;
        ogg_page_checksum_set(&page);
        data += page_bytes;
        size_bytes -= page_bytes;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    static const fl_plugin_api api = {.fail = fail,
                                      .scratch = scratch,
                                      .round = round_of,
                                      .open_file = open_file,
                                      .file_key = file_key,
                                      .request_range = request_range,
                                      .find_range = find_range,
                                      .get_record = get_record,
                                      .put_record = put_record};
    static result expected, actual;
    if (size_bytes < 3)
        return 0;
    fl = &api;
    block *file = NULL;
    add_block(&file, data + 2, size_bytes - 2);
    mend_ogg_checksums(file->data, file->size_bytes);
    fl_plugin_call call = {{file->data, file->size_bytes}, .is_in_memory = true};
    decode_in_rounds(&call, data, &expected);
    call.is_in_memory = false;
    if (data[1] & 1)
        free_blocks(&call.record);
    decode_in_rounds(&call, data, &actual);
    require(actual.status == expected.status);
    require(actual.status != FL_OK ||
            (actual.size_bytes == expected.size_bytes &&
             !memcmp(actual.samples, expected.samples, actual.size_bytes)));
    free_blocks(&call.record);
    free_blocks(&file);
    return 0;
}
